package perf

import (
	"testing"
	"time"
)

func TestCheckFindsAnyWrongByte(t *testing.T) {
	data := make([]byte, 21)
	for at := range data {
		fill(data, 5)
		if data[at] ^= 0x40; verify(data, 5) == nil {
			t.Errorf("a change at offset %d passed", at)
		}
	}
	fill(data, 5)
	if verify(data, 6) == nil || verify(data, 5) != nil || verify(data, 5) == nil {
		t.Error("a message must pass as itself, once, and as no other")
	}
}

func TestUnitsAndPercentiles(t *testing.T) {
	want := map[string]float64{"lat": 2, "rate": 0.25, "bw": 250, "read": 4, "fadd": 4, "match": 4}
	for _, test := range Tests {
		if got := test.figure(4e-6, 1000); got != want[test.Name] {
			t.Errorf("1000 bytes in 4 us is %v %s in %s", got, test.Unit, test.Name)
		}
	}
	starts := []time.Duration{0}
	for took := 1000; took > 0; took-- {
		starts = append(starts, starts[len(starts)-1]+time.Duration(took)*time.Microsecond)
	}
	if got := *percentiles(Tests[0], 8, starts); got != (Percentiles{250, 450, 495, 499.5, 500}) {
		t.Errorf("round trips of 1 to 1000 us give %+v", got)
	}
}
