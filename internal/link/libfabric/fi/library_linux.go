//go:build amd64 || arm64

package fi

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// Go pointers reach libfabric only as arguments of call and object.call, which keep
// them on the heap and alive, or from within an Endpoint. It keeps none.

const libraryName = "libfabric.so.1"

// The releases that changed what is asked for, and the one whose manual is followed.
const (
	firstWithRegModes = 1<<16 | 5
	firstToEndReads   = 1<<16 | 18 // over tcp: see readsOf
	newestKnown       = 1<<16 | 17
)

var library struct {
	version                                      uint32
	getinfo, dupinfo, freeinfo, fabric, strerror uintptr
	strdup                                       uintptr
	uncached                                     bool // we loaded it first, and turned its cache of registrations off
}

var load = sync.OnceValue(func() error {
	defer keepSignals()()
	const onlyIfLoaded = 4 // RTLD_NOLOAD
	_, absent := purego.Dlopen(libraryName, purego.RTLD_NOW|onlyIfLoaded)
	library.uncached = absent != nil
	handle, err := purego.Dlopen(libraryName, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return fmt.Errorf("%w (install libfabric, or put its directory in LD_LIBRARY_PATH)", err)
	}
	var version uintptr
	for name, to := range map[string]*uintptr{
		"fi_version": &version, "fi_getinfo": &library.getinfo, "fi_dupinfo": &library.dupinfo, "fi_freeinfo": &library.freeinfo,
		"fi_fabric": &library.fabric, "fi_strerror": &library.strerror, "strdup": &library.strdup,
	} {
		*to, err = purego.Dlsym(handle, name)
		if err != nil {
			return fmt.Errorf("%s lacks %s", libraryName, name)
		}
	}
	library.version = uint32(call(version))
	return initialize(handle)
})

// Version loads the library, and returns its release.
func Version() (string, error) {
	if err := load(); err != nil {
		return "", err
	}
	return fmt.Sprintf("%d.%d", library.version>>16, library.version&0xffff), nil
}

//go:uintptrescapes
func call(function uintptr, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(function, args...)
	return result
}

// call calls a method that returns an int, and takes the object first.
//
//go:uintptrescapes
func (o *object) call(m method, args ...uintptr) error {
	return status(m.name, call(o.function(m), append([]uintptr{o.address()}, args...)...))
}

func status(name string, result uintptr) error {
	if code := int32(result); code < 0 {
		return fmt.Errorf("%s: %w", name, Errno(-code))
	}
	return nil
}

// pointer types an address in C's memory.
func pointer[T any](address uintptr) *T { return *(**T)(unsafe.Pointer(&address)) }

func cString(s string) unsafe.Pointer { return unsafe.Pointer(&append([]byte(s), 0)[0]) }

// Errno is an FI_E* code.
type Errno int32

// Unwrap returns the system's code, since libfabric's first 256 are those.
func (e Errno) Unwrap() error { return unix.Errno(e) }

func (e Errno) Error() string {
	return unix.BytePtrToString(pointer[byte](call(library.strerror, uintptr(e))))
}
