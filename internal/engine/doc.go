// Package engine is Weft's protocol: matching, eager and rendezvous messages,
// remote memory, credits, ordering and failure. It is a state machine over
// link.Conns, with no sockets, goroutines or clock of its own.
//
// An [Engine] is one endpoint's protocol, a [Peer] is another endpoint, and a
// [Session] is the connection to it. An [Op] is one operation, which ends in its
// [Sink]. A [Queue] matches messages with receives.
//
// # A small message
//
// It is eager: it travels with its header, whether or not a receive awaits it.
//
//  1. The receiver calls [Queue.Post], and the receive waits in a list (queue.go).
//  2. The sender calls [Peer.TrySend]. That pays credit for the memory that the message
//     may take at the receiver (credit.go), and writes one frame to the link. The send
//     is then complete. With no credit, room or connection, the sender calls [Peer.Post]
//     instead, and the Op waits behind its own kind of traffic alone (flow.go).
//  3. The receiver's Driver calls [Session.Poll], and the link hands the frame to
//     [Session.Frame] (eager.go).
//  4. If the oldest receive accepts the message, the bytes are copied to its buffer and
//     it completes. Otherwise the receives are searched by hash (index.go). If none
//     accepts it, a copy is kept as an unexpected [Message], for a later Post.
//  5. When the sender has spent half of its credit, the receiver grants more.
//
// # A large message
//
// It goes by rendezvous (rendezvous.go), so that it never needs a copy at the receiver.
//
//  1. [Peer.Post] sends a request to send, or RTS: the header and the length.
//  2. The RTS is matched as a small message is, on arrival or by a later receive.
//  3. The receiver answers with a clear to send, or CTS. Or, if the link can reach the
//     sender's memory, it copies the bytes itself and goes on to step 5.
//  4. In each Poll the sender streams the next piece, taking turns with its other
//     transfers (transfer.go). The receiver's link asks [Session.Landing] where each
//     piece goes, and puts it straight into the receive's buffer.
//  5. The receive completes, and the receiver sends a FIN, which completes the send.
//
// # Locking
//
// Nothing here is safe for concurrent use, except Regions. All calls on the
// engines of one shard, and on their peers, queues and Ops, are made under that
// shard's lock. commons.go has what the shards of one endpoint share.
//
// # Saving round trips
//
// The bytes of a large message stay with the sender until the FIN, so either side can cancel at any
// point and lose nothing. While the peer's receives have been posted in time, a lone message of up
// to 1 MiB is streamed right behind its RTS, which saves the wait for the CTS.
//
// A small send completes once the link has handed it off, so that it no longer depends on this
// process. On shm that is at once. On tcp it is after the write to the socket or, while the sender
// is short of credit, after the peer's acknowledgement.
//
// # Remote memory
//
// Writes, reads and atomics are requests that the target's engine answers. A local peer's first
// access to memory from Endpoint.Alloc also brings back a descriptor, and later ones are loads,
// stores and CPU atomics, between two looks at a revoked flag. Write-only regions, and accesses
// that raise an event or must follow something in flight, still go by frames. On amd64, a call that
// moves 32 MiB or more copies with non-temporal stores.
//
// A batch is cut into lists of ranges, and each list is one operation, with one Reply. A list that
// is refused is sent again extent by extent, which finds the bad one. The notice is an ordinary
// send, posted once every Reply has come. A grant is a region that no peer maps or leases. A file
// that is not copied to or from a mapped region is read and written by the poller, so its shard's
// other traffic waits while the disk does. A buffer whose kernel is still running is busy: its
// operation waits in its flow, or holds its message.
//
// # Matching
//
// A receive goes on to the next of three stages only when it must. A plain receive of ofi starts as
// a value in a ring, and ends there if it is the oldest and an eager message matches it. Otherwise
// it becomes an operation, in one list. One that is passed over moves into a hash table, of which
// there is one for each mask in use. Sequence numbers keep the order of posting across them all.
//
// Among a pool of handlers that all block in the same receive from anyone, the last to have come
// back gets the next message. It is the one that polls, so no other goroutine need be woken.
package engine
