// Package hmem names memory on a device such as a GPU, so that the packages weft
// and ofi can send from it, receive into it and open it to peers (FI_HMEM).
//
// A program chooses its drivers by importing them:
//
//	import _ "github.com/weft/weft/hmem/cuda"
//
// An operation is ordered after the work that the device's default stream had been given
// when it was started, as cudaMemcpy is. [Buffer.On] names another stream, and
// [Buffer.Ready] none. Once the operation has completed, any kernel that is launched
// sees its bytes, and [Buffer.Hold] lets the program launch that kernel earlier.
package hmem

import (
	"fmt"
	"io"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/hmem"
)

// Buffer is a run of device memory. Like a slice, it is a small value that
// refers to the bytes, and its zero value is empty. It is safe from any goroutine.
type Buffer hmem.Span

// Check returns nil if device memory works here, and otherwise the reason. The
// first call copies a few bytes to a device and back, which can take a second.
func Check() error {
	_, err := hmem.Try()
	return err
}

// Wrap returns the size bytes at address, which the program has allocated on a
// device by other means, such as cudaMalloc. They must lie in one allocation, and
// stay allocated until every operation on them has completed.
func Wrap(address uintptr, size int64) (Buffer, error) {
	s, err := hmem.Wrap(address, size)
	return Buffer(s), named("wrap", err)
}

// Alloc allocates size bytes, with any contents, on a device. Devices count from
// 0, in the driver's order.
func Alloc(device int, size int64) (Buffer, error) {
	s, err := hmem.Alloc(device, size)
	return Buffer(s), named("alloc", err)
}

// Stream is a stream of the primary context of a Buffer's device: a CUstream or a
// cudaStream_t, or the cuda_stream of a PyTorch stream. Zero is the default stream.
type Stream uintptr

// On returns b with its operations ordered after the work that s has been given when each
// starts. They wait without blocking a thread or the endpoint's other peers.
func (b Buffer) On(s Stream) Buffer { return Buffer(hmem.Span(b).On(uintptr(s))) }

// Ready returns b with its operations ordered after nothing. It is the program's word that
// no kernel or copy touches the bytes.
func (b Buffer) Ready() Buffer { return Buffer(hmem.Span(b).On(hmem.Ready)) }

// Hold makes the work that b's stream is given from now on wait until done is closed, and
// returns at once. Start the transfer first, and give the channel that tells of its end.
// The stream goes on whether or not the transfer succeeded.
func (b Buffer) Hold(done <-chan struct{}) error { return named("hold", hmem.Span(b).Hold(done)) }

// Unshare has the processes on this host unmap the allocation that b lies in, and returns once
// they have. Call it between the last operation and cudaFree, whose effect CUDA leaves undefined
// while such a mapping lasts. It returns at once if no peer was offered the memory, and waits
// for one that is stopped or holds a stream. One with manual progress may have to poll once more.
// Closing a region does the same for up to a second.
func (b Buffer) Unshare() { hmem.Span(b).Unshare() }

// Free frees all the memory of the Alloc that b came from, after an [Buffer.Unshare]. If that
// takes over a second, the rest is done in the background. Later operations on it fail.
func (b Buffer) Free() error { return named("free", hmem.Span(b).Free()) }

// Address returns where b starts on its device, for passing to a kernel.
func (b Buffer) Address() uintptr { return hmem.Span(b).Address() }

// Len returns the length in bytes.
func (b Buffer) Len() int64 { return hmem.Span(b).Len() }

// Slice is b[from:to]. It panics if that is out of range.
func (b Buffer) Slice(from, to int64) Buffer {
	if from < 0 || to < from || to > b.Len() {
		panic(fmt.Sprintf("hmem: slice bounds [%d:%d] out of range with length %d", from, to, b.Len()))
	}
	return Buffer(hmem.Span(b).Cut(from, to-from))
}

// ReadAt copies from the device to p. It implements [io.ReaderAt].
func (b Buffer) ReadAt(p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, named("read", fmt.Errorf("%w: an offset of %d", fault.Invalid, off))
	}
	n := int(min(int64(len(p)), max(b.Len()-off, 0)))
	buffer := hmem.Span(b).Buffer()
	if err := buffer.Load(p[:n], off); err != nil {
		return 0, named("read", err)
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// WriteAt copies p to the device, or nothing if it does not fit. It implements [io.WriterAt].
func (b Buffer) WriteAt(p []byte, off int64) (int, error) {
	if off < 0 || int64(len(p)) > b.Len()-off {
		return 0, named("write", fmt.Errorf("%w: %d bytes at offset %d of a buffer of %d", fault.Invalid, len(p), off, b.Len()))
	}
	buffer := hmem.Span(b).Buffer()
	if err := buffer.Store(p, off); err != nil {
		return 0, named("write", err)
	}
	return len(p), nil
}

func named(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("hmem: %s: %w", op, err)
}
