// Kvcache moves a language model's KV cache from the worker that computed it to
// the one that will decode from it.
//
//	kvcache decode [-listen ADDRESS]
//	kvcache prefill [-decoder ADDRESS] [-blocks N]
//
// Both keep their caches in pages, and a request's pages lie anywhere. The decoder
// says which of its pages it has set aside. The prefill worker writes every layer
// of every block in one call, and then sends one notice. The decoder's program
// does nothing in between. Beyond loopback, give both the same WEFT_SECRET.
//
// For caches on a GPU, use Endpoint.ExposeDevice and Extent.Device.
package main

import (
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"hash/crc32"
	"log"
	"math/rand/v2"
	"os"
	"time"

	"github.com/weft/weft"
)

// The model's shape, which both workers know.
const (
	layers    = 32
	pages     = 256      // in each layer
	pageSize  = 16 << 10 // one block's keys and values, in one layer
	layerSize = pages * pageSize
)

const (
	tagReserve weft.Tag = iota // to the decoder: a number of blocks
	tagPlaces                  // from it: each layer's key, and then each block's page
	tagWritten                 // to it: the blocks are in place, and this is their checksum
	tagVerdict                 // from it: the checksum that it found
)

const defaultAddress = "127.0.0.1:7472"

func main() {
	log.SetFlags(0)
	commands := map[string]func(context.Context, []string) error{"decode": decode, "prefill": prefill}
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		log.Fatal("usage: kvcache decode|prefill [flags]")
	}
	if err := commands[os.Args[1]](context.Background(), os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

// cache is the memory of each layer.
type cache [layers][]byte

func (c *cache) page(layer int, page uint64) []byte { return c[layer][page*pageSize:][:pageSize] }

// checksum covers a request's blocks, in order.
func (c *cache) checksum(table []uint64) uint64 {
	hash := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	for layer := range layers {
		for _, page := range table {
			hash.Write(c.page(layer, page))
		}
	}
	return uint64(hash.Sum32())
}

// reserve stands for the page allocator of a server that has been busy for a while.
func reserve(blocks int) (table []uint64) {
	for _, page := range rand.Perm(pages)[:blocks] {
		table = append(table, uint64(page))
	}
	return table
}

func send(ctx context.Context, to *weft.Peer, tag weft.Tag, words ...uint64) error {
	return to.Send(ctx, tag, weft.BytesOf(words))
}

// receive returns a message of n words, and its sender.
func receive(ctx context.Context, e *weft.Endpoint, m weft.Match, n int) ([]uint64, *weft.Peer, error) {
	words := make([]uint64, n)
	status, err := e.Recv(ctx, m, weft.BytesOf(words))
	if err == nil && status.Len != 8*n {
		err = fmt.Errorf("%s sent %d bytes in place of %d", status.From.Addr(), status.Len, 8*n)
	}
	return words, status.From, err
}

// decode takes in one request's cache.
func decode(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("decode", flag.ExitOnError)
	address := flags.String("listen", defaultAddress, "the `address` to listen on")
	_ = flags.Parse(args) // it exits on an error

	e, err := weft.Open(weft.Config{Address: *address, Secret: []byte(os.Getenv("WEFT_SECRET"))})
	if err != nil {
		return err
	}
	defer e.Close()
	var kv cache
	var places []uint64
	for layer := range kv {
		// A worker on this host maps such memory, and writes to it with plain stores.
		region, err := e.Alloc(layerSize, weft.RemoteRead|weft.RemoteWrite)
		if err != nil {
			return err
		}
		defer region.Close()
		kv[layer], places = region.Bytes(), append(places, uint64(region.Key()))
	}
	log.Print("listening on ", e.Addr())

	asked, worker, err := receive(ctx, e, weft.Match{Tag: tagReserve}, 1)
	if err != nil {
		return err
	}
	if asked[0] > pages {
		return fmt.Errorf("%d blocks are wanted, and the cache holds %d", asked[0], pages)
	}
	table := reserve(int(asked[0]))
	if err := send(ctx, worker, tagPlaces, append(places, table...)...); err != nil {
		return err
	}
	// This fails if the worker dies, so the pages are not set aside for ever.
	notice, _, err := receive(ctx, e, weft.Match{Tag: tagWritten, From: worker}, 1)
	if err != nil {
		return err
	}
	sum := kv.checksum(table)
	if err := send(ctx, worker, tagVerdict, sum); err != nil {
		return err
	}
	if sum != notice[0] {
		return fmt.Errorf("the checksum is %08x, and should be %08x", sum, notice[0])
	}
	fmt.Printf("received %d pages, checksum %08x\n", layers*len(table), sum)
	return nil
}

// prefill computes one request's cache, and hands it over.
func prefill(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("prefill", flag.ExitOnError)
	address := flags.String("decoder", defaultAddress, "the decoder's `address`")
	blocks := flags.Int("blocks", 128, "the length of the request")
	_ = flags.Parse(args) // it exits on an error
	if *blocks < 1 || *blocks > pages {
		return fmt.Errorf("-blocks must be from 1 to %d", pages)
	}
	table := reserve(*blocks)
	kv := compute(table)

	e, err := weft.Open(weft.Config{NoListen: true, Secret: []byte(os.Getenv("WEFT_SECRET"))})
	if err != nil {
		return err
	}
	defer e.Close()
	decoder, err := e.Connect(ctx, *address)
	if err != nil {
		return err
	}
	if err := send(ctx, decoder, tagReserve, uint64(*blocks)); err != nil {
		return err
	}
	places, _, err := receive(ctx, e, weft.Match{Tag: tagPlaces, From: decoder}, layers+*blocks)
	if err != nil {
		return err
	}
	var extents []weft.Extent
	for layer, key := range places[:layers] {
		for block, page := range places[layers:] {
			extents = append(extents, weft.Extent{Key: weft.Key(key), Offset: int64(page) * pageSize, Buf: kv.page(layer, table[block])})
		}
	}
	sum, start := kv.checksum(table), time.Now()
	// WriteMany returns once all is visible there, so the notice cannot overtake it.
	if err := decoder.WriteMany(ctx, extents); err != nil {
		return err
	}
	took := time.Since(start)
	if err := send(ctx, decoder, tagWritten, sum); err != nil {
		return err
	}
	verdict, _, err := receive(ctx, e, weft.Match{Tag: tagVerdict, From: decoder}, 1)
	if err != nil {
		return err
	}
	fmt.Printf("sent %d pages by %s in %v, checksum %08x\n", len(extents), decoder.Path(), took.Round(time.Microsecond), sum)
	if verdict[0] != sum {
		return fmt.Errorf("the decoder found the checksum %08x", verdict[0])
	}
	return nil
}

// compute stands for the model: it fills the request's pages with noise.
func compute(table []uint64) *cache {
	kv := new(cache)
	for layer := range kv {
		kv[layer] = make([]byte, layerSize)
		for _, page := range table {
			for rest := kv.page(layer, page); len(rest) > 0; rest = rest[8:] {
				binary.LittleEndian.PutUint64(rest, rand.Uint64())
			}
		}
	}
	return kv
}
