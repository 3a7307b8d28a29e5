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
// Unexported ones need it, unless they say otherwise. The one exception is [Bypass.Offer], which
// leaves the lock with the plug-in's C code until somebody wants it (bypass.go).
//
// An endpoint that came from [Open] spreads its peers over several shards (spread.go), whose
// pollers stand in for each other (siblings.go).
//
// The packages below are state machines that are called under the lock, and never block. Their
// completions run under it too, so a completion never posts: it defers a task to the end of the
// polling round. A goroutine that holds one shard's lock never waits for another's, and posts mail
// to it instead; only spread.withAll takes several, in order. Every other mutex here comes after a
// shard's. A few functions of a client's are called under the lock, to report an event. They must
// not call core, apart from [WaitObject.Signal].
//
// Dialling and handshakes run on goroutines of their own, with no lock, and hand core a finished
// link. Under FI_THREAD_DOMAIN with manual progress the lock costs nothing, until a link that
// batches needs the progress goroutine.
//
// # What runs without the lock
//
// Nothing slow should run under a lock that other peers need.
//
//   - On an endpoint from Open, a poller releases the lock while a piece of 8 KiB or more moves on
//     shm or tcp, be that a copy, a socket call, a cipher or a device's work. So it does for any
//     piece of device memory, also to or from a mapped region. Until it is back, the link looks
//     full to others and nobody else polls the shard (the engine's unlocked.go).
//   - A mapped copy of over 8 KiB is made by its caller or a worker, on a pinned mapping and
//     without the lock.
//   - A collective's step that touches more than 8 KiB, or calls a user's function, is made without
//     it too, by the caller that waits or else by a goroutine for the channel. A collective on
//     device memory launches and awaits its kernels in its caller, between its requests.
//
// These still run under it:
//
//   - The copy, write and cipher of an eager message, or of a rendezvous of up to 128 KiB that goes
//     with its RTS.
//   - A device's copy of bytes that travel in one frame, and its gathering of a list on shm.
//   - In ofi, a mapped copy of up to 256 KiB that has flags, a vector or a counter.
//   - The wait of a collective that fails for the step in hand, of about 512 KiB at most.
//   - The spinning of verbs for its own adapter: to stop a copy, to make room for a datagram, to
//     close, and for up to 6 µs for a lone caller's small read. The link over libfabric likewise
//     spins to stop a read, and its provider copies under the lock.
//
// # Shards
//
// An endpoint from Open puts each new peer in the shard that has the fewest. It has up to one shard
// for each processor that GOMAXPROCS allows, and 16 at most. An endpoint with a single peer has
// one. So has an endpoint with hooks, and that of a job, whose collectives are one state machine.
// In ofi, a shard serves a domain, or one context of a scalable endpoint.
//
//   - A call that names a peer touches one shard. A peer is placed by its instance, so dials that
//     cross meet in one engine. It never moves.
//   - Receives from anyone wait in one list, which an arrival skips while it is empty. They are
//     numbered by the same clock as directed receives, and a message goes to the oldest of either
//     kind. Before a shard matches anything, it offers the messages that it keeps to the receives
//     that were listed since it last looked. engine/wildcard.go has the argument, and the simulator
//     checks it.
//   - The budget and MaxPeers are one bound each, kept in atomic counters. A shard that frees
//     budget mails those that are short of it.
//   - A poller also polls the other shards that have busy links and nobody to poll them. So one
//     goroutine serves a whole endpoint with no switch, and many serve a shard each.
package core
