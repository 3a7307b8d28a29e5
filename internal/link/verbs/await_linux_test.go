//go:build amd64 || arm64

package verbs

import (
	"bytes"
	"math"
	"testing"

	"github.com/weft/weft/internal/link"
)

func TestAReadIsAwaitedAndOneThatIsLateTouchesNothing(t *testing.T) {
	p, region, usual := newPair(t, false), random(4096), awaitPolls
	defer func() { awaitPolls = usual }()
	rkey, opened := p.expose(region, link.Terms{Standing: true})
	got := make([]byte, maxAwaited)
	awaitPolls = 0
	if p.origin.ReadNow(got, rkey, 0) {
		t.Error("a read that was not polled for has ended")
	}
	if dst := zeros(8); !p.move(dst, rkey, 5, false) || !bytes.Equal(dst.Bytes, region.Bytes[5:13]) {
		t.Error("the read after it arrived wrong")
	}
	if !bytes.Equal(got, make([]byte, maxAwaited)) || p.origin.moves != 0 || p.origin.skips == 0 {
		t.Errorf("the late read landed, is one of %d that are left, or is to be tried again at once", p.origin.moves)
	}

	awaitPolls, p.origin.skips = math.MaxInt, 0
	if !p.origin.ReadNow(got, rkey, 7) || !bytes.Equal(got, region.Bytes[7:][:maxAwaited]) {
		t.Error("an awaited read arrived wrong")
	}
	if p.origin.ReadNow(got, rkey, 4000) {
		t.Error("a read went past its window")
	}
	p.close(opened)
	if p.origin.ReadNow(got, rkey, 0) {
		t.Error("the remote key outlived its window")
	}
	p.framesPass()
}
