// Package weft lets processes exchange tagged messages and read and write each
// other's memory. An [Endpoint] reaches each [Peer] by the fastest path: shared
// memory on its own host, and TCP elsewhere.
//
// Both sides [Open] an endpoint. One passes its [Endpoint.Addr] to the other, by
// any means, and that one calls [Endpoint.Connect]. There is no accept: a server
// calls [Endpoint.Recv], and answers the [Status.From] of each message.
//
//   - Messages: [Peer.Send] and [Peer.Recv]. [Endpoint.Probe] is for one of unknown
//     length, and [Endpoint.Exchange] for several at once.
//   - Remote memory: the owner calls [Endpoint.Expose] or [Endpoint.Alloc], and
//     sends the [Key]. Peers then use [Peer.Read], [Peer.Write] and [Peer.FetchAdd].
//   - Requests: [Peer.StartSend] and its kin return a [Request] at once. [Peer.StartWrite]
//     moves a [Batch] of scattered blocks, and [Region.Grant] makes it safe to abort.
//   - Jobs: [Join] gives each process of a job a [Group], for [Allreduce] and the
//     other collectives.
//
// With a zero [Config], an endpoint talks only to this user's processes on this host.
// To reach others it needs a secret, which `weft secret` makes.
// Close waits for its last messages to arrive, and says if some may not have.
//
// Other calls block, and end when their context does. These rules hold for all of them:
//
//   - Every method is safe from any goroutine. When a call returns, for any
//     reason, nothing touches its buffer again.
//   - One peer's messages match in the order sent. A send may block until it is
//     matched, and nil does not mean received.
//   - A failed send arrives whole or never. A cancelled receive consumes nothing,
//     though its buffer may have been written to. A failed write or atomic may
//     have happened, and with [ErrInDoubt] may happen yet.
//   - A call that depends on a lost peer fails with [ErrPeerLost]. Messages that
//     had arrived from it can still be received.
//
// Package [github.com/weft/weft/ofi] has libfabric's object model, with
// posted operations and completion queues, over the same engine.
// Package [github.com/weft/weft/weftnet] gives a net.Conn, and
// [github.com/weft/weft/hmem] names a GPU's memory. Importing
// [github.com/weft/weft/provider/verbs] adds RDMA.
package weft
