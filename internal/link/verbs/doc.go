// Package verbs is the link over RDMA adapters: InfiniBand, RoCE and iWARP. It
// needs Linux on amd64 or arm64. Package provider/verbs says what a user sees.
//
// A link is a control channel, which sets up the rest and tells when the peer has gone;
// one reliable queue pair for frames; and, made when first needed, an RMA queue pair in
// each direction for one-sided transfers. As in MPI, the origin of such a transfer is the
// end whose adapter starts it, and the target is the end whose memory it reaches.
//
// # One-sided transfers
//
// The RMA queue pair is made in the background when it is first wanted. Until it is there, and
// whenever a registration fails, the bytes go in segments on the queue pair of frames.
//
// Registrations use relaxed ordering, except for a lease that peers may write: there the read of
// the last byte proves that a write has landed only while stores keep their order.
//
// An adapter cannot cancel a request. A cancelled receive or access waits up to 0.3 ms for the 2
// MiB that may be in flight, and then closes the RMA queue pair. A cancelled send closes it at
// once. Other transfers on it start again in segments, and messages go on by their own queue pair.
//
// Once a second slice of an aligned block is used, the whole block is registered, as far as it is
// the same buffer: 32 MiB of the host's memory, or 256 MiB of a device's. The leases of all peers
// on a region share one registration. Soft-RoCE gets neither, because it does not enforce the
// bounds of a memory window.
//
// # The protocol
//
// After the handshake, the TCP connection is the control channel. The body of each message starts
// with a number (8 bytes). Integers are little-endian.
//
//   - 1, invite: the number is 0 for the queue pair of frames, or else that of an RMA queue pair to
//     the sender's memory. A nonce follows (16), and then up to 16 routes, the best first. Each is
//     an IPv6 or mapped IPv4 address (16), a port (2) and a cost (1).
//   - 2, refuse: the reason follows.
//   - 3, ready.
//   - 4, target ended: the number is that of an RMA queue pair to the sender's memory.
//   - 5, origin ended: the number is that of an RMA queue pair to the receiver's memory.
//   - 6, goodbye: the number is how many packets have been acknowledged, or 0. How many of the
//     peer's it has taken follows (8).
//
// The listener invites, the dialler connects, and both say ready. Each side's private data is the
// first 16 bytes of HMAC-SHA256, under the session's key, of "weft verbs active" (who connects) or
// "weft verbs passive", and the nonce. Whoever invites listens only until that connection is made.
//
// A packet is one send of up to 16,640 bytes: a count of credits returned (4), then whole records
// as on tcp. Each side starts with 28 credits, and a packet costs one. A send of no bytes is free,
// and returns 14.
//
// Each direction's one-sided transfers have an RMA queue pair. The link's remote key, which names
// open memory, is that queue pair's number, an address and a length (8 each), then an adapter's key
// (4) for each 2 GiB. A lease is a Map frame with such a key as its payload.
package verbs

// The providers' names.
const (
	Name         = "verbs"
	DatagramName = "verbs;ofi_rxd"
)
