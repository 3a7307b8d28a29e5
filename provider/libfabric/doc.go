// Package libfabric lets Weft reach fabrics that only a vendor's libfabric
// provider knows, such as Slingshot, EFA and Omni-Path. Import it for its effect:
//
//	import _ "github.com/weft/weft/provider/libfabric"
//
// and name a provider: "cxi", "efa", "gni", "mxm", "opx", "psm", "psm2", "psm3",
// "ucx" or "usnic"; "libfabric:NAME" for any that the library has; or "libfabric"
// for the one that it ranks first. None is used unless it is named.
//
// It needs no cgo. It loads libfabric.so.1 when one of those names is first asked
// about, and a program runs as before on a host without it. The import does make a
// Linux program depend on glibc's loader. Anywhere but on Linux for amd64 and arm64
// it does nothing.
//
// LD_LIBRARY_PATH chooses the library, and the provider's own variables choose its device. A
// provider that runs over IP uses the interface by which the peer was reached. If an offer does not
// open, the next is tried, and efa-direct comes last.
//
// # What has run
//
// It has never run on a vendor's hardware. With both ends on one host, the link suite, the
// conformance suite and the killing of a peer have passed over these:
//
//   - tcp;ofi_rxm, shm and sockets of libfabric 1.17, in CI.
//   - tcp and shm of 2.6, in CI without the conformance suite. The fault suite passes over tcp and
//     shm of both, apart from the tests of what the limits below rule out.
//   - verbs;ofi_rxm of 1.17, on Soft-RoCE in an emulated guest, in CI with WEFT_CI_ALL=1.
//   - psm3 of Intel MPI's 2.2, by its shared memory, and ucx of 2.6, on UCX 1.22 with no adapter.
//     Neither is in CI.
//
// With psm3 forced onto its TCP sockets, killing one peer also stopped delivery to another, whose
// operations then failed. psm3 aborts the process when it cannot connect to a peer.
//
// # Large transfers
//
// The provider's own RMA moves these with no copy, if they are one run of host memory:
//
//   - Over tcp of libfabric 1.18 or later, messages, writes and reads from 64 KiB. The region must be
//     from Alloc or on Go's heap, since the provider would not survive a fault in other memory. In
//     earlier releases, tcp and net can crash when a read is stopped, so they copy.
//   - Over verbs, cxi, gni and efa, the same from 1 MiB, on any region. Each transfer registers both
//     buffers. With efa the peer must be on another host.
//   - Over shm, messages from 64 KiB, if a trial shows that it reads by process_vm_readv. Nothing
//     could stop such a read after a cancel or a Region.Close, so writes and reads are copied.
//
// Except on shm, that takes a second endpoint, which is opened in the background at the first large
// transfer. It also needs Weft to have loaded libfabric before anything else in the process did.
// To stop a read, as after a cancel or a peer's death in mid-transfer, Weft waits up to 6 ms and
// then closes that endpoint. The process's other transfers start again with copies, and do without
// it for 0.1 to 2 s. RMA has run over tcp, shm, verbs on Soft-RoCE, and the tests' own provider.
//
// # Limits
//
//   - All else is copied into a packet and out of it, and is slower than on the provider itself.
//     That includes all on ucx, opx and the psm family, which may cache registrations of pages that
//     Go's runtime has replaced. GPU memory is staged.
//   - On an adapter, whoever can reach the second endpoint and guesses a key can read a buffer
//     while it is being sent.
//   - shm needs both processes in one PID namespace, with /proc and a common /dev/shm, where each
//     peer takes a sparse file of 16 MiB. If process_vm_readv is forbidden only after a peer has
//     connected, that peer is lost. Release 2.6 may crash if descriptors run out just as one connects,
//     and a process that is killed while it connects may leave files named weft-* there.
//   - An endpoint keeps 4 MiB of receives posted, and up to 4 MiB more for each busy peer, beside
//     the provider's own memory. It gives none back until it closes.
//   - No packet is encrypted, so with TLS set the link runs only over shm and sm2. A secret admits
//     peers, but whoever can read the fabric can forge packets.
//   - Opening a provider can take a second or more, which on an endpoint bound to every interface
//     counts against its first peer.
//   - The provider makes its own connections, which a firewall must allow, and its descriptors may
//     pass to child processes.
//
// # Sharing a process with libfabric
//
//   - Signal handlers that a provider installs are taken out again, since Go's runtime does not
//     survive them.
//   - FI_PROVIDER and FI_HOOK are Weft's, and are hidden from the library. FI_LOG_LEVEL is read by
//     both.
//   - The library's cache of registrations is turned off, since it would not see Go's runtime
//     replace pages.
//   - Weft's own plug-in is never loaded. Files with weft in their names are hidden from the
//     library's search.
package libfabric
