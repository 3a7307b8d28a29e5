//go:build amd64 || arm64

package cuda

import (
	"errors"
	"unsafe"

	"github.com/weft/weft/internal/hmem"
)

var (
	cuEventCreate       = declare("cuEventCreate")
	cuEventRecord       = declare("cuEventRecord")
	cuEventQuery        = declare("cuEventQuery")
	cuStreamIsCapturing = declare("cuStreamIsCapturing")
	cuStreamWaitValue32 = optional("cuStreamWaitValue32_v2") // since CUDA 11.7

	cuFlushGPUDirectRDMAWrites = optional("cuFlushGPUDirectRDMAWrites") // since CUDA 11.3
)

const (
	eventDisableTiming = 2
	waitAtLeast        = 0

	resultNotReady        = 600
	resultCaptureImplicit = 906
)

var errCapturing = errors.New("the buffer's stream is part of a graph capture, which cannot hold a transfer: name another stream with On, or call Ready")

// enqueue runs a call that adds to a stream of the program's. During a capture that would
// become part of the graph, or ruin it.
func (c *primary) enqueue(stream uintptr, add func() error) error {
	return c.within(func() error {
		var status int32
		switch err := cuStreamIsCapturing.call(stream, uintptr(unsafe.Pointer(&status))); {
		case errors.Is(err, failure{cuStreamIsCapturing, resultCaptureImplicit}) || err == nil && status != 0:
			return errCapturing
		case err != nil:
			return err
		}
		return add()
	})
}

type event struct {
	in     *primary
	handle uintptr // CUevent
}

func (c *primary) NewEvent() (hmem.Event, error) {
	e := &event{in: c}
	if err := c.call(cuEventCreate, uintptr(unsafe.Pointer(&e.handle)), eventDisableTiming); err != nil {
		return nil, err
	}
	return e, nil
}

func (e *event) Record(stream uintptr) error {
	return e.in.enqueue(stream, func() error { return cuEventRecord.call(e.handle, stream) })
}

func (e *event) Reached() (bool, error) {
	err := e.in.call(cuEventQuery, e.handle)
	if errors.Is(err, failure{cuEventQuery, resultNotReady}) {
		return false, nil
	}
	return err == nil, err
}

func (c *primary) ShowRemoteWrites() {
	const currentContext, toOwner = 0, 100
	_ = c.call(cuFlushGPUDirectRDMAWrites, currentContext, toOwner) // a device that no adapter can write may lack it
}

// Hold relies on pinned memory having the same address for the device as for the host.
func (c *primary) Hold(stream, word uintptr, value uint32) error {
	return c.enqueue(stream, func() error { return cuStreamWaitValue32.call(stream, word, uintptr(value), waitAtLeast) })
}
