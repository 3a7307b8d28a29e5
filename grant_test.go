package weft_test

import (
	"bytes"
	"errors"
	"runtime"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/testing/testenv"
)

func TestAGrantOpensItsRangesAndNothingElse(t *testing.T) {
	onEachMemory(t, func(t *testing.T, p pair, region makeRegion) {
		const pages, page = 64, 4096
		r, data := region(2*pages*page, readWrite), noise(pages*page)
		var ranges []weft.Range
		want := make([]byte, len(r.Bytes()))
		for i := range int64(pages) {
			ranges = append(ranges, weft.Range{Offset: i * 37 % pages * 2 * page, Len: page})
			copy(want[ranges[i].Offset:], data[i*page:][:page])
		}
		paged, second := must(r.GrantRanges(ranges, readWrite)), must(r.Grant(ranges[1].Offset, page, weft.RemoteRead))
		check(t, p.ab.Write(p.ctx, paged.Key(), 0, data))
		got, blocks := make([]byte, len(data)), scatter(len(data)/1000, 1000, 6)
		check(t, p.ab.StartRead(must(weft.NewPoolBatch(paged.Key(), got, blocks))).Wait(p.ctx))
		for i, b := range blocks {
			if !bytes.Equal(got[b.Local:][:b.Len], data[b.Remote:][:b.Len]) {
				t.Fatalf("block %d is wrong", i)
			}
		}
		refused := func(what string, err error) {
			t.Helper()
			if !errors.Is(err, weft.ErrAccess) {
				t.Errorf("%s: %v", what, err)
			}
		}
		refused("past the end", p.ab.Write(p.ctx, paged.Key(), 1, data))
		refused("without the right", p.ab.Write(p.ctx, second.Key(), 0, data[:1]))
		paged.Revoke()
		paged.Revoke()
		refused("after Revoke", p.ab.Write(p.ctx, paged.Key(), 1, data[:1]))
		if check(t, p.ab.Read(p.ctx, second.Key(), 0, got[:page])); !bytes.Equal(got[:page], data[page:2*page]) || !bytes.Equal(r.Bytes(), want) {
			t.Error("the bytes are wrong")
		}
		check(t, r.Close())
		refused("after Close", p.ab.Read(p.ctx, second.Key(), 0, got[:1]))
		if _, err := r.Grant(0, 1, weft.RemoteRead); !errors.Is(err, weft.ErrClosed) {
			t.Errorf("a grant of a closed region: %v", err)
		}
	})
	r := must(openEndpoint(t, weft.Config{}).Expose(make([]byte, 8), weft.RemoteRead))
	for _, bad := range []struct {
		offset, length int64
		access         weft.Access
	}{{-1, 1, weft.RemoteRead}, {0, -1, weft.RemoteRead}, {1, 8, weft.RemoteRead}, {0, 8, weft.RemoteWrite}, {0, 8, 0}} {
		if _, err := r.Grant(bad.offset, bad.length, bad.access); err == nil {
			t.Errorf("%+v was granted", bad)
		}
	}
}

func TestAMillionGrantsLeaveNothingBehind(t *testing.T) {
	count := 1_000_000
	if testing.Short() || testenv.Racing {
		count = 100_000
	}
	p := newPair(t, weft.Config{})
	r := must(p.b.Expose(make([]byte, 4096), readWrite))
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before, grants := heap(), make([]*weft.Grant, count/10)
	for range 10 {
		for i := range grants {
			grants[i] = must(r.Grant(int64(i%4096), 1, weft.RemoteWrite))
			if i%100 == 0 {
				check(t, p.ab.Write(p.ctx, grants[i].Key(), 0, []byte{1}))
			}
		}
		for _, g := range grants {
			g.Revoke()
		}
	}
	if left := heap() - before; left > 256<<10 {
		t.Fatalf("%d bytes are left", left)
	}
	check(t, r.Close())
}
