// Package rxd is a reliable link over datagrams.
//
// A machine turns a byte stream into packets and back, and has no socket or
// clock of its own. Its sender finds losses much as QUIC does (recovery.go), and
// leaves how fast to send to CUBIC (cubic.go). A pipe joins the machine to a
// lossy.Path, and to a control channel that tells whether the peer lives.
//
// # Setting up
//
// A peer is admitted on the endpoint's TCP port. Each side then opens a UDP socket for that peer,
// on a port that the kernel chooses, and the TCP connection stays open as the control channel. Its
// messages are these:
//
//   - 1, hello. From each end first: the token for packets to it (8), the bytes that can wait in
//     its socket (4), its UDP port (2).
//   - 2, response. From the dialler: the challenge that came to its UDP port (8).
//   - 3, ready. From the listener: the challenge was right.
//   - 4, 5, ping, pong. A sender that gets no acknowledgement asks the peer's process to take in
//     its packets, and to answer.
//
// The listener answers a probe only if it has the token and comes from the IP address of the TCP
// connection. The answer is as long as the probe, and nothing else is sent until the dialler has
// repeated its challenge over TCP.
//
// # Packets
//
// Integers are little-endian. Under a key, all after the header is encrypted and a 16-byte tag
// follows.
//
//   - The header is always present: a token (8 bytes), a number (7) and flags (1).
//   - With flag 1, an acknowledgement follows: the bytes received in order (8), the room beyond
//     them (4), the delay in µs (4), the highest number plus one (8), a mask (2), and a word of
//     missing numbers for each bit of the mask (8 each).
//   - With flag 2, data follows: its offset in the stream (8), and the payload.
//
// When the control channel is encrypted, each packet is encrypted and authenticated with
// AES-128-GCM, under a key for that connection and direction. Otherwise a packet carries a random
// 64-bit token, which stops stale packets and blind forgery but not somebody who sees the traffic.
// Every packet has a number that is accepted once.
//
// A packet holds the path's MTU, from 512 to 9,000 bytes of UDP payload. When a router reports a
// smaller MTU, packets shrink and what was lost is cut anew. When large packets vanish for about a
// second without a report, they shrink to 1,200 bytes for a minute.
//
// The peer's program may compute without polling, which would look like loss. So after 10 to 20 ms
// a goroutine acknowledges and resends for it. A link holds no buffers while it is idle, and sizes
// its socket's send buffer by its speed.
//
// # Loss and congestion
//
// Acknowledgements are selective, over the last 960 packets or more, and ride on a reply when one
// comes within 50 µs. A packet is lost once three later ones have arrived; on a path that has
// reordered, only once its time has run out.
//
// The congestion control is CUBIC (RFC 9438), Linux's default for TCP. docs/performance.md has the
// share of a bottleneck that rxd takes beside TCP. Packets are paced over the round trip, in bursts
// of at most 2 ms. It departs from the RFC in these ways:
//
//   - A loss with no queue on the path is repaired, and cuts the window only if more than 4% of
//     packets are being lost. A queue shows as 50 to 500 µs more round trip than the shortest of
//     the last 10 to 20 s. A noisy link keeps its speed. Behind a policer, which drops without
//     queueing, rxd therefore takes more than TCP.
//   - On a short path the window grows by 0.53 packets a round trip, and never by 1. Linux does the
//     same.
//   - The window stops growing while 1 MiB is queued on the path, or as much as the peer's socket
//     holds. More would add only delay. Behind a deeper queue, TCP takes more than rxd.
//   - About a millisecond's worth of packets waits in the sender's own host. TCP keeps as little
//     there, and would otherwise be starved when the host's interface is the bottleneck.
package rxd
