// Package weft lets processes exchange tagged messages and read and write each
// other's memory. An [Endpoint] reaches each [Peer] by the fastest path: shared
// memory on its own host, and TCP elsewhere.
//
// Calls block, and end when their context does. These rules hold for all of them:
//
//   - Every method is safe from any goroutine. When a call returns, for any
//     reason, nothing touches its buffer again.
//   - One peer's messages match in the order sent. A send may block until it is
//     matched, and nil does not mean received.
//   - A failed send arrives whole or never. A cancelled receive consumes nothing,
//     though its buffer may have been written to. A failed write or atomic may
//     have happened.
//   - A call that depends on a lost peer fails with [ErrPeerLost]. Messages that
//     had arrived from it can still be received.
//
// Package [github.com/weft/weft/ofi] has libfabric's object model, with
// posted operations and completion queues, over the same engine.
package weft
