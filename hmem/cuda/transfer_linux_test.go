//go:build amd64 || arm64

package cuda_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/hmem"
)

// sizes lie on both sides of each point where the way that bytes travel changes.
var sizes = []int{0, 1, 4095, 4097, 16 << 10, 16<<10 + 1, 64<<10 + 1, 1 << 20, largest}

const (
	largest = 2<<20 + 7
	guard   = 13 // bytes on each side of a transfer, which must not change
	both    = weft.RemoteRead | weft.RemoteWrite
)

// framed returns data between the guards that background has around it.
func framed(background, data []byte) []byte {
	want := append([]byte(nil), background[:len(data)+2*guard]...)
	copy(want[guard:], data)
	return want
}

func inner(b hmem.Buffer, n int) hmem.Buffer { return b.Slice(guard, int64(guard+n)) }

func TestMessagesBetweenEveryKindOfMemory(t *testing.T) {
	onEachProvider(t, func(s *side) {
		b := malloc(s, largest+guard)
		for _, n := range sizes {
			data := noise(n, 0)
			check(s, s.peer.SendDevice(s.ctx, 1, fill(inner(b, n), data)))
			check(s, s.peer.Send(s.ctx, 1, data))
			check(s, s.peer.SendDevice(s.ctx, 1, inner(b, n)))
		}
	}, func(s *side) {
		b, background := malloc(s, largest+2*guard), noise(largest+2*guard, 1)
		for _, n := range sizes {
			data, outer := noise(n, 0), b.Slice(0, int64(n+2*guard))
			for _, from := range []string{"device", "host"} {
				fill(outer, background[:outer.Len()])
				if got := must(s.peer.RecvDevice(s.ctx, 1, inner(b, n))); got != n {
					s.Errorf("received %d bytes of %d", got, n)
				}
				same(s, from+" to device", contents(outer), framed(background, data))
			}
			host := make([]byte, n)
			same(s, "device to host", host[:must(s.peer.Recv(s.ctx, 1, host))], data)
		}
	})
}

func TestRMABetweenEveryKindOfMemory(t *testing.T) {
	const size = largest + 2*guard
	regions := []string{"device", "exposed", "allocated"}
	onEachProvider(t, func(s *side) {
		b, background := malloc(s, size), noise(size, 1)
		for _, region := range regions {
			key := weft.Key(s.hear())
			for _, n := range sizes {
				data, outer := noise(n, 2), b.Slice(0, int64(n+2*guard))
				check(s, s.peer.WriteDevice(s.ctx, key, guard, fill(inner(b, n), data)))
				s.meet()
				host := make([]byte, n)
				check(s, s.peer.Read(s.ctx, key, guard, host))
				same(s, "read to the host from "+region, host, data)
				s.meet()

				data = noise(n, 3)
				check(s, s.peer.Write(s.ctx, key, guard, data))
				s.meet()
				check(s, s.peer.ReadDevice(s.ctx, key, guard, inner(fill(outer, background[:outer.Len()]), n)))
				same(s, "read to the device from "+region, contents(outer), framed(background, data))
				s.meet()
			}
		}
	}, func(s *side) {
		background := noise(size, 4)
		b := fill(malloc(s, size), background)
		for i, r := range []*weft.Region{
			s.expose(b, both),
			must(s.endpoint.Expose(make([]byte, size), both)),
			must(s.endpoint.Alloc(size, both)),
		} {
			copy(r.Bytes(), background)
			s.tell(uint64(r.Key()))
			for _, n := range sizes {
				for seed := 2; seed <= 3; seed++ {
					s.meet()
					got := r.Bytes()
					if got == nil {
						got = contents(b.Slice(0, int64(n+2*guard)))
					}
					same(s, "written to "+regions[i], got[:n+2*guard], framed(background, noise(n, seed)))
					s.meet()
				}
			}
		}
	})
}

// More transfers are in flight than there are pinned staging buffers, and they move between threads.
func TestManyGoroutines(t *testing.T) {
	const goroutines, n = 96, 300 << 10
	swap := func(mine, theirs int) func(*side) {
		return func(s *side) {
			out, in := fill(malloc(s, goroutines*n), noise(goroutines*n, mine)), malloc(s, goroutines*n)
			s.meet()
			var all sync.WaitGroup
			for i := range int64(goroutines) {
				all.Go(func() {
					if err := s.endpoint.Exchange(s.ctx,
						[]weft.Outgoing{{To: s.peer, Tag: weft.Tag(i), Device: out.Slice(i*n, i*n+n)}},
						[]weft.Incoming{{Match: weft.Match{Tag: weft.Tag(i)}, Device: in.Slice(i*n, i*n+n)}},
					); err != nil {
						s.Error(err)
					}
				})
			}
			all.Wait()
			same(s, "exchanged", contents(in), noise(goroutines*n, theirs))
		}
	}
	for _, provider := range []string{"shm", "tcp"} {
		t.Run(provider, func(t *testing.T) { twoProcesses(t, provider, swap(1, 2), swap(2, 1)) })
	}
}

func TestManyExtents(t *testing.T) {
	const blocks, n = 200, 40 << 10
	onEachProvider(t, func(s *side) {
		key, data := weft.Key(s.hear()), noise(blocks*n, 0)
		out, in := fill(malloc(s, blocks*n), data), malloc(s, blocks*n)
		reversed := func(b hmem.Buffer) (extents []weft.Extent) {
			for i := range int64(blocks) {
				extents = append(extents, weft.Extent{Key: key, Offset: (blocks - 1 - i) * n, Device: b.Slice(i*n, i*n+n)})
			}
			return extents
		}
		check(s, s.peer.WriteMany(s.ctx, reversed(out)))
		check(s, s.peer.ReadMany(s.ctx, reversed(in)))
		same(s, "there and back", contents(in), data)
	}, func(s *side) {
		s.tell(uint64(s.expose(malloc(s, blocks*n), both).Key()))
	})
}

func TestWithinOneProcess(t *testing.T) {
	a, b := oneProcess(t, "shm")
	self := must(a.endpoint.Connect(a.ctx, a.endpoint.Addr()))
	for i, way := range [][2]*weft.Peer{{a.peer, b.peer}, {self, self}} {
		data := noise(largest, i)
		out, in := fill(malloc(t, largest), data), malloc(t, largest)
		sent := meanwhile(func() error { return way[0].SendDevice(a.ctx, 1, out) })
		must(way[1].RecvDevice(a.ctx, 1, in))
		check(t, sent())
		same(t, fmt.Sprint("over ", way[0].Path()), contents(in), data)
	}
}

func TestProbeAndTruncation(t *testing.T) {
	const room = 100 << 10
	onEachProvider(t, func(s *side) {
		check(s, s.peer.SendDevice(s.ctx, 1, fill(malloc(s, largest), noise(largest, 0))))
	}, func(s *side) {
		background := noise(room+2*guard, 1)
		b := fill(malloc(s, len(background)), background)
		m := must(s.endpoint.Probe(s.ctx, weft.Match{Tag: 1}))
		if n, err := m.RecvDevice(s.ctx, inner(b, room)); m.Len != largest || n != room || !errors.Is(err, weft.ErrTruncated) {
			s.Errorf("a message of %d bytes gave %d, %v", m.Len, n, err)
		}
		same(s, "the start", contents(b), framed(background, noise(largest, 0)[:room]))
	})
}

func TestADeviceRegionKeepsItsRules(t *testing.T) {
	const n = 1 << 20
	a, b := oneProcess(t, "shm")
	data := noise(n, 0)
	memory, local := fill(malloc(t, n), data), malloc(t, n)
	readable, open := b.expose(memory, weft.RemoteRead), b.expose(memory, both)
	if open.Bytes() != nil {
		t.Error("a device region has a slice")
	}
	refused := func(err error, why string) {
		t.Helper()
		if mentions(t, err, why); !errors.Is(err, weft.ErrAccess) {
			t.Errorf("%v is not ErrAccess", err)
		}
	}
	refused(a.peer.WriteDevice(a.ctx, readable.Key(), 0, local), "right")
	refused(a.peer.WriteDevice(a.ctx, open.Key(), 1, local), "outside")
	refused(a.peer.ReadDevice(a.ctx, open.Key(), 1, local), "outside")
	_, err := a.peer.FetchAdd(a.ctx, open.Key(), 0, 1)
	refused(err, "atomic")
	check(t, open.Close())
	refused(a.peer.WriteDevice(a.ctx, open.Key(), 0, local), "no open region")
	same(t, "the region", contents(memory), data)
}

// The receiver must not read a mapping that it kept of what was at that address before.
func TestAnAddressThatIsAllocatedAgain(t *testing.T) {
	lengths := []int{4 << 20, 4 << 20, 100 << 10, 100 << 10, 6 << 20, 4 << 20}
	twoProcesses(t, "shm", func(s *side) {
		for i, n := range lengths {
			b := fill(must(hmem.Wrap(rawAlloc(n), int64(n))), noise(n, i))
			check(s, s.peer.SendDevice(s.ctx, 1, b))
			rawFree(b.Address())
		}
	}, func(s *side) {
		b := malloc(s, 6<<20)
		for i, n := range lengths {
			same(s, fmt.Sprint("message ", i), contents(b.Slice(0, int64(must(s.peer.RecvDevice(s.ctx, 1, b))))), noise(n, i))
		}
	})
}

func TestAMessageOfSeveralPulls(t *testing.T) {
	const n = 64<<20 + 4097
	twoProcesses(t, "shm", func(s *side) {
		b := fill(malloc(s, n), noise(n, 0))
		check(s, s.peer.SendDevice(s.ctx, 1, b))
		check(s, s.peer.SendDevice(s.ctx, 1, b))
	}, func(s *side) {
		b, host, data := malloc(s, n), make([]byte, n), noise(n, 0)
		must(s.peer.RecvDevice(s.ctx, 1, b))
		same(s, "on the device", contents(b), data)
		must(s.peer.Recv(s.ctx, 1, host))
		same(s, "on the host", host, data)
	})
}
