package weft_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"github.com/weft/weft"
)

// The examples put both ends in one process. In two, the code is the same.

// connected returns two endpoints, and each one's Peer for the other.
func connected() (client, server *weft.Endpoint, toServer, toClient *weft.Peer) {
	client, server = must(weft.Open(weft.Config{})), must(weft.Open(weft.Config{}))
	toServer = must(client.Connect(context.Background(), server.Addr()))
	toClient = must(server.Connect(context.Background(), client.Addr()))
	return client, server, toServer, toClient
}

// A server answers whoever asks.
func Example() {
	ctx := context.Background()
	server, err := weft.Open(weft.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	go func() {
		buf := make([]byte, 64)
		for {
			got, err := server.Recv(ctx, weft.Match{Tag: 1}, buf)
			if err != nil {
				return
			}
			if err := got.From.Send(ctx, 2, append([]byte("hello, "), buf[:got.Len]...)); err != nil {
				log.Print(err)
			}
		}
	}()

	client, err := weft.Open(weft.Config{NoListen: true})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	peer, err := client.Connect(ctx, server.Addr())
	if err != nil {
		log.Fatal(err)
	}
	if err := peer.Send(ctx, 1, []byte("weft")); err != nil {
		log.Fatal(err)
	}
	reply := make([]byte, 64)
	n, err := peer.Recv(ctx, 2, reply)
	fmt.Println(string(reply[:n]), err)
	// Output: hello, weft <nil>
}

// An endpoint with a secret admits only those who know it.
func ExampleOpen_secret() {
	server := must(weft.Open(weft.Config{Secret: []byte("use 16 or more random bytes")}))
	defer server.Close()
	client := must(weft.Open(weft.Config{Secret: []byte("a guess at the server's secret")}))
	defer client.Close()

	_, err := client.Connect(context.Background(), server.Addr())
	fmt.Println(errors.Is(err, weft.ErrAuth))
	// Output: true
}

// The high bits of a tag can choose a service, and the low bits number its requests.
func ExampleEndpoint_Recv() {
	ctx := context.Background()
	client, server, toServer, _ := connected()
	defer client.Close()
	defer server.Close()
	const service, request = 5 << 32, 1<<32 - 1

	if err := toServer.Send(ctx, service|42, []byte("a long question")); err != nil {
		log.Fatal(err)
	}
	buf := make([]byte, 6)
	got, err := server.Recv(ctx, weft.Match{Tag: service, Ignore: request}, buf)
	fmt.Printf("request %d: %q of %d bytes; truncated: %v\n", got.Tag&request, buf, got.Len, errors.Is(err, weft.ErrTruncated))
	// Output: request 42: "a long" of 15 bytes; truncated: true
}

// Probe gives a message's length before a buffer is chosen.
func ExampleEndpoint_Probe() {
	ctx := context.Background()
	client, server, toServer, _ := connected()
	defer client.Close()
	defer server.Close()
	if err := toServer.Send(ctx, 1, []byte("of any length")); err != nil {
		log.Fatal(err)
	}

	message := must(server.Probe(ctx, weft.Match{Tag: 1}))
	defer message.Discard() // unless it is received
	buf := make([]byte, min(message.Len, 1<<20))
	n, err := message.Recv(ctx, buf)
	fmt.Println(string(buf[:n]), err)
	// Output: of any length <nil>
}

// Two peers swap a mebibyte. If each called Send first, both would wait for ever.
func ExampleEndpoint_Exchange() {
	a, b, toB, toA := connected()
	defer a.Close()
	defer b.Close()
	swap := func(e *weft.Endpoint, other *weft.Peer) (int, error) {
		in := []weft.Incoming{{Match: weft.Match{Tag: 1, From: other}, Buf: make([]byte, 1<<20)}}
		err := e.Exchange(context.Background(), []weft.Outgoing{{To: other, Tag: 1, Data: make([]byte, 1<<20)}}, in)
		return in[0].Status.Len, err
	}

	done := make(chan int)
	go func() { done <- must(swap(b, toA)) }()
	fmt.Println(must(swap(a, toB)), <-done)
	// Output: 1048576 1048576
}

// A peer reads and writes a slice, with no call on its owner's side.
func ExampleEndpoint_Expose() {
	ctx := context.Background()
	client, server, toServer, _ := connected()
	defer client.Close()
	defer server.Close()
	region := must(server.Expose([]byte("hello, world"), weft.RemoteRead|weft.RemoteWrite))
	key := region.Key() // which the server would send in a message

	if err := toServer.Write(ctx, key, 7, []byte("weft!")); err != nil {
		log.Fatal(err)
	}
	buf := make([]byte, 12)
	err := toServer.Read(ctx, key, 0, buf)
	fmt.Println(string(buf), err)

	region.Close()
	fmt.Println(errors.Is(toServer.Read(ctx, key, 0, buf), weft.ErrAccess))
	// Output:
	// hello, weft! <nil>
	// true
}

// A counter hands out tickets. On one host, each is a single CPU atomic.
func ExamplePeer_FetchAdd() {
	client, server, toServer, _ := connected()
	defer client.Close()
	defer server.Close()
	counter := must(server.Alloc(8, weft.RemoteRead|weft.RemoteWrite))
	defer counter.Close()

	for range 3 {
		fmt.Println(must(toServer.FetchAdd(context.Background(), counter.Key(), 0, 1)))
	}
	// Output:
	// 0
	// 1
	// 2
}

// Scattered blocks are read in one call.
func ExamplePeer_ReadMany() {
	client, server, toServer, _ := connected()
	defer client.Close()
	defer server.Close()
	region := must(server.Expose([]byte("ft....we"), weft.RemoteRead))
	defer region.Close()

	buf := make([]byte, 4)
	err := toServer.ReadMany(context.Background(), []weft.Extent{
		{Key: region.Key(), Offset: 6, Buf: buf[:2]},
		{Key: region.Key(), Offset: 0, Buf: buf[2:]},
	})
	fmt.Println(string(buf), err)
	// Output: weft <nil>
}

// The owner grants one transfer, hears of its end by a notice, and revokes the grant.
func ExamplePeer_StartWrite() {
	ctx := context.Background()
	client, server, toServer, toClient := connected()
	defer client.Close()
	defer server.Close()
	region := must(server.Expose([]byte("........"), weft.RemoteWrite))
	defer region.Close()
	grant := must(region.Grant(2, 4, weft.RemoteWrite))

	batch := must(weft.NewPoolBatch(grant.Key(), []byte("ft..we"), []weft.PoolExtent{
		{Local: 4, Remote: 0, Len: 2},
		{Local: 0, Remote: 2, Len: 2},
	}))
	write := toServer.StartWrite(batch, weft.Notice{Tag: 7})

	must(toClient.Recv(ctx, 7, nil))
	grant.Revoke()
	fmt.Println(string(region.Bytes()), write.Wait(ctx))
	// Output: ..weft.. <nil>
}

// A reply that comes after its deadline would be held for ever, so it is dropped.
// Each call has a tag of its own, so a reply that never comes harms no other call.
func ExamplePeer_Drop() {
	client, server, toServer, _ := connected()
	defer client.Close()
	defer server.Close()

	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	var calls atomic.Uint64
	call := weft.Tag(calls.Add(1)) // the server answers under the tag that it was asked with
	if err := toServer.Send(context.Background(), call, []byte("ask")); err != nil {
		log.Fatal(err)
	}
	if _, err := toServer.Recv(ctx, call, nil); errors.Is(err, context.DeadlineExceeded) {
		toServer.Drop(call)
		fmt.Println("gave up")
	}
	// Output: gave up
}

func ExamplePeer_Done() {
	client, server, toServer, _ := connected()
	defer client.Close()

	server.Close() // or it is killed
	<-toServer.Done()
	fmt.Println(errors.Is(toServer.Err(), weft.ErrPeerLost))
	// Output: true
}

// Under `weft run -n 4` each rank prints 10. With no launcher, the job has one rank.
func ExampleJoin() {
	ctx := context.Background()
	g, err := weft.Join(ctx, weft.JoinConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	sum := []int{g.Rank() + 1}
	if err := weft.Allreduce(ctx, g, sum, sum, weft.Sum); err != nil {
		log.Fatal(err)
	}
	fmt.Println(sum[0])
	// Output: 1
}

// Every rank learns the largest value, and which rank has it.
func ExampleOpFunc() {
	ctx := context.Background()
	g := must(weft.Join(ctx, weft.JoinConfig{}))
	defer g.Close()

	type located struct {
		Value float64
		Rank  int
	}
	largest := weft.OpFunc[located](func(a, b located) located {
		if b.Value > a.Value {
			return b
		}
		return a
	})
	best := []located{{2.5, g.Rank()}}
	err := weft.Allreduce(ctx, g, best, best, largest)
	fmt.Println(best[0], err)
	// Output: {2.5 0} <nil>
}
