package ofi_test

import (
	"context"
	"errors"
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"github.com/weft/weft/ofi"
)

func TestHooksSeeADomainsOperationsAndLeaks(t *testing.T) {
	t.Setenv("FI_HOOK", "trace") // which the code overrides
	var log strings.Builder
	hints := &ofi.Info{Caps: ofi.CapTagged | ofi.CapRMA, Hooks: "perf,debug", Logger: slog.New(slog.NewTextHandler(&log, nil))}
	info := must(ofi.GetInfo("127.0.0.1", "", ofi.FlagSource, hints))[0]
	fabric := must(ofi.OpenFabric(info))
	domain := must(fabric.OpenDomain(info))
	av, cq := must(domain.OpenAV(ofi.AVAttr{})), must(domain.OpenCQ(ofi.CQAttr{}))
	region := must(domain.Alloc(8, ofi.FlagRemoteRead, 1))
	var ends [2]*ofi.Endpoint
	for i := range ends {
		ends[i] = must(domain.OpenEndpoint(info))
		check(errors.Join(ends[i].BindAV(av), ends[i].BindCQ(cq, ofi.FlagTransmit|ofi.FlagRecv), ends[i].Enable()))
	}
	peer, buf := must(av.Insert(ends[1].Name())), make([]byte, 8)
	await := func() { must(cq.SRead(context.Background(), make([]ofi.CQEntry, 1))) }
	for range 3 { // the later ones would take the paths that skip the engine's operations
		check(errors.Join(ends[1].TRecv(buf, ofi.AddrUnspec, 7, 0, 0), ends[0].TInject([]byte("hello"), peer, 7)))
		await()
		check(ends[0].Read(buf, peer, 0, 1, 0))
		await()
	}
	check(errors.Join(ends[0].Close(), ends[1].Close(), region.Close(), av.Close()))
	if err := domain.Close(); !errors.Is(err, ofi.EBUSY) {
		t.Fatalf("closing with a queue open: %v", err)
	}
	check(errors.Join(cq.Close(), domain.Close(), fabric.Close()))

	for pattern, want := range map[string]int{
		"op=tsend count=3 failed=0 bytes=15": 1, "op=trecv count=3 failed=0 bytes=15": 1, "op=read count=3 failed=0 bytes=24": 1,
		"hook=debug": 1, `completion queue.*hook_test\.go`: 1, "hook=trace": 0,
	} {
		if got := len(regexp.MustCompile(pattern).FindAllString(log.String(), -1)); got != want {
			t.Errorf("%d records match %q, want %d:\n%s", got, pattern, want, &log)
		}
	}
}
