//go:build amd64 || arm64

package libfabric

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/weft/weft/internal/testing/testenv"
)

// The buffer of a call that has ended is given a mark, which must neither change nor reach the peer.
func TestLongCancelsTouchNoBufferLaterAndHarmNoOtherPeer(t *testing.T) {
	testenv.Long(t)
	withEchoes(t, "tcp", 2, func(t *testing.T, ctx context.Context, remotes []remote) {
		r, other := remotes[0], remotes[1]
		done, ended := make(chan struct{}), make(chan error)
		go func() {
			var err error
			for running := true; running && err == nil; {
				err = other.exercise(ctx, 1<<20)
				select {
				case <-done:
					running = false
				default:
				}
			}
			ended <- err
		}()
		const mark = 0xee
		marks, buf, region := bytes.Repeat([]byte{mark}, largest), make([]byte, largest), make([]byte, largest)
		for i := range 4 {
			clear(buf)
			for before := r.Stats().Ways.OneCopy; r.Stats().Ways.OneCopy == before && !overOldTCP(r); { // until both have an RMA endpoint again
				check(t, r.Write(ctx, r.key, 0, buf))
			}
			access := r.Read
			if i%2 == 0 {
				access = r.Write
			}
			short, cancel := context.WithTimeout(ctx, time.Duration(1+i)*200*time.Microsecond)
			err := access(short, r.key, 0, buf)
			cancel()
			copy(buf, marks)
			if err != nil && !errors.Is(err, context.DeadlineExceeded) {
				t.Error(err)
			}
			check(t, r.Read(ctx, r.key, 0, region))
			if !bytes.Equal(buf, marks) || bytes.Contains(region, marks[:1]) {
				t.Errorf("in round %d, the buffer was written or read after its call had returned", i)
			}
		}
		close(done)
		check(t, <-ended)
	})
}
