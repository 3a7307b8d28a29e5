package weft_test

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/link/stripe"
	"github.com/weft/weft/internal/testing/testcert"
)

func TestStreamsSurviveARegionWhoseFileShrank(t *testing.T) {
	withProcessors(t, 4)
	file := must(os.Create(filepath.Join(t.TempDir(), "region")))
	defer file.Close()
	check(t, file.Truncate(1<<20))
	mapped := must(syscall.Mmap(int(file.Fd()), 0, stripe.Long, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED))
	t.Cleanup(func() { check(t, syscall.Munmap(mapped)) })
	buf := make([]byte, len(mapped))
	for _, cfg := range []weft.Config{{}, {TLS: testcert.Mutual("streams", net.IPv4(127, 0, 0, 1))}} {
		var r relay
		p := relayedPair(t, cfg, &r)
		key := must(p.b.Expose(mapped, weft.RemoteRead|weft.RemoteWrite)).Key()
		for _, err := range []error{p.ab.Read(p.ctx, key, 0, buf), p.ab.Write(p.ctx, key, 0, buf)} {
			if !errors.Is(err, weft.ErrAccess) {
				t.Errorf("an access past the end of the file: %v", err)
			}
		}
		check(t, p.ab.Read(p.ctx, key, 0, buf[:1<<20]))
		if r.streams.Load() < 1<<20 {
			t.Errorf("the streams carried only %d bytes", r.streams.Load())
		}
	}
}
