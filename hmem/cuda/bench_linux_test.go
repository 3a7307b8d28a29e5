//go:build amd64 || arm64

package cuda_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/weft/weft"
	"github.com/weft/weft/hmem"
)

// scaled is n on a GPU. The stand-in gets far less: it shows only that the benchmarks work.
func scaled(n int) int {
	if realGPU {
		return n
	}
	return max(n/512, min(n, 8))
}

// BenchmarkTransfer times blocking calls between two processes, one at a time,
// beside the cuMemcpy between the same kinds of memory in one process. Both
// figures are medians. "host" is ordinary Go memory.
func BenchmarkTransfer(b *testing.B) {
	for _, provider := range []string{"shm", "tcp"} {
		for _, way := range []string{"send", "write", "read", "send-to-host", "send-from-host"} {
			for _, n := range []int{8, scaled(1 << 20), scaled(64 << 20)} {
				b.Run(fmt.Sprintf("%s/%s/%d", provider, way, n), func(b *testing.B) {
					twoProcesses(b, provider, func(s *side) { measure(b, s, way, n) }, func(s *side) { serve(s, way, n) })
				})
			}
		}
	}
}

// measure is the side that gets the bytes, except for a write.
func measure(b *testing.B, s *side, way string, n int) {
	data := noise(n, 0)
	device, other, host := fill(malloc(b, n), data), fill(malloc(b, n), data), slices.Clone(data)
	key := weft.Key(s.hear())
	plain := timeMemcpy(way, device, other, host)
	transfer := func() {
		var err error
		switch way {
		case "write":
			err = s.peer.WriteDevice(s.ctx, key, 0, device)
		case "read":
			err = s.peer.ReadDevice(s.ctx, key, 0, device)
		case "send-to-host":
			s.tell(1) // asking for each message keeps the sender from running ahead
			_, err = s.peer.Recv(s.ctx, 1, host)
		default:
			s.tell(1)
			_, err = s.peer.RecvDevice(s.ctx, 1, device)
		}
		check(b, err)
	}
	transfer()
	ours := median(func(int) bool { return b.Loop() }, transfer)
	s.tell(0)
	b.ReportMetric(ours*1e9, "ns/op")
	b.ReportMetric(float64(n)/ours/1e9, "GB/s")
	b.ReportMetric(float64(n)/plain/1e9, "cuMemcpy-GB/s")
	b.ReportMetric(100*plain/ours, "%-of-cuMemcpy")
}

func serve(s *side, way string, n int) {
	host := noise(n, 0)
	device := fill(malloc(s, n), host)
	s.tell(uint64(s.expose(device, both).Key()))
	for s.hear() != 0 {
		if way == "send-from-host" {
			check(s, s.peer.Send(s.ctx, 1, host))
		} else {
			check(s, s.peer.SendDevice(s.ctx, 1, device))
		}
	}
}

func timeMemcpy(way string, device, other hmem.Buffer, host []byte) float64 {
	defer enter()()
	call, to, from := "cuMemcpyDtoDAsync_v2", device.Address(), other.Address()
	switch way {
	case "send-to-host":
		call, to = "cuMemcpyDtoHAsync_v2", uintptr(unsafe.Pointer(&host[0]))
	case "send-from-host":
		call, from = "cuMemcpyHtoDAsync_v2", uintptr(unsafe.Pointer(&host[0]))
	}
	memcpy, synchronize := must(purego.Dlsym(library, call)), must(purego.Dlsym(library, "cuStreamSynchronize"))
	return median(func(i int) bool { return i < 100 }, func() {
		copied, _, _ := purego.SyscallN(memcpy, to, from, uintptr(len(host)), 0)
		if waited, _, _ := purego.SyscallN(synchronize, 0); int32(copied|waited) != 0 {
			panic("cuMemcpy failed")
		}
	})
}

// BenchmarkScatter reads random blocks of 4 to 16 KiB out of another process's GPU, beside one
// contiguous read of as many bytes.
func BenchmarkScatter(b *testing.B) {
	const slot = 16 << 10
	count := scaled(100_000)
	random := rand.New(rand.NewPCG(1, 2))
	var blocks []weft.PoolExtent
	local, total := random.Perm(count), int64(0)
	for i, remote := range random.Perm(count) {
		blocks = append(blocks, weft.PoolExtent{Local: int64(local[i]) * slot, Remote: int64(remote) * slot, Len: int64(1+random.IntN(4)) << 12})
		total += blocks[i].Len
	}
	for _, to := range []string{"gpu", "host"} {
		b.Run(to, func(b *testing.B) {
			twoProcesses(b, "shm", func(s *side) {
				key, device, host := weft.Key(s.hear()), malloc(s, count*slot), make([]byte, count*slot)
				reader := func(extents ...weft.PoolExtent) func() {
					batch := must(weft.NewDevicePoolBatch(key, device, extents))
					if to == "host" {
						batch = must(weft.NewPoolBatch(key, host, extents))
					}
					return func() { check(b, s.peer.StartRead(batch).Wait(s.ctx)) }
				}
				plain := median(func(i int) bool { return i < 9 }, reader(weft.PoolExtent{Len: total}))
				ours := median(func(int) bool { return b.Loop() }, reader(blocks...))
				b.ReportMetric(float64(total)/ours/1e9, "GB/s")
				b.ReportMetric(100*plain/ours, "%-of-contiguous")
			}, func(s *side) { s.tell(uint64(s.expose(malloc(s, count*slot), both).Key())) })
		})
	}
}

// BenchmarkOverTCP reads 64 MiB from GPU to GPU, beside the same from host to host.
func BenchmarkOverTCP(b *testing.B) {
	n := scaled(64 << 20)
	twoProcesses(b, "tcp", func(s *side) {
		onDevice, onHost, device, host := weft.Key(s.hear()), weft.Key(s.hear()), malloc(s, n), make([]byte, n)
		plain := median(func(i int) bool { return i < 9 }, func() { check(b, s.peer.Read(s.ctx, onHost, 0, host)) })
		ours := median(func(int) bool { return b.Loop() }, func() { check(b, s.peer.ReadDevice(s.ctx, onDevice, 0, device)) })
		b.ReportMetric(float64(n)/ours/1e9, "GB/s")
		b.ReportMetric(100*plain/ours, "%-of-host")
	}, func(s *side) {
		s.tell(uint64(s.expose(malloc(s, n), both).Key()))
		s.tell(uint64(must(s.endpoint.Expose(noise(n, 0), both)).Key()))
	})
}

// median returns the seconds that f takes.
func median(more func(i int) bool, f func()) float64 {
	var times []time.Duration
	for more(len(times)) {
		start := time.Now()
		f()
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	return times[len(times)/2].Seconds()
}
