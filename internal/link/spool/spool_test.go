package spool

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestBufferKeepsWhatIsNotReleased(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	stream := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(stream)
	var b Buffer
	for base, end := 0, 0; end < len(stream)-4*pageSize; {
		// Two pieces, the later one first.
		mid := end + rng.IntN(2*pageSize)
		next := mid + rng.IntN(2*pageSize)
		b.Store(stream[mid:next], uint64(mid))
		b.Store(stream[end:mid], uint64(end))
		end = next
		got := make([]byte, end-base)
		if b.Load(got, uint64(base)); !bytes.Equal(got, stream[base:end]) {
			t.Fatalf("bytes %d to %d changed", base, end)
		}
		base = min(end, base+rng.IntN(5*pageSize))
		b.Release(uint64(base))
		if most := (end - base + 2*pageSize - 2) / pageSize; len(b.pages) > most || base == end && len(b.pages) > 0 {
			t.Fatalf("%d pages hold %d bytes", len(b.pages), end-base)
		}
	}
}

func TestRangesAgreeWithASetOfBits(t *testing.T) {
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 2))
		var set Ranges
		var bits [130]bool
		for range 40 {
			at := rng.Uint64N(100)
			r := Range{at, at + rng.Uint64N(9)}
			if rng.IntN(10) > 0 {
				set.Add(r)
				for i := r.Start; i < r.End; i++ {
					bits[i] = true
				}
			} else {
				want := at
				for bits[want] {
					want++
				}
				clear(bits[:want])
				if got := set.Advance(at); got != want {
					t.Fatalf("seed %d: Advance(%d) = %d, want %d", seed, at, got, want)
				}
			}
			for i := range uint64(110) {
				want := 1
				for want < 10 && bits[int(i)+want] == bits[i] {
					want++
				}
				if n, in := set.Run(Range{i, i + 10}); n != want || in != bits[i] {
					t.Fatalf("seed %d: %v.Run(%d) = %d, %v", seed, set, i, n, in)
				}
			}
		}
	}
}
