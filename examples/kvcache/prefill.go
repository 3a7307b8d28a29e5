package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/weft/weft"
)

// prefill computes the caches of some requests, and hands each over.
func prefill(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("prefill", flag.ExitOnError)
	address := flags.String("decoder", defaultAddress, "the decoder's `address`")
	requests := flags.Int("requests", 1, "how many requests to make")
	blocks := flags.Int("blocks", 128, "the length of each")
	_ = flags.Parse(args) // it exits on an error
	if *blocks < 1 || *blocks > pages {
		return fmt.Errorf("-blocks must be from 1 to %d", pages)
	}
	e, err := weft.Open(weft.Config{NoListen: true})
	if err != nil {
		return err
	}
	defer e.Close()
	decoder, err := e.Connect(ctx, *address)
	if err != nil {
		return err
	}
	cache := make([]byte, poolSize)
	for range *requests {
		start := time.Now()
		switch err := stream(ctx, decoder, cache, freePages()[:*blocks]); {
		case errors.Is(err, weft.ErrAccess):
			fmt.Println("the decoder aborted a request")
		case err != nil:
			return err
		default:
			fmt.Printf("sent %d pages by %s in %v\n", layers**blocks, decoder.Path(), time.Since(start).Round(time.Microsecond))
		}
	}
	return nil
}

// stream computes one request in the pages of table. Each layer moves while the next is computed.
func stream(ctx context.Context, decoder *weft.Peer, cache []byte, table []int) error {
	if err := decoder.Send(ctx, tagReserve, weft.BytesOf([]uint64{uint64(len(table))})); err != nil {
		return err
	}
	granted := make([]uint64, 2)
	if _, err := decoder.Recv(ctx, tagGrant, weft.BytesOf(granted)); err != nil {
		return err
	}
	request, key := granted[0], weft.Key(granted[1])

	var writes []*weft.Request
	for layer := range layers {
		if layer > 0 && writes[layer-1].Err() != nil { // there is no use in computing the rest
			break
		}
		extents := make([]weft.PoolExtent, len(table))
		for block, page := range table {
			compute(cache[offsetOf(layer, page):][:pageSize])
			extents[block] = weft.PoolExtent{Local: offsetOf(layer, page), Remote: int64(layer*len(table)+block) * pageSize, Len: pageSize}
		}
		batch, err := weft.NewPoolBatch(key, cache, extents)
		if err != nil {
			return errors.Join(err, weft.WaitAll(ctx, writes...))
		}
		notice := weft.Notice{Tag: layerTag(request, layer), Data: weft.BytesOf([]uint32{checksum(cache, layer, table)})}
		writes = append(writes, decoder.StartWrite(batch, notice))
	}
	return weft.WaitAll(ctx, writes...) // only then are these pages ours again
}

// compute stands for the model: it fills a page with noise.
func compute(page []byte) {
	_, _ = rand.NewChaCha8([32]byte{byte(rand.Uint32()), byte(rand.Uint32()), byte(rand.Uint32())}).Read(page) // it never fails
}
