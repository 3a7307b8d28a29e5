//go:build libweft || plugin

package capi

import "sync"

// The collector runs whenever the heap has doubled. A Go program's data makes that rare, but here
// the data is outside the heap, so each large batch would be prepared and moved beside a collection.
// This memory counts as live, though it is never touched. It trades up to 32 MiB more garbage, in a
// process that has made such a batch, for an eighth of the time of 100,000 small blocks.
var ballast = sync.OnceValue(func() []byte { return make([]byte, 32<<20) })

const largeBatch = 4096 // extents
