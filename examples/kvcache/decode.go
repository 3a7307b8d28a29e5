package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"github.com/weft/weft"
)

type decoder struct {
	endpoint *weft.Endpoint
	cache    *weft.Region // its own key is given to nobody
	free     []int
}

// decode takes in the caches of some requests, one after another.
func decode(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("decode", flag.ExitOnError)
	address := flags.String("listen", defaultAddress, "the `address` to listen on")
	requests := flags.Uint64("requests", 1, "how many requests to take")
	abortAfter := flags.Int("abort-after", layers, "give up the first request after so many `layers`")
	_ = flags.Parse(args) // it exits on an error

	e, err := weft.Open(weft.Config{Address: *address})
	if err != nil {
		return err
	}
	defer e.Close()
	d := decoder{endpoint: e, free: freePages()}
	d.cache, err = e.Expose(make([]byte, poolSize), weft.RemoteWrite)
	if err != nil {
		return err
	}
	log.Print("listening on ", e.Addr())
	wanted := min(max(*abortAfter, 0), layers)
	for request := range *requests {
		if err := d.take(ctx, request, wanted); err != nil {
			return err
		}
		wanted = layers
	}
	return nil
}

// take receives the first layers of a request, and aborts it unless those are all.
func (d *decoder) take(ctx context.Context, request uint64, wanted int) error {
	blocks := []uint64{0}
	asked, err := d.endpoint.Recv(ctx, weft.Match{Tag: tagReserve}, weft.BytesOf(blocks))
	if err != nil {
		return err
	}
	if blocks[0] > pages {
		return fmt.Errorf("%d blocks are wanted, and the cache holds %d", blocks[0], pages)
	}
	worker, table := asked.From, d.free[:blocks[0]] // the pages that the last request had

	// The worker sees the request's pages as one run: layer after layer, block after block.
	var ranges []weft.Range
	for layer := range layers {
		for _, page := range table {
			ranges = append(ranges, weft.Range{Offset: offsetOf(layer, page), Len: pageSize})
		}
	}
	grant, err := d.cache.GrantRanges(ranges, weft.RemoteWrite)
	if err != nil {
		return err
	}
	defer grant.Revoke() // from then on no byte lands, whatever the worker is doing
	if err := worker.Send(ctx, tagGrant, weft.BytesOf([]uint64{request, uint64(grant.Key())})); err != nil {
		return err
	}

	for layer := range wanted {
		sum := []uint32{0}
		// This fails if the worker dies, so the pages are not set aside for ever.
		if _, err := worker.Recv(ctx, layerTag(request, layer), weft.BytesOf(sum)); err != nil {
			return err
		}
		if found := checksum(d.cache.Bytes(), layer, table); found != sum[0] {
			return fmt.Errorf("layer %d has the checksum %08x, and should have %08x", layer, found, sum[0])
		}
	}
	if wanted == layers {
		fmt.Printf("request %d: received %d pages\n", request, len(ranges))
		return nil
	}
	for layer := wanted; layer < layers; layer++ {
		worker.Drop(layerTag(request, layer)) // its notice may be on its way
	}
	fmt.Printf("request %d: aborted after %d layers\n", request, wanted)
	return nil
}
