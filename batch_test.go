package weft_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/weft/weft"
)

// scatter returns count blocks of at most size bytes, each in a slot of its own on both sides.
func scatter(count, size int, seed uint64) []weft.PoolExtent {
	random := rand.New(rand.NewPCG(seed, 0))
	local, remote := random.Perm(count), random.Perm(count)
	blocks := make([]weft.PoolExtent, count)
	for i := range blocks {
		blocks[i] = weft.PoolExtent{Local: int64(local[i] * size), Remote: int64(remote[i] * size), Len: int64(min(size, random.IntN(2*size)))}
	}
	return blocks
}

// applied returns the region that writing blocks of pool to zeroes gives.
func applied(pool []byte, blocks []weft.PoolExtent) []byte {
	want := make([]byte, len(pool))
	for _, b := range blocks {
		copy(want[b.Remote:], pool[b.Local:][:b.Len])
	}
	return want
}

func badExtent(t *testing.T, err error, index int, causes ...error) {
	t.Helper()
	bad, ok := errors.AsType[*weft.ExtentError](err)
	for _, cause := range causes {
		ok = ok && errors.Is(err, cause)
	}
	if !ok || bad.Index != index || errors.Is(err, weft.ErrInDoubt) {
		t.Fatalf("got %v, want extent %d to fail with %v", err, index, causes)
	}
}

func TestANoticeFollowsTheLastByteOfAScatteredBatch(t *testing.T) {
	onEachMemory(t, func(t *testing.T, p pair, region makeRegion) {
		for _, shape := range []struct{ count, size int }{{0, 1}, {1, 9}, {3, 700}, {20_000, 13}, {1500, 4096}, {9, 600_000}} {
			pool, blocks := noise(shape.count*shape.size), scatter(shape.count, shape.size, 1)
			r, want := region(len(pool), readWrite), applied(pool, blocks)
			batch := must(weft.NewPoolBatch(r.Key(), pool, blocks))
			for range 2 { // the second time it is mapped, where it can be
				clear(r.Bytes())
				write := p.ab.StartWrite(batch, weft.Notice{Tag: 7, Data: []byte("done")})
				if n := must(p.ba.Recv(p.ctx, 7, make([]byte, 8))); n != 4 || !bytes.Equal(r.Bytes(), want) {
					t.Fatalf("%v: the notice of %d bytes came before the batch was right", batch, n)
				}
				check(t, write.Wait(p.ctx))
			}
			clear(pool)
			check(t, p.ab.StartRead(batch, weft.Notice{Tag: 8}).Wait(p.ctx))
			if must(p.ba.Recv(p.ctx, 8, nil)); !bytes.Equal(applied(pool, blocks), want) {
				t.Fatalf("%v: the read is wrong", batch)
			}
		}
	})
}

func TestNeighboursAreMergedAndEachExtentIsCounted(t *testing.T) {
	onEachMemory(t, func(t *testing.T, p pair, region makeRegion) {
		pool, blocks := noise(4000), make([]weft.PoolExtent, 1000)
		for i := range blocks {
			blocks[i] = weft.PoolExtent{Local: int64(4 * (i ^ 1)), Remote: int64(4*i + i/500), Len: 4}
		}
		r := region(len(pool)+1, readWrite)
		batch, before := must(weft.NewPoolBatch(r.Key(), pool, blocks)), p.ab.Stats()
		if got := batch.String(); got != "4000 bytes in 1000 extents, merged into 2" {
			t.Error(got)
		}
		for range 2 {
			check(t, p.ab.StartWrite(batch).Wait(p.ctx))
		}
		if !bytes.Equal(r.Bytes(), applied(append(pool, 0), blocks)) {
			t.Error("the bytes are wrong")
		}
		if after := p.ab.Stats(); after.Writes-before.Writes != 2000 || after.WrittenBytes-before.WrittenBytes != 8000 {
			t.Errorf("counted %+v after %+v", after.Counts, before.Counts)
		}
	})
}

func TestABadExtentIsNamedAndSendsNoNotice(t *testing.T) {
	onEachMemory(t, func(t *testing.T, p pair, region makeRegion) {
		const count, size = 3000, 100
		pool, r := noise(count*size), region(count*size, readWrite)
		merged := make([]weft.PoolExtent, count) // the last is past the end, and adjoins the others
		for i := range merged {
			merged[i] = weft.PoolExtent{Local: int64(i * size), Remote: int64(i*size + 1), Len: size}
		}
		scattered := scatter(count, size, 2)
		scattered[1234].Remote, scattered[2900].Remote = 1<<63-1, count*size+1
		for bad, blocks := range map[int][]weft.PoolExtent{count - 1: merged, 1234: scattered} {
			batch := must(weft.NewPoolBatch(r.Key(), pool, blocks))
			badExtent(t, p.ab.StartWrite(batch, weft.Notice{Tag: 1}).Wait(p.ctx), bad, weft.ErrAccess)
			badExtent(t, p.ab.StartRead(batch, weft.Notice{Tag: 1}).Wait(p.ctx), bad, weft.ErrAccess)
		}
		check(t, p.ab.Send(p.ctx, 2, nil))
		if status := must(p.b.Recv(p.ctx, weft.Match{Ignore: 3}, nil)); status.Tag != 2 {
			t.Fatal("a batch that failed sent its notice")
		}
	})
	for _, b := range []weft.PoolExtent{{Local: -1}, {Len: -1}, {Local: 3, Len: 2}, {Remote: -1}, {Local: 1<<63 - 1, Len: 1}} {
		_, err := weft.NewPoolBatch(1, make([]byte, 4), []weft.PoolExtent{{}, b})
		badExtent(t, err, 1)
	}
	_, err := weft.NewBatch([]weft.Extent{{File: weft.FileRange{Len: 1}}})
	badExtent(t, err, 0)
}

func TestProgressOnlyGrowsAndManyBatchesShareAPeer(t *testing.T) {
	onEachMemory(t, func(t *testing.T, p pair, region makeRegion) {
		const count, size, copies = 5000, 64, 40 // more lists than a session has room for
		pool, blocks := noise(count*size), scatter(count, size, 3)
		var regions []*weft.Region
		var requests []*weft.Request
		for i := range copies {
			regions = append(regions, region(len(pool), readWrite))
			requests = append(requests, p.ab.StartWrite(must(weft.NewPoolBatch(regions[i].Key(), pool, blocks))))
		}
		last := requests[copies-1]
		for seen, done := int64(0), false; !done; {
			done = must(last.Test())
			moved, total := last.Progress()
			if moved < seen || moved > total || done && (moved != total || total == 0) {
				t.Fatalf("progress went from %d to %d of %d", seen, moved, total)
			}
			seen = moved
		}
		check(t, weft.WaitAll(p.ctx, requests...))
		for i, r := range regions {
			if !bytes.Equal(r.Bytes(), applied(pool, blocks)) {
				t.Fatalf("batch %d is wrong", i)
			}
		}
	})
}

func TestACancelledBatchLeavesItsBuffersAndRevokeFencesIt(t *testing.T) {
	onEachMemory(t, func(t *testing.T, p pair, region makeRegion) {
		const count, size = 2000, 4096
		pool, blocks, r := noise(count*size), scatter(count, size, 4), region(count*size, readWrite)
		check(t, p.ab.Read(p.ctx, r.Key(), 0, nil))
		untouched := func(what string, b []byte) {
			t.Helper()
			clear(b)
			check(t, p.ab.Write(p.ctx, r.Key(), 0, nil))
			check(t, p.ab.Send(p.ctx, 1, nil))
			if must(p.ba.Recv(p.ctx, 1, nil)); bytes.Count(b, []byte{0}) != len(b) {
				t.Fatalf("bytes landed after %s", what)
			}
		}
		midway := func(request *weft.Request) error {
			for moved, _ := request.Progress(); moved == 0; moved, _ = request.Progress() {
				runtime.Gosched()
			}
			err := request.Cancel()
			if err != nil && !errors.Is(err, context.Canceled) {
				t.Fatal(err)
			}
			return err
		}
		if err := midway(p.ab.StartWrite(must(weft.NewPoolBatch(r.Key(), pool, blocks)))); !errors.Is(err, weft.ErrInDoubt) {
			untouched("a cancel that left no doubt", r.Bytes())
		}
		grant := must(r.Grant(0, count*size, readWrite))
		_ = midway(p.ab.StartWrite(must(weft.NewPoolBatch(grant.Key(), pool, blocks))))
		grant.Revoke()
		other := region(count*size, readWrite)
		copy(other.Bytes(), pool)
		if err := midway(p.ab.StartRead(must(weft.NewPoolBatch(other.Key(), pool, blocks)))); errors.Is(err, weft.ErrInDoubt) {
			t.Fatal(err)
		}
		untouched("a read was cancelled", pool)
		untouched("Revoke", r.Bytes())
	})
}

func TestAMappedRegionClosesUnderItsCopiers(t *testing.T) {
	for _, closer := range []string{"region", "peer", "endpoint"} {
		p := newPair(t, weft.Config{})
		r := must(p.b.Alloc(8<<20, readWrite))
		var all, started sync.WaitGroup
		for i := range 4 {
			started.Add(1)
			all.Go(func() {
				buf := make([]byte, 8<<20)
				read := func() error { return p.ab.Read(p.ctx, r.Key(), 0, buf) }
				if i%2 == 0 {
					read = func() error { return p.ab.StartReadAt(r.Key(), 0, buf).Wait(p.ctx) }
				}
				err := read()
				for started.Done(); err == nil; {
					err = read()
				}
				if want := map[bool]error{true: weft.ErrAccess, false: weft.ErrClosed}[closer == "region"]; !errors.Is(err, want) {
					t.Errorf("closing the %s gave %v", closer, err)
				}
			})
		}
		started.Wait()
		check(t, map[string]func() error{"region": r.Close, "peer": p.ab.Close, "endpoint": p.a.Close}[closer]())
		all.Wait()
		check(t, r.Close())
	}
}

func newFile(t *testing.T, content []byte) *os.File {
	name := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(name, content, 0o600))
	f := must(os.OpenFile(name, os.O_RDWR, 0))
	t.Cleanup(func() { f.Close() })
	return f
}

func inFile(key weft.Key, f *os.File, blocks []weft.PoolExtent) (extents []weft.Extent) {
	for _, b := range blocks {
		extents = append(extents, weft.Extent{Key: key, Offset: b.Remote, File: weft.FileRange{File: f, Offset: b.Local, Len: b.Len}})
	}
	return extents
}

func TestFilesAreSourcesAndSinksOnBothSides(t *testing.T) {
	onEachMemory(t, func(t *testing.T, p pair, region makeRegion) {
		for _, shape := range []struct{ count, size int }{{600, 300}, {4, 700_000}} {
			pool, blocks := noise(shape.count*shape.size), scatter(shape.count, shape.size, 5)
			want, source, target := applied(pool, blocks), newFile(t, pool), newFile(t, make([]byte, 5+len(pool)))
			memory, file := region(len(pool), readWrite), must(p.b.ExposeFile(weft.FileRange{File: target, Offset: 5, Len: int64(len(pool))}, readWrite))
			for _, r := range []*weft.Region{memory, file} {
				sink := newFile(t, make([]byte, len(pool)))
				check(t, p.ab.Read(p.ctx, r.Key(), 0, nil))
				check(t, p.ab.WriteMany(p.ctx, inFile(r.Key(), source, blocks)))
				check(t, p.ab.ReadMany(p.ctx, inFile(r.Key(), sink, blocks)))
				whole := make([]byte, len(pool))
				check(t, p.ab.Read(p.ctx, r.Key(), 0, whole))
				if !bytes.Equal(whole, want) || !bytes.Equal(applied(must(os.ReadFile(sink.Name())), blocks), want) {
					t.Fatalf("%+v: the bytes are wrong", shape)
				}
			}
			if !bytes.Equal(must(os.ReadFile(target.Name()))[5:], want) {
				t.Fatalf("%+v: the exposed file is wrong", shape)
			}
		}
	})
}

func TestAShortFileOrAFullDiskFailsOnlyThatRequest(t *testing.T) {
	onEachMemory(t, func(t *testing.T, p pair, region makeRegion) {
		const size = 1 << 20
		short, r := newFile(t, noise(size-1)), region(size, readWrite)
		halves := []weft.PoolExtent{{Len: size / 2}, {Local: size / 2, Remote: size / 2, Len: size / 2}}
		in := func(r *weft.Region) *weft.Batch { return must(weft.NewPoolBatch(r.Key(), make([]byte, size), halves)) }
		check(t, p.ab.Read(p.ctx, r.Key(), 0, nil))
		err := p.ab.WriteMany(p.ctx, inFile(r.Key(), short, halves))
		if bad, ok := errors.AsType[*weft.ExtentError](err); !ok || bad.Index != 1 || !errors.Is(err, io.ErrUnexpectedEOF) || !strings.Contains(err.Error(), short.Name()) {
			t.Fatal(err)
		}
		exposed := must(p.b.ExposeFile(weft.FileRange{File: short, Len: size}, readWrite))
		badExtent(t, p.ab.StartRead(in(exposed)).Wait(p.ctx), 1, weft.ErrAccess, io.ErrUnexpectedEOF)
		if _, err := p.ab.FetchAdd(p.ctx, exposed.Key(), 0, 1); !errors.Is(err, weft.ErrAccess) {
			t.Fatal(err)
		}
		if runtime.GOOS == "linux" {
			full := must(os.OpenFile("/dev/full", os.O_WRONLY, 0))
			defer full.Close()
			badExtent(t, p.ab.ReadMany(p.ctx, inFile(r.Key(), full, halves[:1])), 0, syscall.ENOSPC)
			exposed := must(p.b.ExposeFile(weft.FileRange{File: full, Len: size}, weft.RemoteWrite))
			badExtent(t, p.ab.StartWrite(in(exposed)).Wait(p.ctx), 0, weft.ErrAccess, syscall.ENOSPC)
		}
		check(t, p.ab.StartRead(in(r)).Wait(p.ctx))
	})
}

func TestScatteredBatchesAndGrantsUseFurtherStreams(t *testing.T) {
	withProcessors(t, 4)
	var r relay
	p := relayedPair(t, weft.Config{}, &r)
	const count, size = 2000, 4096
	pool, extents := noise(count*size), scatter(count, size, 7)
	region, want := must(p.b.Expose(make([]byte, len(pool)+1), readWrite)), applied(pool, extents)
	grant := must(region.GrantRanges([]weft.Range{{Len: 1 << 20}, {Offset: 1<<20 + 1, Len: count*size - 1<<20}}, readWrite))
	batch, got := must(weft.NewPoolBatch(grant.Key(), pool, extents)), make([]byte, len(pool))
	for _, start := range []func(*weft.Batch, ...weft.Notice) *weft.Request{p.ab.StartWrite, p.ab.StartRead} {
		before := r.streams.Load()
		eventually(t, "streams carry a batch", func() bool {
			check(t, start(batch).Wait(p.ctx))
			return r.streams.Load()-before > 2*batch.Len()
		})
		check(t, p.ab.Read(p.ctx, grant.Key(), 1, got[1:]))
		if !bytes.Equal(got[1:], want[1:]) || !bytes.Equal(applied(pool, extents), want) || region.Bytes()[1<<20] != 0 {
			t.Fatal("the bytes are wrong")
		}
		clear(pool)
	}
}
