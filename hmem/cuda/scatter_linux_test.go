//go:build amd64 || arm64

package cuda_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/hmem"
	device "github.com/weft/weft/internal/hmem"
)

const (
	page, pages = 4 << 10, 1024
	poolSize    = page * pages
)

// scattering returns n blocks of a page or less between random places of two pools, and two
// long ones. A few are not aligned.
func scattering(n int) (blocks []weft.PoolExtent) {
	random := rand.New(rand.NewPCG(1, 2))
	local, remote := random.Perm(pages-64), random.Perm(pages-64)
	for i := range n {
		b := weft.PoolExtent{Local: int64(local[i]) * page, Remote: int64(remote[i]) * page, Len: page}
		if i >= n-3 {
			b.Local, b.Remote, b.Len = b.Local+1, b.Remote+2, 1001
		}
		blocks = append(blocks, b)
	}
	const end = poolSize - 64*page
	return append(blocks, weft.PoolExtent{Local: end, Remote: end + 32*page, Len: 20 * page}, weft.PoolExtent{Local: end + 40*page, Remote: end, Len: 20*page + 1})
}

// moved returns to with the blocks of from in it.
func moved(to, from []byte, blocks []weft.PoolExtent, writing bool) []byte {
	to = bytes.Clone(to)
	for _, b := range blocks {
		dst, src := b.Local, b.Remote
		if writing {
			dst, src = src, dst
		}
		copy(to[dst:dst+b.Len], from[src:])
	}
	return to
}

// scatterBothWays writes blocks to a device's pool, and reads them back to a device and to
// the host. Each side calls after at the end.
func scatterBothWays(t *testing.T, provider string, blocks []weft.PoolExtent, before, after func(*side)) {
	ours, theirs, background := noise(poolSize, 0), noise(poolSize, 1), noise(poolSize, 2)
	twoProcesses(t, provider, func(s *side) {
		before(s)
		pool, key := fill(malloc(s, poolSize), ours), weft.Key(s.hear())
		batch := must(weft.NewDevicePoolBatch(key, pool, blocks))
		check(s, s.peer.StartWrite(batch).Wait(s.ctx))
		fill(pool, background)
		check(s, s.peer.StartRead(batch).Wait(s.ctx))
		host, want := bytes.Clone(background), moved(background, moved(theirs, ours, blocks, true), blocks, false)
		check(s, s.peer.StartRead(must(weft.NewPoolBatch(key, host, blocks))).Wait(s.ctx))
		same(s, "read to the device", contents(pool), want)
		same(s, "read to the host", host, want)
		s.meet()
		after(s)
	}, func(s *side) {
		before(s)
		pool := fill(must(hmem.Wrap(fromMappings(poolSize/chunk, true), poolSize)), theirs)
		s.tell(uint64(s.expose(pool, both).Key()))
		s.meet()
		same(s, "written", contents(pool), moved(theirs, ours, blocks, true))
		after(s)
	})
}

func TestScatteredBlocksTakeFewCalls(t *testing.T) {
	for _, provider := range []string{"shm", "tcp"} {
		t.Run(provider, func(t *testing.T) {
			var calls []func() int
			scatterBothWays(t, provider, scattering(600), func(s *side) {
				if trials := device.Span(malloc(s, 1)).Prepare(); trials.Scatter != nil || trials.Reduce != nil {
					s.Fatalf("%+v", trials)
				}
				for _, name := range []string{"cuLaunchKernel", "cuMemcpyBatchAsync", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyDtoDAsync_v2"} {
					if !realGPU {
						calls = append(calls, counter(name))
					}
				}
			}, func(s *side) {
				total := 0
				for _, count := range calls {
					total += count()
				}
				// On shm each of the two lists has one launch each time, with nothing staged.
				if !realGPU && (total > 30 || calls[1]() == 0 || provider == "shm" && calls[0]() > 6) {
					s.Errorf("%d calls, of which %d launched kernels and %d batches", total, calls[0](), calls[1]())
				}
			})
		})
	}
}

func TestAKernelThatFailsItsTrialIsNotUsed(t *testing.T) {
	needStandIn(t)
	if !alone(t, "STANDIN_MISCOMPILE=1", "STANDIN_FAIL=cuMemcpyBatchAsync") {
		return
	}
	for _, provider := range []string{"shm", "tcp"} {
		a, b := oneProcess(t, provider)
		ours, theirs, blocks := noise(poolSize, 0), noise(poolSize, 1), scattering(50)
		local, remote := fill(malloc(t, poolSize), ours), fill(malloc(t, poolSize), theirs)
		check(t, a.peer.StartWrite(must(weft.NewDevicePoolBatch(b.expose(remote, both).Key(), local, blocks))).Wait(a.ctx))
		same(t, "written", contents(remote), moved(theirs, ours, blocks, true))
		trials := device.Span(local).Prepare()
		mentions(t, trials.Scatter, "wrong bytes")
		mentions(t, trials.Reduce, "wrong bytes")
		mentions(t, trials.Batch, "cuMemcpyBatchAsync")
	}
}

func TestAListInAGrantOfSeveralRanges(t *testing.T) {
	a, b := oneProcess(t, "shm")
	data, pool := noise(8*page, 0), fill(malloc(t, 8*page), make([]byte, 8*page))
	grant := must(b.expose(pool, both).GrantRanges([]weft.Range{{Offset: 5 * page, Len: 2 * page}, {Offset: 0, Len: 2 * page}}, weft.RemoteWrite))
	blocks := []weft.PoolExtent{{Local: 0, Remote: 3 * page, Len: page}, {Local: 4 * page, Remote: page, Len: page + 16}}
	check(t, a.peer.StartWrite(must(weft.NewDevicePoolBatch(grant.Key(), fill(malloc(t, 8*page), data), blocks))).Wait(a.ctx))
	want := make([]byte, 8*page)
	copy(want[page:], data[:page])
	copy(want[6*page:], data[4*page:5*page])
	copy(want, data[5*page:][:16])
	same(t, "the pool", contents(pool), want)
}

func TestABatchWaitsForTheKernelThatWritesItsPool(t *testing.T) {
	eachOrder(t, func(t *testing.T, a, b *side, s hmem.Stream, n int) {
		pool, region := malloc(t, 4*n).On(s), must(b.endpoint.Expose(make([]byte, 2*n), both))
		half := int64(n)
		batch := must(weft.NewDevicePoolBatch(region.Key(), pool, []weft.PoolExtent{{Local: 3 * half, Remote: half, Len: half}, {Len: half}}))
		end := slowFill(t, s, pool, 7)
		written := a.peer.StartWrite(batch)
		a.tell(0)
		b.hear()
		pending(t, written)
		end()
		check(t, written.Wait(a.ctx))
		same(t, "written", region.Bytes(), bytes.Repeat([]byte{7}, 2*n))
	})
}
