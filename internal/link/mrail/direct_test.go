package mrail

import (
	"bytes"
	"slices"
	"testing"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
)

// fakeAdapter is both ends of a rail over RDMA. Its copies happen when the test ends them.
type fakeAdapter struct {
	cost     int
	declines bool
	exposed  []byte
	flying   []link.Copy
	stopped  int
}

func (a *fakeAdapter) Cost(mem.Buffer) int { return a.cost }
func (a *fakeAdapter) Binding() bool       { return false }
func (a *fakeAdapter) Valid() bool         { return true }
func (a *fakeAdapter) Close(bool) bool     { a.exposed = nil; return true }

func (a *fakeAdapter) Expose(rkey []byte, b mem.Buffer, _ link.Terms) ([]byte, link.Window) {
	a.exposed = b.Bytes
	return append(rkey, make([]byte, 28)...), a // as long as one of verbs
}

func (a *fakeAdapter) Copy(c link.Copy) (int64, func()) {
	if a.declines {
		return 0, nil
	}
	a.flying = append(a.flying, c)
	return 0, func() { a.stopped++ }
}

func (a *fakeAdapter) finish() {
	for _, c := range a.flying {
		copy(c.Local.Bytes[:c.End], a.exposed[c.Remote:])
		c.Done(true)
	}
	a.flying = nil
}

func overFakes(costs ...int) (directConn, []*fakeAdapter) {
	p := new(pipe)
	var fakes []*fakeAdapter
	for i, cost := range costs {
		fakes, p.slots[i] = append(fakes, &fakeAdapter{cost: cost}), new(slot)
		p.slots[i].rail = &rail{pipe: p, slot: p.slots[i], number: i, adapter: fakes[i]}
		p.rails = append(p.rails, p.slots[i].rail)
	}
	return directConn{&Conn{pipe: p}}, fakes
}

func TestACopyIsStripedOverTheNearestAdapters(t *testing.T) {
	src := bytes.Repeat([]byte("0123456789abcdefg"), 200_000)
	for name, c := range map[string]struct {
		costs    []int
		n        int
		declines int // a rail, or -1
		used     int
	}{
		"two of eight are near": {[]int{80, 80, 8, 8, 60, 60, 80, 80}, len(src), -1, 2},
		"all are as near":       {slices.Repeat([]int{60}, 8), len(src), -1, 4},
		"a short one":           {[]int{60, 60}, minStripe, -1, 1},
		"one declines":          {[]int{60, 60, 60}, len(src), 1, 2},
	} {
		conn, fakes := overFakes(c.costs...)
		if c.declines >= 0 {
			fakes[c.declines].declines = true
		}
		rkey, window := conn.Expose(nil, mem.Buffer{Bytes: src}, link.Terms{})
		dst := make([]byte, c.n-3)
		if _, stop := conn.Copy(link.Copy{Local: mem.Buffer{Bytes: dst}, End: int64(len(dst)), Remote: 3, RKey: rkey}); stop == nil || len(rkey) > link.MaxRKey {
			t.Fatalf("%s: the copy was declined, or its key has %d bytes", name, len(rkey))
		}
		used := 0
		for _, a := range fakes {
			if len(a.flying) > 0 {
				used++
			}
			if len(a.flying) > 0 && a.cost != slices.Min(c.costs) {
				t.Errorf("%s: an adapter of cost %d was used", name, a.cost)
			}
			a.finish()
		}
		if copied := conn.pipe.copied; used != c.used || len(copied) != 1 || copied[0].failed || !bytes.Equal(dst, src[3:c.n]) {
			t.Errorf("%s: %d adapters were used, and %d copies ended or the bytes are wrong", name, used, len(copied))
		}
		if !window.Close(false) || slices.ContainsFunc(fakes, func(a *fakeAdapter) bool { return a.exposed != nil }) {
			t.Errorf("%s: memory is still open", name)
		}
	}
}

func TestACopyFailsOnlyOnceEveryStripeHasEnded(t *testing.T) {
	conn, fakes := overFakes(60, 60)
	b := mem.Buffer{Bytes: make([]byte, 4*minStripe)}
	rkey, _ := conn.Expose(nil, b, link.Terms{})
	conn.Copy(link.Copy{Local: b, End: b.Len(), RKey: rkey})
	conn.pipe.rails[0].failStripes()
	if fakes[0].stopped != 1 || len(conn.pipe.copied) != 0 {
		t.Error("the failed rail's stripe goes on, or the copy ended while the other still had the buffer")
	}
	fakes[1].finish()
	if copied := conn.pipe.copied; len(copied) != 1 || !copied[0].failed {
		t.Error("the copy did not fail")
	}
	for n := range rkey { // a peer's key may be cut anywhere
		if _, stop := conn.Copy(link.Copy{Local: b, End: b.Len(), RKey: rkey[:n]}); (stop != nil) != (n >= len(rkey)/2) {
			t.Errorf("a key of %d bytes was taken: %v", n, stop != nil)
		}
	}
}
