// Package verbs adds the providers for InfiniBand, RoCE and iWARP adapters to a
// program that imports it:
//
//	import _ "github.com/weft/weft/provider/verbs"
//
// "verbs" uses reliable connections, and is then chosen for each peer on another
// host that it reaches. "verbs;ofi_rxd" uses datagrams, and only when it is named.
//
// The package loads rdma-core at run time and needs no cgo, but a program that
// imports it needs the system's dynamic loader. Without rdma-core or an adapter,
// and on systems other than Linux, the program runs as if it had not imported it.
// It has never run on a real adapter. docs/reference/providers.md says how to set it up.
//
// # Which adapter
//
// A link uses one port at each end, unless the ports are rails. FI_VERBS_IFACE keeps an end to one
// interface. Otherwise each end ranks its ports by sysfs:
//
//  1. A port with under half the speed of the host's fastest, such as a management port, comes
//     last.
//  2. The nearest comes first: below the same PCI switch, on the same host bridge, on the same NUMA
//     node. It is measured from the GPUs whose memory the process has named, or else from the
//     processors that it may run on. So Wrap a buffer before connecting.
//  3. Then the faster. Among equals, a rank takes the one of its local rank, and another process
//     takes each in turn.
//
// The dialler tries the best pairs first, and prefers two addresses on one network. If TCP took
// RDMA ports, that pair is tried third at the latest. A port whose dial failed comes last for a
// minute.
//
// # How bytes move
//
//   - A message of up to 16 KiB is eager, and is copied once on each side. Up to 216 bytes go
//     inline in the request, where the adapter allows, and a burst shares registered buffers.
//   - A message under 128 KiB, or a vector, goes by rendezvous and then in segments of 16 KiB, with
//     the same copies.
//   - A larger message is read by the receiver's adapter, with no copy.
//   - A read of a leased region is one-sided: the owner's process takes no part, and may be
//     stopped. Only a read of up to 16 KiB is copied.
//   - A write of over 16 KiB to a leased region is one-sided too. A read of its last byte then
//     shows that it is visible.
//   - Any other read or write of 128 KiB or more is checked by the owner, and then read by the
//     adapter that is to get the bytes.
//   - Smaller accesses, and atomics, go as frames that the owner's endpoint serves.
//
// A lease lets a peer's adapter reach a region by itself. A region is leased to a peer from that
// peer's second access on, if it is one run of memory that peers may read, and its accesses raise
// no event and move no counter. Atomics never use the adapter's, which are not atomic with the
// processor's.
//
// When a one-sided transfer is cancelled, the others to that peer start again in segments. So the
// bytes of a large write may be stored twice before it completes.
//
// # GPU memory
//
// Each allocation is registered as a dma-buf, or else as peer memory. One that neither way takes is
// staged through the host, and FI_LOG_LEVEL=info says why. Linux allows no memory window on a
// dma-buf, so to be read by a peer it needs a registration of its own.
//
//   - The local side of a read, a receive or a leased write goes one-sided from 16 KiB, by a cached
//     registration.
//   - A region goes one-sided by a lease, with one registration for each peer. Closing it also ends
//     that peer's other leases, which are made again.
//   - Memory that is sent, or is written or read with no lease, goes one-sided from 1 MiB, by a
//     registration for that transfer. As peer memory it does so from 16 KiB, by a window.
//
// # The registration cache
//
// The program registers no buffer. Weft does that on first use and keeps the registration, within
// FI_MR_CACHE_MAX_COUNT and FI_MR_CACHE_MAX_SIZE. A larger buffer goes in segments. An unused entry
// leaves after 2 to 4 s, or when the last connection on its adapter closes.
//
//   - Memory of Go's heap is cached. It is pinned, so the collector does not free it meanwhile.
//   - Other private memory, from mmap or malloc, is cached only while userfaultfd watches it.
//     Unmapping, moving or discarding it drops the entry, and ends its lease, before that call
//     returns. That needs Linux 5.7 on amd64 or 6.10 on arm64, and before 5.11 a privilege.
//     Docker's default profile forbids it.
//   - A file's memory, shared memory and read-only memory are registered for each transfer, since
//     their pages can change with no event. Memory from Alloc can still be leased.
//   - A device's memory is cached by the ID of its allocation, or those of its chunks. Freed device
//     memory is held until its entry leaves.
//
// # What a peer's adapter can reach
//
// A Key is never an adapter's key, and cached registrations grant peers nothing. A transfer or
// lease opens its exact bytes through a memory window that answers on that peer's queue pair alone.
// The window is invalidated before the buffer's operation completes, and before Region.Close does.
// Soft-RoCE in Linux 6.1 does not enforce a window's bounds, so there a hostile peer can read
// beyond a message in flight, within the cached buffer that holds it.
//
// An adapter that cannot make a window of type 2, as Broadcom's cannot, and any iWARP one, gets a
// registration for each transfer and no leases on host memory. So do a dma-buf and read-only memory
// on any adapter. While such a transfer or a lease on device memory lasts, another admitted peer
// that guessed the adapter's key could reach its bytes.
//
// A secret admits a peer and encrypts the control channel, but the adapter sends the data in the
// clear.
//
// # Limits
//
//   - Locked memory for an endpoint, beside the queues of each peer: 1 MiB with one peer. Receive
//     buffers grow by 0.5 MiB a peer up to 16 MiB, and send buffers as needed up to 65 MiB. Under a
//     locked-memory limit, each gets at most a quarter of it.
//   - Locked memory on iWARP, and on verbs;ofi_rxd: 0.5 and 0.8 MiB for each peer, with no sharing.
//   - Descriptors: three for each peer, and one for each direction that has gone one-sided.
//   - Leases: 1,024 regions for each peer; further ones are reached by frames.
//   - One-sided transfer: 52 GiB; a larger one goes in segments.
//
// A killed or silent peer is noticed as on every link, or by the adapter's retries, within
// PeerTimeout. The adapter gives up after at most 30 s, whatever PeerTimeout is. If it has reported
// a port down or a fatal error, the failure says so.
//
// # What has been tested
//
// Every test is on Linux's Soft-RoCE in an emulated guest, on one host. The code for iWARP is
// tested by making Soft-RoCE do without a shared receive queue and memory windows. Registering a
// dma-buf or peer memory, relaxed ordering, asynchronous events and the choice among real adapters
// have run only against stand-ins. A silent network is tested only as a queue pair that stops
// answering. The arm64 build has never been run.
package verbs
