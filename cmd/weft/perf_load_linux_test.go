package main

import (
	"os/exec"
	"testing"

	"github.com/weft/weft/internal/testing/testenv"
)

func TestLongPerfMeasuresCappedFlowsBesideIperf(t *testing.T) {
	testenv.Long(t)
	if out, err := exec.Command("unshare", "-rn", "sh", "-c", "command -v iperf3 && tc qdisc add dev lo root htb").CombinedOutput(); err != nil {
		testenv.Missing(t, "iperf3, tc or a network namespace: "+err.Error()+": "+string(out))
	}
	checkComparisons(t, "flows --rate 100mbit --time 100ms", 2)
}
