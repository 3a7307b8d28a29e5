//go:build !race

package weft_test

import (
	"fmt"
	"testing"

	"github.com/weft/weft"
)

func TestTheSteadyStateDoesNotAllocate(t *testing.T) {
	onEachProvider(t, func(t *testing.T, p pair) {
		exposed, allocated := must(p.b.Expose(make([]byte, 1<<20), readWrite)), must(p.b.Alloc(1<<20, readWrite))
		defer allocated.Close()
		go func() { // it ends with the endpoint
			for buf := make([]byte, 1<<20); ; {
				n, err := p.ba.Recv(p.ctx, 1, buf)
				if err != nil || p.ba.Send(p.ctx, 1, buf[:n]) != nil {
					return
				}
			}
		}()
		calls := map[string]func(){}
		for _, n := range []int{8, 4096, 256 << 10} {
			buf := make([]byte, n)
			sends, recvs := []weft.Outgoing{{To: p.ab, Tag: 1, Data: make([]byte, n)}}, []weft.Incoming{{Match: weft.Match{Tag: 1}, Buf: buf}}
			calls[fmt.Sprint("round trip ", n)] = func() { check(t, p.ab.Send(p.ctx, 1, buf)); must(p.ab.Recv(p.ctx, 1, buf)) }
			calls[fmt.Sprint("exchange ", n)] = func() { check(t, p.a.Exchange(p.ctx, sends, recvs)) }
			calls[fmt.Sprint("probe ", n)] = func() {
				check(t, p.ab.Send(p.ctx, 1, buf))
				m, err := p.a.Probe(p.ctx, weft.Match{Tag: 1})
				check(t, err)
				must(m.Recv(p.ctx, buf))
			}
			calls[fmt.Sprint("borrowed ", n)] = func() {
				b, err := p.ab.Borrow(n)
				check(t, err)
				check(t, p.ab.SendBuffer(p.ctx, 1, b))
				b, _, err = p.a.RecvBuffer(p.ctx, weft.Match{Tag: 1}, n)
				check(t, err)
				b.Release()
			}
			calls[fmt.Sprint("access ", n)] = func() {
				for _, r := range [...]*weft.Region{exposed, allocated} {
					check(t, p.ab.Write(p.ctx, r.Key(), 0, buf))
					check(t, p.ab.Read(p.ctx, r.Key(), 0, buf))
					must(p.ab.FetchAdd(p.ctx, r.Key(), 0, 1))
				}
			}
		}
		for name, call := range calls {
			if n := testing.AllocsPerRun(100, call); n != 0 {
				t.Errorf("%s: %v allocations", name, n)
			}
		}
	})
}

func TestABatchAllocatesNothingForEachBlock(t *testing.T) {
	onEachMemory(t, func(t *testing.T, p pair, region makeRegion) {
		const count, size = 100_000, 8
		batch := must(weft.NewPoolBatch(region(count*size, readWrite).Key(), make([]byte, count*size), scatter(count, size, 9)))
		n := testing.AllocsPerRun(2, func() { check(t, weft.WaitAll(p.ctx, p.ab.StartRead(batch))) })
		if n > count/500 {
			t.Errorf("%v allocations", n)
		}
	})
}
