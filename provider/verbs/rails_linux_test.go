//go:build amd64 || arm64

package verbs

import (
	"bytes"
	"errors"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/weft/weft"
)

func run(t *testing.T, script string) {
	t.Helper()
	if out, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

func TestTwoAdaptersShareTransfersAndOneMayBeLost(t *testing.T) {
	needGuest(t)
	const address = "203.0.113.1/24 dev rdma1"
	run(t, "ip link add rdma1 mtu 9000 up type dummy; ip address add "+address+"; rdma link add rxe1 type rxe netdev rdma1")
	t.Cleanup(func() { run(t, "ip address flush dev rdma1; ip link set rdma1 down") }) // an adapter that this process has opened cannot be removed
	t.Setenv("WEFT_TRAFFIC_CLASS", "106")
	ctx, cfg := needAdapter(t), weft.Config{Provider: "mrail", Rails: []string{"verbs"}, Secret: []byte("a secret that both ends have")}
	far := open(t, cfg)
	p, err := open(t, cfg).Connect(ctx, far.Addr())
	check(t, err)
	region := must(far.Expose(make([]byte, 4*large), weft.RemoteRead|weft.RemoteWrite))
	data, got := random(4*large), make([]byte, 4*large)
	exercise := func(meanwhile string) {
		t.Helper()
		data[0]++
		clear(got)
		sent, received := far.StartRecv(weft.Match{}, got), p.StartSend(0, data)
		if meanwhile != "" {
			run(t, meanwhile)
		}
		check(t, weft.WaitAll(ctx, sent, received))
		delivered := bytes.Equal(got, data)
		clear(got)
		check(t, errors.Join(p.Write(ctx, region.Key(), 0, data), p.Read(ctx, region.Key(), 0, got)))
		if !delivered || !bytes.Equal(got, data) {
			t.Fatal("the bytes arrived changed")
		}
	}
	// until goes on until that many rails have each copied more by their adapters.
	until := func(rails int) {
		t.Helper()
		before, began := slices.Concat(p.Stats().Rails, make([]weft.RailStats, 2)), time.Now()
		for copied := 0; copied < rails; {
			exercise("")
			copied = 0
			for i, rail := range p.Stats().Rails {
				if rail.Path == "verbs" && rail.CopiedBytes >= before[i].CopiedBytes+4*large {
					copied++
				}
			}
		}
		t.Logf("after %v: %+v", time.Since(began), p.Stats().Rails)
	}
	until(2)
	if ways := p.Stats().Ways; ways.OneCopy == 0 {
		t.Errorf("the bytes count as having moved so: %+v", ways)
	}
	exercise("ip address del " + address)
	// A rail that has lost its one-sided transfers looks well until it is next measured.
	for began := time.Now(); !slices.ContainsFunc(p.Stats().Rails, func(r weft.RailStats) bool { return r.State != weft.RailUp }); exercise("") {
		if time.Since(began) > 20*time.Second {
			t.Fatalf("no rail was lost: %+v", p.Stats().Rails)
		}
	}
	until(1)
}
