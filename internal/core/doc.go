// Package core is an endpoint: its peers, its regions, and the requests in flight
// on it. Packages weft, ofi and weftnet are its clients. They check arguments and
// shape results, and core does the rest.
//
// # The path of a small message
//
//  1. The sender calls [Peer.Send] or [Context.Send], which takes the lock of the peer's shard.
//  2. engine.Peer.TrySend spends credit, and has the link copy the header and the
//     payload into its ring. No request is made, and the call returns. If there is no
//     credit, room or connection, or the link has yet to flush it, the send becomes a
//     request, and waits in the engine.
//  3. The receiver calls [Endpoint.Recv] or [Context.Recv], which posts its buffer
//     to the engine's matching queue.
//  4. It then polls the links itself, in [Request.Wait] or [CQ.Read]. If no caller
//     polls, the shard's progress goroutine does.
//  5. The link hands the frame to the engine, which matches it and copies the payload
//     to the buffer. The completion wakes the request, or is added to the CQ.
//
// # Requests
//
// A [Request] is some transfers that are submitted together, and then waited for,
// tested or cancelled. The blocking calls are requests that are waited for at once.
// A [Context] takes an [Operation] in the same way, but reports its end to a [CQ] or
// a [Counter], as libfabric does. A [Group] runs collectives, and a [Stream] bytes.
//
// # The locking rule
//
// A shard's lock guards its poller and all that its endpoints hold: engines, links,
// matching queues, contexts, and their parts of completion queues. No other package
// can take it. Every exported function takes it itself, and returns without it.
// Unexported ones need it, unless they say otherwise.
//
// An endpoint that came from [Open] spreads its peers over several shards (spread.go),
// whose pollers stand in for each other (siblings.go). A poller releases the lock while
// a piece of a transfer moves (the engine's unlocked.go).
//
// The packages below are state machines that are called under the lock, and never
// block. Their completions run under it too, so a completion never posts: it defers
// a task to the end of the polling round. A goroutine that holds one shard's lock
// never waits for another's, and posts mail to it instead; only spread.withAll takes
// several, in order. Every other mutex here comes after a shard's. A few functions of a
// client's are called under the lock, to report an event. They must not call core, apart
// from [WaitObject.Signal].
package core
