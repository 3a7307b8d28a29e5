package mem

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestAChainIsItsPartsEndToEnd(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		backing, parts := make([]byte, 64), []Buffer(nil)
		for rest := backing; len(rest) > 0; {
			n := min(random.IntN(12), len(rest)) // some are empty
			part := Buffer{Bytes: rest[:n]}
			if random.IntN(2) == 0 {
				part = Buffer{Indirect: NewChain([]Buffer{part})}
			}
			parts, rest = append(parts, part), rest[n:]
		}
		whole, want := Buffer{Indirect: NewChain(parts)}, make([]byte, len(backing))
		for range 8 {
			off := random.Int64N(whole.Len())
			data := make([]byte, random.Int64N(whole.Len()-off+1))
			for i := range data {
				data[i] = byte(random.Uint32())
			}
			copy(want[off:], data)
			if err := whole.Store(data, off); err != nil || !bytes.Equal(backing, want) {
				t.Fatalf("storing %d bytes at %d: %v, %v, want %v", len(data), off, err, backing, want)
			}
			part, _ := whole.Part(off, int64(len(data)))
			got := make([]byte, part.Len())
			if err := part.Load(got, 0); err != nil || !bytes.Equal(got, data) {
				t.Fatalf("the part at %d: %v, %v, want %v", off, err, got, data)
			}
		}
	}
}
