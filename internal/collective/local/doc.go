// Package local runs collectives among the ranks of one host, through memory that they
// all map. No message is sent, and nothing is matched.
//
// Each rank has a ring of slots that it alone writes. A collective is a sequence of rounds,
// which all ranks number alike. In a round a rank fills a slot, and posts it by storing the
// round's number in that slot's head. It then reads the slots of the ranks that it needs, and
// stores how many rounds it has taken, which tells them when a slot may be used again.
//
// No rank ever holds a lock or writes into another's buffers. So one that is killed at any
// instruction leaves only a number that never comes, and the others go on waiting until
// their group tells them why.
//
// Nothing here blocks. One goroutine at a time may use an Arena.
//
// # How bytes move
//
// Up to 48 bytes travel in the cache line of the slot's head. More go through the ring, in pieces.
// With three ranks or more and 16 KiB in all, each rank reduces one slice of the vector. From 32
// KiB, the other ranks read memory from Endpoint.Alloc where it is, and unmap a closed region in
// their next call of that size, or when they close the group. Scans and the v calls always use the
// ring. Gatherv, Scatterv, Alltoallv and Alltoallw do not come here, since no rank knows every
// length.
//
// With more ranks than cores, spinning would keep the awaited rank from running. So a rank that
// waits yields after every look. It sleeps after 300 µs of its own time, or at once while a process
// that never yields shares its core.
//
// When a host has more than eight ranks that are bound to last-level caches or NUMA nodes, they are
// grouped by those, in barriers and in broadcasts and allreduces of up to 4 KiB. This is tested
// with pretended caches, and has never been timed on a machine that has several.
//
// # The layout
//
// Before a channel's first call that would use shared memory, the lowest rank of each host
// broadcasts 32 bytes to the others there: its process ID, and the descriptor, inode and size of a
// sealed memfd, which they open through /proc. They then allgather 24 bytes each: a random number
// that names the doorbell @weft/group/NUMBER, or 0 if the rank could not take part; its process ID;
// and its cache. These messages carry the call's hash.
//
// The segment has a control block of 1,024 bytes for each of three teams (the host, a cache, the
// caches' leaders) and each rank. From the next multiple of 4,096 it has a ring of eight 128 KiB
// slots for each.
//
//   - 64 × (round mod 8): The round plus one, the call's hash, and a payload of up to 48 bytes.
//     Written by its rank.
//   - 512: How many rounds it has read. Written by its rank.
//   - 640: 1 once it has given up or closed. Written by its rank.
//   - 768: A bit for each rank that sleeps until this one moves. Written by those ranks; its rank
//     clears them and rings.
//
// A call with blocks of 32 KiB or more starts with a round in which each rank that has data names
// the memfd and offset of its buffers, or zeros. If none gave zeros, a second round has a byte from
// each rank, 1 if it mapped them all.
package local
