// Kvcache moves a language model's KV cache from the worker that computes it to
// the one that will decode from it.
//
//	kvcache decode [-listen ADDRESS] [-requests N] [-abort-after LAYERS]
//	kvcache prefill [-decoder ADDRESS] [-requests N] [-blocks N]
//
// Both keep their caches in pages, and a request's pages lie anywhere. The decoder sets
// pages aside, and grants the worker those alone. The worker starts to write each layer
// as soon as it has computed it, and a notice tells the decoder when that layer is whole.
//
// With -abort-after, the decoder gives up the first request in mid-transfer, as when its
// user has gone. It revokes the grant, and at once gives the same pages to the next
// request. Beyond loopback, give both the same WEFT_SECRET.
//
// For caches on a GPU, use Endpoint.ExposeDevice and NewDevicePoolBatch.
package main

import (
	"context"
	"hash/crc32"
	"log"
	"math/rand/v2"
	"os"

	"github.com/weft/weft"
)

// The model's shape, which both workers know.
const (
	layers   = 32
	pages    = 256      // in each layer
	pageSize = 16 << 10 // one block's keys and values, in one layer
	poolSize = layers * pages * pageSize
)

const (
	tagReserve weft.Tag = iota // to the decoder: a number of blocks
	tagGrant                   // from it: the request's number, and the key to its pages
)

// layerTag is that of a layer's notice, which has its checksum. It includes the request, so
// that a late notice of an aborted one is not taken for the next one's.
func layerTag(request uint64, layer int) weft.Tag { return weft.Tag((request+1)<<32 | uint64(layer)) }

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

// offsetOf returns where a page of a layer lies in a cache.
func offsetOf(layer, page int) int64 { return int64(layer*pages+page) * pageSize }

// freePages stands for the free list of a server that has been busy for a while.
func freePages() []int { return rand.Perm(pages) }

// checksum covers one layer of a request, whose blocks lie in the pages of table.
func checksum(cache []byte, layer int, table []int) (sum uint32) {
	for _, page := range table {
		sum = crc32.Update(sum, crc32.IEEETable, cache[offsetOf(layer, page):][:pageSize])
	}
	return sum
}
