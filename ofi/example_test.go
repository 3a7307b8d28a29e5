package ofi_test

import (
	"context"
	"fmt"
	"log"

	"github.com/weft/weft/ofi"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// Two endpoints exchange a tagged message, and one adds to the other's memory.
// They would usually be in two processes.
func Example() {
	hints := &ofi.Info{Caps: ofi.CapTagged | ofi.CapAtomic, EP: ofi.EPAttr{Type: ofi.EPRDM}}
	info := must(ofi.GetInfo("127.0.0.1", "", ofi.FlagSource, hints))[0]
	fabric := must(ofi.OpenFabric(info))
	defer fabric.Close()
	domain := must(fabric.OpenDomain(info))
	defer domain.Close()
	av := must(domain.OpenAV(ofi.AVAttr{}))
	defer av.Close()
	cq := must(domain.OpenCQ(ofi.CQAttr{}))
	defer cq.Close()

	open := func() *ofi.Endpoint {
		ep := must(domain.OpenEndpoint(info))
		check(ep.BindAV(av))
		check(ep.BindCQ(cq, ofi.FlagTransmit|ofi.FlagRecv))
		check(ep.Enable())
		return ep
	}
	client, server := open(), open()
	defer client.Close()
	defer server.Close()
	next := func() ofi.CQEntry {
		var entries [1]ofi.CQEntry
		must(cq.SRead(context.Background(), entries[:]))
		return entries[0]
	}

	dest := must(av.Insert(server.Name()))
	buf := make([]byte, 64)
	check(server.TRecv(buf, ofi.AddrUnspec, 7, 0, 1))
	check(client.TInject([]byte("hello"), dest, 7))
	got := next()
	fmt.Printf("%s, tag %d\n", buf[:got.Len], got.Tag)

	total := []uint64{40}
	region := must(domain.Register(ofi.BytesOf(total), ofi.FlagRemoteRead|ofi.FlagRemoteWrite, 99))
	defer region.Close()
	old := make([]uint64, 1)
	check(ofi.FetchAtomic(client, ofi.AtomicSum, []uint64{2}, old, dest, 0, region.Key(), 2))
	next()
	fmt.Println(old[0], "became", total[0])
	// Output:
	// hello, tag 7
	// 40 became 42
}
