//go:build amd64 || arm64

package cuda

import (
	"fmt"
	"unsafe"

	"github.com/weft/weft/internal/hmem"
)

func init() { hmem.Register(hmem.CUDA, driver{}) }

type driver struct{}

func (driver) Name() string { return "CUDA" }

func (driver) Load() error { return loadLibrary() }

func deviceCount() (int, error) {
	var count int32
	err := cuDeviceGetCount.call(uintptr(unsafe.Pointer(&count)))
	return int(count), err
}

// deviceAt returns the CUdevice with that ordinal.
func deviceAt(ordinal int) (uintptr, error) {
	var id int32
	err := cuDeviceGet.call(uintptr(unsafe.Pointer(&id)), uintptr(ordinal))
	return uintptr(id), err
}

func (driver) Devices() ([]int, error) {
	count, err := deviceCount()
	var used, unused []int
	for ordinal := range count {
		var flags, active int32
		id, err := deviceAt(ordinal)
		if err == nil && cuDevicePrimaryCtxGetState.call(id, uintptr(unsafe.Pointer(&flags)), uintptr(unsafe.Pointer(&active))) == nil && active != 0 {
			used = append(used, ordinal)
		} else {
			unused = append(unused, ordinal)
		}
	}
	return append(used, unused...), err
}

// query is the arguments and results of cuPointerGetAttributes. It points only
// into itself, so it all stays alive together.
type query struct {
	attributes     [5]int32
	results        [5]unsafe.Pointer
	kind, ordinal  int32
	id, base, size uint64
}

func (driver) Locate(address uintptr) (hmem.Allocation, error) {
	q := &query{attributes: [...]int32{attributeMemoryType, attributeOrdinal, attributeBufferID, attributeRangeStart, attributeRangeSize}}
	q.results = [...]unsafe.Pointer{unsafe.Pointer(&q.kind), unsafe.Pointer(&q.ordinal), unsafe.Pointer(&q.id), unsafe.Pointer(&q.base), unsafe.Pointer(&q.size)}
	err := cuPointerGetAttributes.call(uintptr(len(q.results)), uintptr(unsafe.Pointer(&q.attributes)), uintptr(unsafe.Pointer(&q.results)), address)
	if err != nil || q.kind != memoryTypeDevice {
		return hmem.Allocation{}, err
	}
	return hmem.Allocation{Device: int(q.ordinal), Base: uintptr(q.base), Size: int64(q.size), ID: q.id}, nil
}

func (driver) Open(ordinal int) (hmem.Device, error) {
	count, err := deviceCount()
	if err != nil {
		return nil, err
	}
	if ordinal >= count {
		return nil, fmt.Errorf("this process sees only %d", count)
	}
	c := new(primary)
	if c.device, err = deviceAt(ordinal); err != nil {
		return nil, err
	}
	if err := cuDevicePrimaryCtxRetain.call(uintptr(unsafe.Pointer(&c.context)), c.device); err != nil {
		return nil, err
	}
	return c, nil
}
