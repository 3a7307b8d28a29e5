// Package weftprom gives an endpoint's [weft.Stats] to Prometheus. It is a module
// of its own, so that programs without it do not depend on Prometheus's client.
//
// # Series
//
// Names that end in _total are counters, and the rest are gauges. The weft_peer_ and weft_rail_
// series need [Config.Peers], which adds 17 series for each peer and 7 for each rail.
//
//   - With the prefix weft_, and with weft_peer_ and the labels peer and path: sent_messages_total,
//     sent_bytes_total, received_messages_total, received_bytes_total, reads_total,
//     read_bytes_total, writes_total, written_bytes_total, atomics_total, credit_stalls_total,
//     retransmissions_total, discarded_packets_total, errors_total and held_bytes.
//   - With weft_ and the label path, and with weft_peer_: queued_operations and
//     in_flight_operations.
//   - With weft_ alone: budget_bytes, held_for_lost_bytes, dropped_messages_total,
//     dropped_bytes_total, posted_receives, disconnects_total, peers with the label path, and rails
//     with the label state.
//   - With weft_peer_ alone: round_trip_seconds.
//   - With weft_rail_ and the labels peer, path, local and remote: up, sent_bytes_total,
//     received_bytes_total, moved_bytes_total, failures_total, speed_bytes_per_second and
//     round_trip_seconds.
//
// The label peer is [weft.Peer.Addr]. Peers that give the same address share a series, which has
// their sum, or their longest round trip. Retransmissions and round trips are known for rxd, and
// for tcp on Linux.
package weftprom
