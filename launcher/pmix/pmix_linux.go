//go:build amd64 || arm64

package pmix

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/job"
)

func init() { job.LoadPMIx = load }

// Go's memory reaches libpmix only as arguments of calls that copy what they keep. The
// layouts and numbers are those of pmix_common.h, and the same from version 2 on.

type proc struct {
	namespace [256]byte
	rank      uint32
}

type value struct {
	kind uint16
	data [3]uint64
}

type info struct {
	key   [512]byte
	_     uint32 // flags
	value value
}

const (
	kindBool     = 1
	kindString   = 3
	kindUint32   = 14
	scopeGlobal  = 3
	rankWildcard = math.MaxUint32 - 1
)

// client is a job.Store.
type client struct {
	init     func(self *proc, directives *info, n uintptr) int32
	finalize func(directives *info, n uintptr) int32
	put      func(scope uint8, key string, v *value) int32
	commit   func() int32
	fence    func(procs *proc, n uintptr, directives *info, m uintptr) int32
	get      func(of *proc, key string, directives *info, n uintptr, v **value) int32
	describe func(status int32) string
	free     func(unsafe.Pointer)

	self proc
	err  error
}

const libraryName = "libpmix.so.2"

func load() (job.Store, error) {
	handle, err := purego.Dlopen(libraryName, purego.RTLD_NOW|purego.RTLD_GLOBAL) // its plug-ins look for its symbols
	if err != nil {
		return nil, fmt.Errorf("%w: %s", job.ErrNoPMIx, err.Error())
	}
	c := new(client)
	for name, function := range map[string]any{
		"PMIx_Init": &c.init, "PMIx_Finalize": &c.finalize, "PMIx_Put": &c.put, "PMIx_Commit": &c.commit,
		"PMIx_Fence": &c.fence, "PMIx_Get": &c.get, "PMIx_Error_string": &c.describe, "free": &c.free,
	} {
		address, err := purego.Dlsym(handle, name)
		if err != nil {
			return nil, fmt.Errorf("%w: %s lacks %s", job.ErrNoPMIx, libraryName, name)
		}
		purego.RegisterFunc(function, address)
	}
	return c, nil
}

// check records the first failure, and reports whether there has been none.
func (c *client) check(call string, status int32) bool {
	if status != 0 && c.err == nil {
		c.err = fmt.Errorf("%s: %s (%d)", call, c.describe(status), status)
	}
	return c.err == nil
}

func (c *client) Open() (rank, size int, name string, err error) {
	if !c.check("PMIx_Init", c.init(&c.self, nil, 0)) {
		return 0, 0, "", fmt.Errorf("reaching the launcher: %w", c.err)
	}
	c.read(rankWildcard, "pmix.job.size", kindUint32, func(v *value) { size = int(uint32(v.data[0])) })
	if c.err != nil {
		return 0, 0, "", c.Close()
	}
	return int(c.self.rank), size, unix.ByteSliceToString(c.self.namespace[:]), nil
}

func (c *client) Put(key, text string) {
	if c.err != nil {
		return
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	start := &append([]byte(text), 0)[0]
	pinner.Pin(start)
	c.check("PMIx_Put", c.put(scopeGlobal, key, &value{kindString, [3]uint64{uint64(uintptr(unsafe.Pointer(start)))}}))
}

func (c *client) Fence() {
	collect := info{value: value{kindBool, [3]uint64{1}}}
	copy(collect.key[:], "pmix.collect")
	if c.err == nil && c.check("PMIx_Commit", c.commit()) {
		c.check("PMIx_Fence", c.fence(nil, 0, &collect, 1))
	}
}

func (c *client) Get(rank int, key string) (text string) {
	c.read(uint32(rank), key, kindString, func(v *value) {
		start := *(**byte)(unsafe.Pointer(&v.data[0]))
		text = unix.BytePtrToString(start)
		c.free(unsafe.Pointer(start))
	})
	return text
}

func (c *client) read(rank uint32, key string, kind uint16, use func(*value)) {
	var v *value
	if c.err != nil || !c.check("PMIx_Get of "+key, c.get(&proc{c.self.namespace, rank}, key, nil, 0, &v)) {
		return
	}
	if v == nil || v.kind != kind {
		c.err = errors.New("PMIx has a value of the wrong type for " + key)
		return
	}
	use(v)
	c.free(unsafe.Pointer(v))
}

func (c *client) Close() error {
	c.check("PMIx_Finalize", c.finalize(nil, 0))
	return c.err
}
