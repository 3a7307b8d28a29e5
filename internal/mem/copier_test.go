package mem

import (
	"bytes"
	"testing"
)

func TestCopiesGoRoundTheCachesOnlyWhenThatIsClearlyFaster(t *testing.T) {
	if !CanCopyNonTemporal {
		t.Skip("this processor has one kind of copy")
	}
	// The kind in use has the cost given, and a trial measures the other.
	for _, c := range []struct {
		from, want int
		cost       float64
	}{{cached, nonTemporal, 1e9}, {cached, cached, slowCopy}, {nonTemporal, cached, 1e9}} {
		cp := Copier{kind: c.from, untimed: timeEvery, untried: trialEvery}
		cp.kinds[c.from].Cost = c.cost
		src, dst := bytes.Repeat([]byte{1, 2, 3, 4, 5, 6, 7}, 2*trialSize+1)[:2*trialSize+1], make([]byte, 2*trialSize+1)
		if cp.Fill(dst, src); cp.kind != c.want || !bytes.Equal(dst, src) {
			t.Errorf("%+v: it chose %d, or copied wrongly", c, cp.kind)
		}
	}
}
