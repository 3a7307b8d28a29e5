//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/internal/param"
	"github.com/weft/weft/ofi"
)

// endpoint is an endpoint, an alias of one, or a context that takes operations.
type endpoint struct {
	handle
	*ofi.Endpoint
	domain  *domain
	info    *ofi.Info
	stated  ofi.Caps // see statedCaps
	request *request // that it was opened from
	hasEQ   bool

	original *endpoint // of an alias
	aliases  atomic.Int32
	// own stands in for the usual flags of each direction, in an alias or with
	// FI_TRIGGER. The C half knows whether there are any.
	own map[ofi.Flags]ofi.Flags
}

// subjects leads from what an event names to its handle.
var subjects sync.Map

func (d *domain) publishEndpoint(inner *ofi.Endpoint, info *ofi.Info, stated ofi.Caps, class C.size_t, context C.uintptr_t) *endpoint {
	e := &endpoint{Endpoint: inner, domain: d, info: info, stated: stated}
	c := (*C.struct_object)(unsafe.Pointer(publish(e, class, context)))
	c.finds_devices, c.directs_only_tagged = C.bool(d.findsDevices()), C.bool(directsOnlyTagged(stated))
	return e
}

//export weftOpenEndpoint
func weftOpenEndpoint(p unsafe.Pointer, c *C.struct_fi_info, out **C.struct_fid, context C.uintptr_t) C.int {
	const op = "endpoint"
	d := self[*domain](p)
	info, err := infoOf(op, c)
	if err != nil || c == nil {
		return status(errors.Join(err, refusal(op, ofi.EINVAL, "the fi_info is null or bad")))
	}
	if pep, err := lookUp[*passive](op, pointerAt(&c.handle)); err == nil {
		info.SrcAddr = pep.handOver()
	}
	d.widen(info)
	inner, err := d.OpenEndpoint(info)
	if err != nil {
		return status(err)
	}
	e := d.publishEndpoint(inner, info, statedCaps(c), C.FI_CLASS_EP, context)
	e.request, _ = lookUp[*request](op, pointerAt(&c.handle))
	if e.request != nil {
		e.request.adopted.Store(true)
	}
	e.joinBypass(d, inner)
	subjects.Store(inner, &e.handle)
	give(out, e.fid)
	return 0
}

// widen adds to an endpoint's capabilities. NVSHMEM asks for FI_HMEM for its domain alone.
func (d *domain) widen(info *ofi.Info) { info.Caps = tolerant(info) | d.info.Caps&ofi.CapHMEM }

func (e *endpoint) close() error {
	switch n := e.aliases.Load(); {
	case n > 0:
		return refusal("close", ofi.EBUSY, "the endpoint has %d aliases open", n)
	case e.original != nil:
		e.original.aliases.Add(-1)
		return nil
	}
	subjects.Delete(e.Endpoint)
	if e.request != nil {
		e.request.end()
	}
	return e.Close()
}

func (e *endpoint) bind(other object, flags ofi.Flags) error {
	switch o := other.(type) {
	case *addressVector:
		return e.BindAV(o.AV)
	case *completionQueue:
		if flags&^ofi.FlagSelectiveCompletion == 0 { // libfabric's providers bind nothing, and succeed
			return nil
		}
		return e.BindCQ(o.CQ, flags)
	case *counter:
		if flags == 0 { // likewise
			return nil
		}
		return e.BindCounter(o.Counter, flags&^(ofi.FlagMsg|ofi.FlagRMA|ofi.FlagTagged|ofi.FlagAtomic))
	case *eventQueue:
		e.hasEQ = true
		return e.BindEQ(o.EQ)
	case *sharedTx:
		return e.BindSharedTx(o.SharedTx)
	case *endpoint:
		return e.BindSharedRx(o.Endpoint)
	case *region: // it serves every endpoint of its domain already
		return nil
	}
	return e.handle.bind(other, flags)
}

// inherit gives an endpoint that is about to raise events its domain's queue, if it has none.
func (e *endpoint) inherit() {
	if e.original != nil {
		e.original.inherit()
	} else if !e.hasEQ && e.domain.eq != nil {
		_ = e.bind(e.domain.eq, 0) // the call that needs one says that there is none
	}
}

func (e *endpoint) enable() error {
	if e.info.EP.Type == ofi.EPMsg {
		e.inherit()
	}
	return e.Enable()
}

// enablesAfter reports whether a receive that failed is worth posting again. A program may leave
// the enabling to fi_connect or fi_accept, and post its receives before them all the same.
func (e *endpoint) enablesAfter(err error) bool {
	return e.info.EP.Type == ofi.EPMsg && errors.Is(err, ofi.EOPBADSTATE) && e.enable() == nil
}

const directions = ofi.FlagTransmit | ofi.FlagRecv

func (e *endpoint) control(command C.int, arg unsafe.Pointer) error {
	if command == C.FI_ENABLE {
		return e.enable()
	}
	var flags ofi.Flags
	switch command {
	case C.FI_GETOPSFLAG, C.FI_SETOPSFLAG:
		flags = *(*ofi.Flags)(arg)
	case C.FI_ALIAS:
		flags = ofi.Flags((*C.struct_fi_alias)(arg).flags)
	default:
		return e.handle.control(command, arg)
	}
	direction := flags & directions
	flags = usual(direction, flags) | direction
	switch {
	case direction == 0 || direction == directions:
		return refusal("control", ofi.EINVAL, "the flags must have either FI_TRANSMIT or FI_RECV")
	case command == C.FI_GETOPSFLAG:
		*(*ofi.Flags)(arg) = e.usualFlags(direction)
	case command == C.FI_ALIAS && pointerAt(&(*C.struct_fi_alias)(arg).fid) == nil:
		return refusal("alias", ofi.EINVAL, "the place for the alias is null")
	case command == C.FI_ALIAS:
		alias := e.domain.publishEndpoint(e.Endpoint, e.info, e.stated, e.fid.fclass, C.uintptr_t(contextAt(&e.fid.context)))
		alias.original = e
		alias.setOwn(direction^directions, e.usualFlags(direction^directions))
		alias.setOwn(direction, flags)
		e.aliases.Add(1)
		give((*C.struct_fi_alias)(arg).fid, alias.fid)
	case e.own != nil || flags&ofi.FlagTrigger != 0:
		e.setOwn(direction, flags)
	default:
		return e.SetOpFlags(flags)
	}
	return nil
}

func (e *endpoint) setOwn(direction, flags ofi.Flags) {
	if e.own == nil {
		e.own = make(map[ofi.Flags]ofi.Flags)
		(*C.struct_object)(unsafe.Pointer(e.fid)).own_flags = true
	}
	e.own[direction] = flags &^ directions
}

func (e *endpoint) usualFlags(direction ofi.Flags) ofi.Flags {
	if flags, ok := e.own[direction]; ok {
		return flags
	}
	return e.OpFlags(direction)
}

//export weftCancel
func weftCancel(p unsafe.Pointer, context C.uint64_t) C.ssize_t {
	e, ok := self[object](p).(*endpoint)
	if !ok {
		return -C.FI_ENOSYS
	}
	if err := e.Cancel(uint64(context)); !errors.Is(err, ofi.ENOENT) { // one that has just completed is no failure
		return C.ssize_t(status(err))
	}
	return 0
}

// The options that came after libfabric 1.17.
const (
	optionCUDAPermitted, optionSharedMemoryPermitted = 10, 11
	optionFirewalled                                 = 20
	optionMaxMsg, optionMaxRMA, optionMaxAtomic      = 12, 14, 15
	optionInjectMsg, optionInjectAtomic              = 16, 19
)

func (e *endpoint) option(name C.int) (value int64, ok bool) {
	switch {
	case name == C.FI_OPT_MIN_MULTI_RECV:
		return int64(e.MinMultiRecv()), true
	case name >= optionMaxMsg && name <= optionMaxRMA:
		return e.info.EP.MaxMsgSize, true
	case name == optionMaxAtomic:
		n, _ := e.domain.QueryAtomic(ofi.Uint8, ofi.AtomicSum, 0)
		return int64(n), true
	}
	return int64(e.info.Tx.InjectSize), name >= optionInjectMsg && name <= optionInjectAtomic
}

//export weftGetOption
func weftGetOption(p unsafe.Pointer, level, name C.int, to unsafe.Pointer, size *C.size_t) C.int {
	if level == C.FI_OPT_ENDPOINT && name == optionFirewalled {
		var behind [C.sizeof_int]byte
		if param.Firewalled.Get() {
			behind[0] = 1
		}
		if *size == 1 { // the header calls it a bool, and libfabric's tcp takes an int
			return status(putSized("getopt", behind[:1], to, size))
		}
		return status(putSized("getopt", behind[:], to, size))
	}
	value, ok := int64(ofi.MaxConnData), name == C.FI_OPT_CM_DATA_SIZE
	if e, active := self[object](p).(*endpoint); active && !ok {
		value, ok = e.option(name)
	}
	if !ok || level != C.FI_OPT_ENDPOINT {
		return status(refusal("getopt", ofi.ENOPROTOOPT, "there is no option %d", name))
	}
	return status(putSized("getopt", ofi.BytesOf([]int64{value}), to, size))
}

//export weftSetOption
func weftSetOption(p unsafe.Pointer, level, name C.int, from unsafe.Pointer, size C.size_t) C.int {
	const op = "setopt"
	var limit int64
	e, ok := self[object](p).(*endpoint)
	if ok && level == C.FI_OPT_ENDPOINT && (name == optionCUDAPermitted || name == optionSharedMemoryPermitted) {
		return status(e.permit(name, bytesAt(from, size)))
	}
	if ok {
		limit, ok = e.option(name)
	}
	switch {
	case !ok || level != C.FI_OPT_ENDPOINT:
		return status(refusal(op, ofi.ENOPROTOOPT, "there is no option %d to set", name))
	case size != C.sizeof_size_t:
		return status(refusal(op, ofi.EINVAL, "option %d is a size_t", name))
	case name == C.FI_OPT_MIN_MULTI_RECV:
		return status(e.SetMinMultiRecv(*(*int)(from)))
	case *(*uint64)(from) > uint64(limit): // a lower one is only a promise
		return status(refusal(op, ofi.EINVAL, "option %d is at most %d", name, limit))
	}
	return 0
}

// permit sets an option by which a program may forbid a way of moving bytes.
func (e *endpoint) permit(name C.int, value []byte) error {
	const op = "setopt"
	switch {
	case len(value) != 1:
		return refusal(op, ofi.EINVAL, "option %d is a bool", name)
	case value[0] != 0:
	case name == optionCUDAPermitted && e.domain.hasDevices():
		return refusal(op, ofi.EOPNOTSUPP, "Weft calls CUDA to move device memory, so FI_OPT_CUDA_API_PERMITTED cannot be false")
	case name == optionSharedMemoryPermitted && slices.Contains(strings.Split(e.info.Fabric.ProvName, ","), "shm"):
		return refusal(op, ofi.EOPNOTSUPP, "an open endpoint keeps shm: leave it out of %s", param.PluginProvider.Name())
	}
	return nil
}

type scalable struct {
	handle
	*ofi.ScalableEndpoint
	domain *domain
	info   *ofi.Info
	stated ofi.Caps // see statedCaps
}

func (s *scalable) close() error { return s.Close() }

func (s *scalable) bind(other object, flags ofi.Flags) error {
	switch o := other.(type) {
	case *addressVector:
		return s.BindAV(o.AV)
	case *eventQueue, *region: // it has no events, and every region serves it already
		return nil
	}
	return s.handle.bind(other, flags)
}

func (s *scalable) control(command C.int, arg unsafe.Pointer) error {
	if command == C.FI_ENABLE { // each context is enabled by itself
		return nil
	}
	return s.handle.control(command, arg)
}

//export weftOpenScalable
func weftOpenScalable(p unsafe.Pointer, c *C.struct_fi_info, out **C.struct_fid, context C.uintptr_t) C.int {
	s := &scalable{domain: self[*domain](p)}
	var err error
	if s.info, err = infoOf("scalable_ep", c); err != nil {
		return status(err)
	}
	s.stated = statedCaps(c)
	s.domain.widen(s.info)
	if s.ScalableEndpoint, err = s.domain.OpenScalableEndpoint(s.info); err == nil {
		give(out, publish(s, C.FI_CLASS_SEP, context))
	}
	return status(err)
}

//export weftOpenContext
func weftOpenContext(p unsafe.Pointer, class C.size_t, index C.int, tx *C.struct_fi_tx_attr, rx *C.struct_fi_rx_attr, out **C.struct_fid, context C.uintptr_t) C.int {
	s, ok := self[object](p).(*scalable)
	if !ok {
		return status(refusal("context", ofi.ENOSYS, "only a scalable endpoint has contexts"))
	}
	info := s.info.Clone()
	toGo.tx(tx, &info.Tx)
	toGo.rx(rx, &info.Rx)
	// A zero asks for the default, which is the endpoint's.
	info.Tx.MsgOrder, info.Rx.MsgOrder = cmp.Or(info.Tx.MsgOrder, s.info.Tx.MsgOrder), cmp.Or(info.Rx.MsgOrder, s.info.Rx.MsgOrder)
	info.Tx.Size, info.Rx.Size = cmp.Or(info.Tx.Size, s.info.Tx.Size), cmp.Or(info.Rx.Size, s.info.Rx.Size)
	var inner *ofi.Endpoint
	var err error
	if class == C.FI_CLASS_TX_CTX {
		inner, err = s.TxContext(int(index), &info.Tx)
	} else {
		inner, err = s.RxContext(int(index), &info.Rx)
	}
	if err == nil {
		reportLimits(tx, rx, info, s.info)
		give(out, s.domain.publishEndpoint(inner, info, s.stated, class, context).fid)
	}
	return status(err)
}

// reportLimits fills in what a context's attributes left to the provider. i is its endpoint's.
func reportLimits(tx *C.struct_fi_tx_attr, rx *C.struct_fi_rx_attr, own, i *ofi.Info) {
	if tx != nil {
		tx.size, tx.msg_order = C.size_t(own.Tx.Size), C.uint64_t(own.Tx.MsgOrder)
		tx.inject_size, tx.iov_limit, tx.rma_iov_limit = C.size_t(i.Tx.InjectSize), C.size_t(i.Tx.IOVLimit), C.size_t(i.Tx.RMAIOVLimit)
	}
	if rx != nil {
		rx.size, rx.msg_order, rx.iov_limit = C.size_t(own.Rx.Size), C.uint64_t(own.Rx.MsgOrder), C.size_t(i.Rx.IOVLimit)
	}
}

type sharedTx struct {
	handle
	*ofi.SharedTx
	domain *domain
}

// Sandia OpenSHMEM closes a shared context before an endpoint that uses it, and takes FI_EBUSY
// for fatal. Such a context lasts until its domain is closed.
func (s *sharedTx) close() error {
	if errors.Is(s.Close(), ofi.EBUSY) {
		s.domain.closedEarly.Store(s.SharedTx, nil)
	}
	return nil
}

//export weftOpenSharedTx
func weftOpenSharedTx(p unsafe.Pointer, c *C.struct_fi_tx_attr, out **C.struct_fid, context C.uintptr_t) C.int {
	d := self[*domain](p)
	attr := d.info.Tx
	toGo.tx(c, &attr)
	inner, err := d.OpenSharedTx(&attr)
	if err == nil {
		give(out, publish(&sharedTx{SharedTx: inner, domain: d}, C.FI_CLASS_STX_CTX, context))
	}
	return status(err)
}

//export weftOpenSharedRx
func weftOpenSharedRx(p unsafe.Pointer, c *C.struct_fi_rx_attr, out **C.struct_fid, context C.uintptr_t) C.int {
	d := self[*domain](p)
	info := d.info.Clone()
	toGo.rx(c, &info.Rx)
	inner, err := d.OpenSharedRx(&info.Rx)
	if err == nil {
		stated := d.stated
		if c != nil {
			stated |= ofi.Caps(c.caps)
		}
		e := d.publishEndpoint(inner, info, stated, C.FI_CLASS_SRX_CTX, context)
		e.hasEQ = true
		give(out, e.fid)
	}
	return status(err)
}
