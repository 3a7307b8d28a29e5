// Package cuda lets Weft use the memory of NVIDIA GPUs. Import it for its effect:
//
//	import _ "github.com/weft/weft/hmem/cuda"
//
// and name the memory with package [github.com/weft/weft/hmem].
//
// It needs no cgo and no CUDA toolkit. It loads libcuda.so.1, of CUDA 11.1 or later,
// when device memory is first asked for, and a program runs as before on a host
// without it. The import does make a Linux program depend on glibc's loader.
// Anywhere but on Linux for amd64 and arm64 it does nothing.
//
// None of this has run on a real GPU. The tests use a stand-in for the driver.
//
// # Rules
//
//   - Any goroutine may call. Weft uses the device's primary context and streams of its own, and
//     leaves the thread's current context as it was.
//   - A buffer lies within one allocation, or one reserved range, and stays allocated until its
//     operations end. One that was freed or remapped earlier gives an error, even if its address is
//     in use again. Wrap it anew.
//   - CUDA leaves undefined a cudaFree of memory that another process has mapped, as a peer on this
//     host does for 1 to 2 s after a transfer. Buffer.Free and the closing of a region have peers
//     unmap it first. After a send, a write or a collective on memory from cudaMalloc, call
//     Buffer.Unshare before freeing it: to map it anew for each transfer would cost far more than
//     the copy. Memory from cuMemMap needs none of this.
//   - Peers unmap a whole allocation at a time, and map it again at their next transfer. So keep a
//     region open, and use grants, rather than open one for each request.
//   - Memory of a context that the program made itself is copied a block at a time, cannot be
//     reduced, and is ordered after none of that context's streams.
//   - A failure of the device fails that operation alone, and names the driver's call and code.
//   - Atomics take host memory only, except in the plug-in for libfabric and with ofi's
//     MRAttr.DeviceAtomics.
//
// # Holding a stream
//
// Buffer.Hold needs CUDA 11.7. CUDA cannot see the dependency that it makes, so a call that waits
// for the whole device, such as cudaFree, may deadlock with it, and so would a device that queued
// Weft's own copies behind the held stream. weft doctor --test checks the latter. While a stream is
// held, Weft pins and unmaps nothing on that device. A later operation on that stream waits behind
// the hold, so in an exchange start the send first, or both sides wait for ever.
//
// Weft's calls leave a graph capture alone. An operation cannot be part of one: it fails if its
// stream is being captured, as the default stream is while any blocking stream is.
//
// # How the bytes move
//
//   - Between processes on one host, the side that gets the bytes maps the other's memory, and
//     makes one copy.
//   - Between hosts by verbs, the adapter reaches the memory directly, if it can register it.
//   - Other paths, small messages, and reads of a grant on shm are staged through two pinned
//     buffers of 1 MiB. The device copies one while the link moves the other.
//
// The first two depend on where the memory came from:
//
//   - Memory from cudaMalloc, as PyTorch's default allocator gives, is mapped by CUDA IPC, and
//     registered with an adapter.
//   - Memory from cuMemMap, as in PyTorch's expandable segments, is mapped by descriptor, 16 chunks
//     at a time, if cuMemCreate allowed that type of handle. An adapter registers it.
//   - Memory from cudaMallocAsync is staged for a peer on this host. An adapter registers it if the
//     driver exports it.
//   - Memory from cudaMallocManaged is always staged.
//
// Memory from cuMemMap and cudaMallocAsync is staged with a driver before CUDA 12.0, where Weft
// cannot tell that a chunk was replaced.
//
// # Scattered blocks
//
// A batch is cut into lists of up to 512 blocks and 4 MiB, of one Wrap and one stream. One kernel
// gathers or scatters a list's blocks of up to 32 KiB, and one cuMemcpyBatchAsync the longer ones.
// Between processes on a host, a list is gathered into device memory and scattered from there,
// which is two copies. On other links the kernel fills the staging buffer.
//
// The kernels are PTX that the driver compiles. They, and the batched copy, are used on a device
// only after a trial there has given the right bytes. Otherwise each block takes a call. The trials
// run at the first ExposeDevice, Hold, reduction or batch of scattered blocks, which may take a
// second and wait for the device's work.
//
// # Collectives
//
// A kernel combines the ranks in order and in float32, and rounds once, so all get the same bits.
// If it has failed its trial, the call fails. Each rank reads its share straight from every other,
// so it connects to them all. A call also makes two or three small collectives on the host, which
// suits large buffers better than small ones.
//
// # Limits
//
//   - Pinned memory: 64 MiB a device. Further transfers stage through ordinary memory, more slowly.
//   - Device memory for lists on shm: 64 MiB, from the first such list. More than 16 lists at once
//     are staged.
//   - Device memory for reductions: 32 MiB for each that runs at once, and it is kept. A longer one
//     goes in rounds.
//   - Mapped allocations of peers: 1,024 a device. Further ones are staged.
//   - Chunks under one transfer: 1,024. A transfer over more is staged.
//   - Life of an idle mapping: 1 to 2 s. Until it is unmapped, it keeps freed memory from being
//     reused.
//   - Holds: 16,384 a device. Past that, Hold fails.
//
// # When device memory is not offered
//
// ofi.GetInfo offers FI_HMEM only if the hints ask for it and a trial has copied bytes to a device
// and back. Otherwise its error has the reason, as does hmem.Check. That trial takes a device that
// the process uses already, or else the one whose ordinal is its local rank, and leaves no context
// behind.
package cuda
