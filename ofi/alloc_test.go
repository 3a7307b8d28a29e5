//go:build !race

package ofi

import "testing"

func TestPostingDoesNotAllocate(t *testing.T) {
	for _, provider := range []string{"shm", "tcp"} {
		t.Run(provider, func(t *testing.T) {
			b := newBench(t, provider, 0, ThreadSafe)
			from, to := b.endpoint(), b.endpoint()
			dest := b.insert(to)
			mr, err := b.domain.Alloc(8, FlagRemoteRead|FlagRemoteWrite, 1)
			b.keep(mr, err)
			out, in, operand, old := make([]byte, 8), make([]byte, 8), []uint64{1}, []uint64{0}
			m := Msg{IOV: [][]byte{out}, Addr: dest}
			round := func() {
				for range 3 {
					b.ok(to.TRecv(in, AddrUnspec, 0, 0, 0))
				}
				b.ok(from.TSend(out, dest, 0, 0))
				b.ok(from.TInject(out, dest, 0))
				b.ok(from.TSendMsg(&m, FlagRemoteCQData))
				b.reap(5)
				b.ok(from.Write(out, dest, 0, 1, 0))
				b.ok(from.Read(in, dest, 0, 1, 0))
				b.ok(FetchAtomic(from, AtomicSum, operand, old, dest, 0, 1, 0))
				b.ok(Atomic(from, AtomicMax, operand, dest, 0, 1, 0))
				b.reap(4)
			}
			round()
			if n := testing.AllocsPerRun(200, round); n != 0 {
				t.Errorf("%v allocations in a round, want none", n)
			}
		})
	}
}
