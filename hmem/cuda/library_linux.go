//go:build amd64 || arm64

package cuda

import (
	"cmp"
	"fmt"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// Go pointers reach the driver only as arguments of call and primary.call, which
// keep them on the heap and alive, or as hmem.Queue's contract allows. The driver
// keeps none.

const libraryName = "libcuda.so.1"

// function is an entry point of the driver API. All return a CUresult.
type function struct {
	name    string
	address uintptr
}

var functions, optionals []*function

// optional declares a function that a driver may lack.
func optional(name string) *function {
	f := &function{name: name}
	optionals = append(optionals, f)
	return f
}

func declare(name string) *function {
	f := &function{name: name}
	functions = append(functions, f)
	return f
}

var (
	cuInit                     = declare("cuInit")
	cuGetErrorName             = declare("cuGetErrorName")
	cuGetErrorString           = declare("cuGetErrorString")
	cuDriverGetVersion         = declare("cuDriverGetVersion")
	cuDeviceGetCount           = declare("cuDeviceGetCount")
	cuDeviceGet                = declare("cuDeviceGet")
	cuDeviceGetName            = declare("cuDeviceGetName")
	cuDevicePrimaryCtxGetState = declare("cuDevicePrimaryCtxGetState")
	cuDevicePrimaryCtxRetain   = declare("cuDevicePrimaryCtxRetain")
	cuDevicePrimaryCtxRelease  = declare("cuDevicePrimaryCtxRelease_v2")
	cuCtxPushCurrent           = declare("cuCtxPushCurrent_v2")
	cuCtxPopCurrent            = declare("cuCtxPopCurrent_v2")
	cuPointerGetAttributes     = declare("cuPointerGetAttributes")
	cuPointerGetAttribute      = declare("cuPointerGetAttribute")
	cuPointerSetAttribute      = declare("cuPointerSetAttribute")
	cuMemAlloc                 = declare("cuMemAlloc_v2")
	cuMemFree                  = declare("cuMemFree_v2")
	cuMemGetAddressRange       = declare("cuMemGetAddressRange_v2")
	cuMemHostAlloc             = declare("cuMemHostAlloc")
	cuMemFreeHost              = declare("cuMemFreeHost")
	cuMemcpyHtoDAsync          = declare("cuMemcpyHtoDAsync_v2")
	cuMemcpyDtoHAsync          = declare("cuMemcpyDtoHAsync_v2")
	cuMemcpyDtoDAsync          = declare("cuMemcpyDtoDAsync_v2")
	cuStreamCreate             = declare("cuStreamCreateWithPriority")
	cuStreamSynchronize        = declare("cuStreamSynchronize")
	cuStreamDestroy            = declare("cuStreamDestroy_v2")
	cuIpcGetMemHandle          = declare("cuIpcGetMemHandle")
	cuIpcOpenMemHandle         = declare("cuIpcOpenMemHandle_v2")
	cuIpcCloseMemHandle        = declare("cuIpcCloseMemHandle")
	cuDeviceGetPCIBusID        = declare("cuDeviceGetPCIBusId")
	cuExchangeCaptureMode      = declare("cuThreadExchangeStreamCaptureMode")
)

// The driver API's constants.
const (
	attributeMemoryType    = 2
	attributeDevicePointer = 3
	attributeSyncMemops    = 6
	attributeBufferID      = 7
	attributeManaged       = 8
	attributeOrdinal       = 9
	attributeLegacyIPC     = 10
	attributeRangeStart    = 11
	attributeRangeSize     = 12
	attributeBlockID       = 20

	memoryTypeDevice     = 2
	hostAllocPortable    = 1
	streamNonBlocking    = 1
	lazyEnablePeerAccess = 1
	captureRelaxed       = 2
)

func loadLibrary() error {
	library, err := purego.Dlopen(libraryName, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return fmt.Errorf("%w (install NVIDIA's driver, or give the container a GPU)", err)
	}
	for _, f := range functions {
		f.address, err = purego.Dlsym(library, f.name)
		if err != nil {
			return fmt.Errorf("%s lacks %s (install a driver for CUDA 11.1 or later)", libraryName, f.name)
		}
	}
	for _, f := range optionals {
		f.address, _ = purego.Dlsym(library, f.name)
	}
	return cmp.Or(cuInit.call(0), cuDriverGetVersion.call(uintptr(unsafe.Pointer(&version))))
}

// version is the driver's, as 12080 for CUDA 12.8.
var version int32

// call calls a function that needs no context.
//
//go:uintptrescapes
func (f *function) call(args ...uintptr) error {
	if f.address == 0 {
		return fmt.Errorf("%s lacks %s (install a later driver)", libraryName, f.name)
	}
	result, _, _ := purego.SyscallN(f.address, args...)
	if code := int32(result); code != 0 {
		return failure{f, code}
	}
	return nil
}

// failure is a CUresult other than success.
type failure struct {
	function *function
	code     int32
}

func (f failure) Error() string { return f.function.name + ": " + describeResult(f.code) }

func describeResult(code int32) string {
	var name, text *byte // they stay nil for a code that the driver does not know
	purego.SyscallN(cuGetErrorName.address, uintptr(code), uintptr(unsafe.Pointer(&name)))
	purego.SyscallN(cuGetErrorString.address, uintptr(code), uintptr(unsafe.Pointer(&text)))
	if name == nil || text == nil {
		return fmt.Sprintf("error %d", code)
	}
	return fmt.Sprintf("%s (%s)", unix.BytePtrToString(text), unix.BytePtrToString(name))
}
