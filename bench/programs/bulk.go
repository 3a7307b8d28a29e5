package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/weft/weft"
)

const (
	bulkSize   = 1 << 30
	extents    = 4096
	extentSize = 16 << 10
	regionSize = extents * extentSize
	tagBulk    = 1
	tagPing    = 2
)

// serveMemory has a region of each kind, takes bulk messages, and echoes pings.
func serveMemory() string {
	ctx, ep := context.Background(), must(weft.Open(weft.Config{}))
	mapped := must(ep.Alloc(regionSize, weft.RemoteRead))
	exposed := must(ep.Expose(bytes.Repeat([]byte{1}, regionSize), weft.RemoteRead))
	copy(mapped.Bytes(), exposed.Bytes())
	go func() {
		for buf := make([]byte, bulkSize); ; {
			must(ep.Recv(ctx, weft.Match{Tag: tagBulk}, buf))
		}
	}()
	go func() {
		for buf := make([]byte, 8); ; {
			check(must(ep.Recv(ctx, weft.Match{Tag: tagPing}, buf)).From.Send(ctx, tagPing, buf))
		}
	}()
	return fmt.Sprint(mapped.Key(), exposed.Key(), " ", ep.Addr())
}

// withMemory runs f on a connection to serveMemory.
func withMemory(provider string, f func(peer *weft.Peer, mapped, exposed weft.Key)) {
	s := start("memory")
	defer s.stop()
	var mapped, exposed weft.Key
	var address string
	must(fmt.Sscan(s.address, &mapped, &exposed, &address))
	ep := must(weft.Open(weft.Config{Provider: provider}))
	f(must(ep.Connect(context.Background(), address)), mapped, exposed)
	check(ep.Close())
}

func besideBulk() {
	withMemory("shm", func(peer *weft.Peer, _, _ weft.Key) {
		ctx, bulk, ping := context.Background(), bytes.Repeat([]byte{1}, bulkSize), make([]byte, 8)
		check(peer.Send(ctx, tagBulk, bulk)) // the receiver's pages come into being
		var done atomic.Bool
		var bandwidth float64
		go func() {
			bandwidth = throughput(bulkSize, func() { check(peer.Send(ctx, tagBulk, bulk)) })
			done.Store(true)
		}()
		var trips []float64
		for !done.Load() {
			began := time.Now()
			check(peer.Send(ctx, tagPing, ping))
			must(peer.Recv(ctx, tagPing, ping))
			trips = append(trips, time.Since(began).Seconds()*1e6)
		}
		fmt.Printf("Round trips of 8 bytes beside messages of 1 GiB on shm\n  median %.0f us, 99th percentile %.0f us, of %d; the large ones move at %.0f MB/s\n",
			percentile(trips, 50), percentile(trips, 99), len(trips), bandwidth)
	})
}

// throughput repeats f, which moves size bytes, and returns MB/s.
func throughput(size int, f func()) float64 {
	began, n := time.Now(), 0
	for ; time.Since(began) < *span; n++ {
		f()
	}
	return float64(n*size) / time.Since(began).Seconds() / 1e6
}

func readMany() {
	ctx, buf := context.Background(), bytes.Repeat([]byte{2}, regionSize)
	measure := func(title string, peer *weft.Peer, key weft.Key) {
		inOrder, shuffled := make([]weft.Extent, extents), make([]weft.Extent, extents)
		for i, at := range rand.Perm(extents) {
			inOrder[i] = weft.Extent{Key: key, Offset: int64(i) * extentSize, Buf: buf[i*extentSize:][:extentSize]}
			shuffled[i] = weft.Extent{Key: key, Offset: int64(at) * extentSize, Buf: inOrder[i].Buf}
		}
		read := func(name string, f func() error) contender {
			check(f())
			return contender{name, func() float64 { return throughput(regionSize, func() { check(f()) }) }}
		}
		whole := read("Read", func() error { return peer.Read(ctx, key, 0, buf) })
		compare("4,096 extents of 16 KiB in order, or one read of 64 MiB: "+title, "MB/s",
			read("ReadMany", func() error { return peer.ReadMany(ctx, inOrder) }), whole)
		compare("The same, with the extents in random order", "MB/s",
			read("ReadMany", func() error { return peer.ReadMany(ctx, shuffled) }), whole)
	}
	withMemory("shm", func(peer *weft.Peer, mapped, exposed weft.Key) {
		measure("shm, Alloc", peer, mapped)
		measure("shm, Expose", peer, exposed)
	})
	withMemory("tcp", func(peer *weft.Peer, _, exposed weft.Key) { measure("tcp", peer, exposed) })
}
