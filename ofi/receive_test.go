package ofi

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"
	"time"
)

// Plain receives start with no Op. Here each gets one, or does not, for another reason.
func TestPlainReceivesKeepTheirOrderWhateverBefallsThem(t *testing.T) {
	for _, provider := range []string{"shm", "tcp"} {
		t.Run(provider, func(t *testing.T) {
			b := newBench(t, provider, CapTagged|CapDirectedRecv, ThreadSafe)
			random, source := rand.New(rand.NewPCG(1, 2)), make([]byte, 200<<10)
			_, _ = rand.NewChaCha8([32]byte{}).Read(source)
			from, to := b.endpoint(), b.endpoint()
			for range 100 {
				b.mixedReceives(random, source, from, to)
			}
		})
	}
}

func (b *bench) mixedReceives(random *rand.Rand, source []byte, from, to *Endpoint) {
	const send, tags = 1 << 32, 2
	type receive struct{ buf, sent []byte }
	src, dest := b.insert(from), b.insert(to)
	receives := make([]receive, []int{1, 1, 3, 70, 300}[random.IntN(5)])
	var byTag [tags][]*receive
	left := len(receives)
	for i := range receives {
		r, tag := &receives[i], random.IntN(tags)
		n := []int{0, 8, 8, 8, 41, 296, 297, 60 << 10, 100 << 10}[random.IntN(9)]
		r.sent = source[random.IntN(len(source)-n):][:n]
		if random.IntN(16) == 0 {
			n /= 2
		}
		r.buf = make([]byte, n)
		b.ok(to.TRecv(r.buf, []Addr{src, AddrUnspec}[random.IntN(2)], uint64(tag), 0, uint64(i)))
		if random.IntN(100) == 0 {
			r.sent = nil
			b.ok(to.Cancel(uint64(i)))
		} else {
			byTag[tag] = append(byTag[tag], r)
		}
	}
	for tag, waiting := range byTag {
		for _, r := range waiting {
			b.ok(from.TSend(r.sent, dest, uint64(tag), send))
			left++
		}
	}
	for deadline := time.Now().Add(time.Minute); left > 0; {
		var got CQErrEntry
		n, err := b.cq.Read(b.entries[:1])
		switch {
		case time.Now().After(deadline):
			b.Fatalf("%d operations never ended", left)
		case errors.Is(err, EAVAIL):
			got, err = b.cq.ReadErr()
			b.ok(err)
		case n == 0:
			continue
		default:
			got.CQEntry = b.entries[0]
		}
		if left--; got.Context == send {
			b.ok(got.Err)
			continue
		}
		r := receives[got.Context]
		if r.sent == nil && errors.Is(got.Err, ECANCELED) {
			continue
		}
		if errors.Is(got.Err, ETRUNC) != (len(r.buf) < len(r.sent)) || got.Len != len(r.buf) || !bytes.HasPrefix(r.sent, r.buf) {
			b.Fatalf("receive %d, of %d bytes with room for %d, got the wrong %d: %v", got.Context, len(r.sent), len(r.buf), got.Len, got.Err)
		}
	}
}
