package ofi_test

import (
	"context"
	"errors"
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

// When nothing matches, the error says which hint each provider fails.
func ExampleGetInfo() {
	hints := &ofi.Info{Caps: ofi.CapTagged | ofi.CapRMA, EP: ofi.EPAttr{Type: ofi.EPRDM}}
	hints.Fabric.ProvName = "tcp"
	info := must(ofi.GetInfo("127.0.0.1", "", ofi.FlagSource, hints))[0]
	fmt.Println(info.Fabric.ProvName, info.EP.Type, info.SrcAddr)

	hints.Tx.InjectSize = 1 << 30
	_, err := ofi.GetInfo("127.0.0.1", "", ofi.FlagSource, hints)
	fmt.Println(errors.Is(err, ofi.ENODATA))
	// Output:
	// tcp FI_EP_RDM 127.0.0.1:0
	// true
}

// A failure keeps its place in the queue, and is taken with ReadErr.
func ExampleCQ_ReadErr() {
	hints := &ofi.Info{Caps: ofi.CapMsg, EP: ofi.EPAttr{Type: ofi.EPRDM}}
	info := must(ofi.GetInfo("127.0.0.1", "", ofi.FlagSource, hints))[0]
	fabric := must(ofi.OpenFabric(info))
	defer fabric.Close()
	domain := must(fabric.OpenDomain(info))
	defer domain.Close()
	av := must(domain.OpenAV(ofi.AVAttr{}))
	defer av.Close()
	cq := must(domain.OpenCQ(ofi.CQAttr{}))
	defer cq.Close()
	ep := must(domain.OpenEndpoint(info))
	defer ep.Close()
	check(ep.BindAV(av))
	check(ep.BindCQ(cq, ofi.FlagTransmit|ofi.FlagRecv))
	check(ep.Enable())

	check(ep.Recv(make([]byte, 3), ofi.AddrUnspec, 7))
	check(ep.Inject([]byte("hello"), must(av.Insert(ep.Name()))))
	if _, err := cq.SRead(context.Background(), make([]ofi.CQEntry, 8)); errors.Is(err, ofi.EAVAIL) {
		failed := must(cq.ReadErr())
		fmt.Println(failed.Context, failed.Overflow, errors.Is(failed.Err, ofi.ETRUNC))
	}
	// Output: 7 2 true
}
