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
//   - tcp;ofi_rxm, shm and sockets of libfabric 1.17, in CI. CI also runs the fault suite over that
//     tcp, apart from the tests of what the limits below rule out.
//   - tcp and shm of 2.6, in CI without the conformance suite.
//   - verbs;ofi_rxm of 1.17, on Soft-RoCE in an emulated guest, in CI with WEFT_CI_ALL=1.
//   - psm3 of Intel MPI's 2.2, by its shared memory, and ucx of 2.6, on UCX 1.22 with no adapter.
//     Neither is in CI.
//
// With psm3 forced onto its TCP sockets, killing one peer also stopped delivery to another, whose
// operations then failed. psm3 aborts the process when it cannot connect to a peer.
//
// # Large messages
//
// The receiver reads a large message straight from the sender's buffer only where that needs
// nothing of the sender's process:
//
//   - Over shm, from 64 KiB, if a trial shows that it reads by process_vm_readv. Release 1.17 does,
//     and 2.6 does not.
//   - Over cxi and gni, and over efa if its adapter does the reads, from 1 MiB, unless the program
//     had loaded libfabric before Weft did.
//
// Such reads have run only over shm and over the tests' own provider.
//
// # Limits
//
//   - All else is copied into a packet and out of it, Weft's own reads and writes too, and is then
//     slower than on the provider itself. GPU memory is staged.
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
//     survive them. So libfabric's shm leaves its file in /dev/shm if a signal ends the process.
//   - FI_PROVIDER and FI_HOOK are Weft's, and are hidden from the library. FI_LOG_LEVEL is read by
//     both.
//   - The library's cache of registrations is turned off, since it would not see Go's runtime
//     replace pages.
//   - Weft's own plug-in is never loaded. Files with weft in their names are hidden from the
//     library's search.
package libfabric
