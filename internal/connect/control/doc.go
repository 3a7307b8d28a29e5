// Package control is the control channel of a link, and the rule for when its peer is lost.
//
// A link over datagrams or an adapter cannot learn from its own path that the peer has
// died, since a process that is stopped or busy is just as silent. So it keeps the TCP
// connection on which the peer was admitted. The kernel closes that when the process
// dies, and answers on it while the process is stopped. The link also uses it to set
// its path up, and for the few messages that cannot go by that path.
//
// liveness.go states the rule. The tcp link has no channel, and applies the same rule to
// the connection that carries its data.
//
// # Messages
//
// A message is a kind (1 byte), a length (2 bytes, little-endian, at most 8,192) and a body, under
// TLS if the handshake began that. The links rxd, verbs and libfabric each number their own kinds.
// Sending never waits. A peer that leaves 64 KiB unread beyond the kernels' buffers is dropped.
//
// # When a peer is lost
//
// A peer is lost in three cases, and is otherwise waited for.
//
//   - The connection ends, as when the process dies. That is noticed at once.
//   - The peer's host leaves TCP unanswered. That is noticed within PeerTimeout.
//   - The process answers on the control channel, and gets nothing by the link's own path. That is
//     noticed after three quarters of PeerTimeout in which both processes ran, or on verbs when the
//     adapter gives up.
//
// An idle connection uses TCP keep-alive, set to give up at about 85% of PeerTimeout. The kernel
// counts that in whole seconds, so it takes at least two.
//
// While bytes are outstanding, keep-alive does not run. The link then reads TCP_INFO sixteen times
// in each PeerTimeout, and gives up when a retransmission or a window probe has had no answer and
// the host has been silent for three quarters of it. A stopped process whose host still answers the
// probes is never lost, however long its window stays closed.
//
// Before Linux 6.15, window probes back off to two minutes apart, so a host that vanishes behind a
// window that has long been closed is noticed that much later. On macOS and Windows, only
// keep-alive and the system's own limit on retransmissions apply.
package control
