//go:build amd64 || arm64

package rdma

import (
	"cmp"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// function is an entry point that is not on the data path.
type function struct {
	name    string
	address uintptr
}

type library struct {
	name      string
	functions []*function
}

func (l *library) declare(name string) *function {
	f := &function{name: name}
	l.functions = append(l.functions, f)
	return f
}

var (
	verbs = &library{name: "libibverbs.so.1"}
	cm    = &library{name: "librdmacm.so.1"}

	errnoLocation = verbs.declare("__errno_location")

	getDeviceList      = verbs.declare("ibv_get_device_list")
	freeDeviceList     = verbs.declare("ibv_free_device_list")
	queryDevice        = verbs.declare("ibv_query_device")
	queryPort          = verbs.declare("ibv_query_port")
	allocPD            = verbs.declare("ibv_alloc_pd")
	regMR              = verbs.declare("ibv_reg_mr")
	deregMR            = verbs.declare("ibv_dereg_mr")
	createCompChannel  = verbs.declare("ibv_create_comp_channel")
	destroyCompChannel = verbs.declare("ibv_destroy_comp_channel")
	createCQ           = verbs.declare("ibv_create_cq")
	destroyCQ          = verbs.declare("ibv_destroy_cq")
	getCQEvent         = verbs.declare("ibv_get_cq_event")
	ackCQEvents        = verbs.declare("ibv_ack_cq_events")
	createSRQ          = verbs.declare("ibv_create_srq")
	destroySRQ         = verbs.declare("ibv_destroy_srq")
	modifyQP           = verbs.declare("ibv_modify_qp")
	createAH           = verbs.declare("ibv_create_ah")
	createAHFromWC     = verbs.declare("ibv_create_ah_from_wc")
	destroyAH          = verbs.declare("ibv_destroy_ah")
	wcStatusStr        = verbs.declare("ibv_wc_status_str")
	getAsyncEvent      = verbs.declare("ibv_get_async_event")
	ackAsyncEvent      = verbs.declare("ibv_ack_async_event")
	regMRWithOptions   = &function{name: "ibv_reg_mr_iova2"}  // since rdma-core 28
	regDMABufMR        = &function{name: "ibv_reg_dmabuf_mr"} // since rdma-core 34

	createEventChannel  = cm.declare("rdma_create_event_channel")
	destroyEventChannel = cm.declare("rdma_destroy_event_channel")
	getCMEvent          = cm.declare("rdma_get_cm_event")
	ackCMEvent          = cm.declare("rdma_ack_cm_event")
	eventStr            = cm.declare("rdma_event_str")
	createID            = cm.declare("rdma_create_id")
	destroyID           = cm.declare("rdma_destroy_id")
	setOption           = cm.declare("rdma_set_option")
	bindAddr            = cm.declare("rdma_bind_addr")
	listen              = cm.declare("rdma_listen")
	resolveAddr         = cm.declare("rdma_resolve_addr")
	resolveRoute        = cm.declare("rdma_resolve_route")
	createQP            = cm.declare("rdma_create_qp")
	destroyQP           = cm.declare("rdma_destroy_qp")
	connect             = cm.declare("rdma_connect")
	accept              = cm.declare("rdma_accept")
)

// Load loads the libraries, or says why it cannot. Nothing else works before it.
var Load = sync.OnceValue(func() error {
	if err := cmp.Or(verbs.load(), cm.load()); err != nil {
		return lack("install libibverbs1, librdmacm1 and ibverbs-providers, or on Red Hat libibverbs and librdmacm", "rdma-core cannot be loaded (%v)", err)
	}
	return nil
})

func (l *library) load() error {
	handle, err := purego.Dlopen(l.name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return err
	}
	for _, f := range l.functions {
		f.address, err = purego.Dlsym(handle, f.name)
		if err != nil {
			return fmt.Errorf("%s lacks %s", l.name, f.name)
		}
	}
	if l == verbs {
		regMRWithOptions.address, _ = purego.Dlsym(handle, regMRWithOptions.name)
		regDMABufMR.address, _ = purego.Dlsym(handle, regDMABufMR.name)
	}
	return nil
}

// call returns the function's result, and the errno that it left.
//
//go:uintptrescapes
func (f *function) call(args ...uintptr) (uintptr, unix.Errno) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	location, _, _ := purego.SyscallN(errnoLocation.address)
	errno := at[int32](location)
	*errno = 0
	result, _, _ := purego.SyscallN(f.address, args...)
	return result, unix.Errno(*errno)
}

// do calls a function that returns 0, or else -1 or an errno.
//
//go:uintptrescapes
func (f *function) do(args ...uintptr) error {
	result, errno := f.call(args...)
	switch code := int32(result); {
	case code == 0:
		return nil
	case code > 0:
		errno = unix.Errno(code)
	}
	return f.failure(errno)
}

// make calls a function that returns a pointer, or else NULL.
//
//go:uintptrescapes
func (f *function) make(args ...uintptr) (uintptr, error) {
	result, errno := f.call(args...)
	if result == 0 {
		return 0, f.failure(errno)
	}
	return result, nil
}

// free calls a destructor. It fails only if the device has gone, with its resources.
func (f *function) free(object uintptr) { _, _ = f.call(object) }

func (f *function) text(code uintptr) string {
	result, _ := f.call(code)
	return unix.BytePtrToString(at[byte](result))
}

func (f *function) failure(errno unix.Errno) error {
	err := fmt.Errorf("%s: %w", f.name, cmp.Or(errno, unix.EIO))
	if errno == unix.ENOMEM {
		if limit, limited := LockLimit(); limited {
			return fmt.Errorf("%w, and %w", err, lowLockLimit(limit))
		}
	}
	return err
}

// at returns a pointer to memory that is C's.
func at[T any](address uintptr) *T { return *(**T)(unsafe.Pointer(&address)) }

// addressOf is for memory that is C's, or that is on Go's heap and stays reachable.
func addressOf[T any](p *T) uintptr { return uintptr(unsafe.Pointer(p)) }
