// Package mrail makes one link of several, its rails.
//
// It numbers the bytes of one stream, keeps them until the peer acknowledges
// them, and gives each piece to the rail that would deliver it first. The
// receiver puts them in order and drops repeats. So whatever a rail fails to
// deliver can go by another, and the engine sees each frame exactly once.
//
// # Pairing rails
//
// The dialler learns the listener's rails on connecting. Each rail of the longer list is paired
// with one of the other: on the same network if there is one, and otherwise in order. A side that
// lists none takes part with one address. Each rail is admitted by itself, and the link is up when
// the first is.
//
// # Choosing a rail
//
// Each piece goes to the rail that would deliver it first, going by its measured round trip, its
// measured speed and what it already holds. So small messages take the quickest rail, and bulk data
// is shared in proportion to speed, in pieces of 16 to 128 KiB. Both measurements are renewed about
// once a second while there is traffic. An idle link sends nothing.
//
// A link holds at most 8 MiB each way, which also bounds the bytes in flight, and no buffers when
// idle. It uses one descriptor beside those of its rails.
//
// # RDMA adapters
//
// A transfer that verbs would make one-sided still is, with no copy. It goes by the rails whose
// adapters are nearest to its memory: those beside its GPU, or on its NUMA node. It is striped over
// up to four, in equal parts of 256 KiB or more. A lease is opened on the owner's best four, and
// each access takes those that suit both ends best. If a rail stalls or fails in the middle of such
// a transfer, all of it is sent again in pieces, by the rails that are left. Small messages cost a
// system call and a copy more than on verbs alone.
//
// # Failure
//
//   - A rail that is silent for 250 ms and four round trips is stalled, and its data goes by the
//     others. It is used again as soon as it answers.
//   - A rail that is reset, or silent for PeerTimeout, is down. The dialler dials it again, pausing
//     half a second at most, for as long as the link lives.
//   - When the last rail is reset, the dialler dials at once, for up to PeerTimeout. The listener
//     waits 0.8 s for a rail, and after 0.1 s dials back itself, in case the dialler is not
//     polling.
//   - A peer whose process dies is lost at once for a dialler that every route refuses, and
//     otherwise after 0.8 s. If a silent rail hides the news, it is lost within PeerTimeout.
//   - When every rail is silent, the peer is lost within PeerTimeout.
//   - A peer that is slow or stopped is waited for, and its rails show as stalled.
//
// Since a listener cannot tell a reset from a death, a link's last rail survives a reset only if a
// new connection is made within 0.8 s. That takes three round trips, or five with TLS. Failures and
// returns are logged at level info.
//
// # Frames
//
// Rails carry one byte stream, and the receiver drops bytes that it already has. Integers are
// little-endian.
//
//	Field of a frame  Bytes  Meaning
//	flags             1      1 asks for an answer; 2 says that the stream ends at offset
//	count             8      Bytes, and requests for an answer, that have arrived on this rail
//	received          8      Bytes of the stream that have arrived in order, on any rail
//	room              4      How many more may be sent
//	offset            8      Of the payload, which follows and has at most 8 KiB
//
// A longer piece is a transfer of the rail's own, whose id is its offset, shifted left by 8 bits,
// and a serial number.
//
// A remote key is, for each rail, its slot, its cost and the length of its own key (a byte each),
// and then that key.
package mrail
