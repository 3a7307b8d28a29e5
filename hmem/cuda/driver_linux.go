//go:build amd64 || arm64

package cuda

import (
	"cmp"
	"fmt"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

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

func (driver) Devices(from int) ([]int, error) {
	count, err := deviceCount()
	var used, unused []int
	for i := range count {
		ordinal := (from%count + i) % count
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
	attributes [len(attributes)]int32
	results    [len(attributes)]unsafe.Pointer
	values     [len(attributes)]uint64 // a narrower one fills the low bytes
}

var attributes = [...]int32{
	attributeMemoryType, attributeOrdinal, attributeBufferID, attributeRangeStart, attributeRangeSize,
	attributeManaged, attributeLegacyIPC, attributeBlockID,
}

func (driver) Locate(address uintptr) (hmem.Allocation, error) {
	q, n := &query{attributes: attributes}, len(attributes)
	for i := range q.results {
		q.results[i] = unsafe.Pointer(&q.values[i])
	}
	if version < 12000 { // it may not know the last
		n--
	}
	err := cuPointerGetAttributes.call(uintptr(n), uintptr(unsafe.Pointer(&q.attributes)), uintptr(unsafe.Pointer(&q.results)), address)
	v := &q.values
	if err != nil || v[0] != memoryTypeDevice {
		return hmem.Allocation{}, err
	}
	return hmem.Allocation{
		Device: int(int32(v[1])), ID: v[2], Base: uintptr(v[3]), Size: int64(v[4]),
		Managed: v[5] != 0, Virtual: v[5] == 0 && v[6] == 0, Block: v[7],
	}, nil
}

func (driver) Describe(ordinal int) hmem.Description {
	var name, bus [256]byte
	if device, err := deviceAt(ordinal); err == nil { // a text that cannot be had stays empty
		_ = cuDeviceGetName.call(uintptr(unsafe.Pointer(&name)), uintptr(len(name)), device)
		_ = cuDeviceGetPCIBusID.call(uintptr(unsafe.Pointer(&bus)), uintptr(len(bus)), device)
	}
	return hmem.Description{
		Model: fmt.Sprintf("%s, CUDA %d.%d", cmp.Or(unix.ByteSliceToString(name[:]), "a device"), version/1000, version%1000/10),
		BusID: strings.ToLower(unix.ByteSliceToString(bus[:])),
	}
}

func (driver) Open(ordinal int) (hmem.Device, error) {
	count, err := deviceCount()
	if err != nil {
		return nil, err
	}
	if ordinal >= count {
		return nil, fmt.Errorf("this process sees only %d", count)
	}
	c := &primary{ordinal: ordinal}
	c.device, err = deviceAt(ordinal)
	if err != nil {
		return nil, err
	}
	defer relax()()
	if err := cuDevicePrimaryCtxRetain.call(uintptr(unsafe.Pointer(&c.context)), c.device); err != nil {
		return nil, err
	}
	return c, nil
}
