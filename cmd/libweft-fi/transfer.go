//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"cmp"
	"sync"
	"unsafe"

	"github.com/weft/weft/ofi"
)

//export weftSend
func weftSend(p unsafe.Pointer, form C.int, address, size, dest, tag, data, context C.uint64_t) C.ssize_t {
	buf, err := bufferAt("send", uint64(address), uint64(size), 1)
	if err != nil {
		return C.ssize_t(status(err))
	}
	e := (*endpoint)(p)
	err = e.send(form, buf, ofi.Addr(dest), uint64(tag), uint64(data), uint64(context))
	if size <= C.RING_LONGEST {
		e.bypass.Offer(e.context)
	}
	return C.ssize_t(status(err))
}

func (e *endpoint) send(form C.int, buf []byte, dest ofi.Addr, tag, data, context uint64) error {
	switch form {
	case 0:
		return e.Send(buf, dest, context)
	case C.WEFT_DATA:
		return e.SendData(buf, data, dest, context)
	case C.WEFT_INJECT:
		return e.Inject(buf, dest)
	case C.WEFT_INJECT | C.WEFT_DATA:
		return e.InjectData(buf, data, dest)
	case C.WEFT_TAGGED:
		return e.TSend(buf, dest, tag, context)
	case C.WEFT_TAGGED | C.WEFT_DATA:
		return e.TSendData(buf, data, dest, tag, context)
	case C.WEFT_TAGGED | C.WEFT_INJECT:
		return e.TInject(buf, dest, tag)
	}
	return e.TInjectData(buf, data, dest, tag)
}

//export weftRecv
func weftRecv(p unsafe.Pointer, form C.int, address, size, src, tag, ignore, context C.uint64_t) C.ssize_t {
	if address == 0 { // fabtests posts such a receive, which holds nothing
		size = 0
	}
	buf, err := bufferAt("recv", uint64(address), uint64(size), 1)
	if err != nil {
		return C.ssize_t(status(err))
	}
	e := (*endpoint)(p)
	err = e.recv(form, buf, ofi.Addr(src), uint64(tag), uint64(ignore), uint64(context))
	if err != nil && e.enablesAfter(err) {
		err = e.recv(form, buf, ofi.Addr(src), uint64(tag), uint64(ignore), uint64(context))
	}
	e.bypass.Offer(e.context)
	return C.ssize_t(status(err))
}

func (e *endpoint) recv(form C.int, buf []byte, src ofi.Addr, tag, ignore, context uint64) error {
	switch {
	case form&C.WEFT_TAGGED == 0:
		return e.Recv(buf, e.untaggedSource(src), context)
	case e.OpFlags(ofi.FlagRecv)&ofi.FlagMultiRecv == 0:
		return e.TRecv(buf, src, tag, ignore, context)
	}
	m := ofi.Msg{IOV: [][]byte{buf}, Addr: src, Tag: tag, Ignore: ignore, Context: context}
	return e.TRecvMsg(&m, e.flagsOf(ofi.FlagRecv, form|C.WEFT_USUAL, 0))
}

func (e *endpoint) recvMsg(tagged bool, m *ofi.Msg, flags ofi.Flags) error {
	if tagged {
		return e.TRecvMsg(m, flags)
	}
	m.Addr = e.untaggedSource(m.Addr)
	return e.RecvMsg(m, flags)
}

// untaggedSource returns the sender to accept. A program that expects it to be ignored often gives 0.
func (e *endpoint) untaggedSource(given ofi.Addr) ofi.Addr {
	if directsOnlyTagged(e.stated) {
		return ofi.AddrUnspec
	}
	return given
}

// room holds the short lists of one call, so that it leaves no garbage.
type room struct {
	buffers, compares, results [4][]byte
	remote                     [4]ofi.RMAIOV
}

var rooms = sync.Pool{New: func() any { return new(room) }}

// flagsOf returns all the flags of a call in one direction.
func (e *endpoint) flagsOf(direction ofi.Flags, form C.int, given C.uint64_t) ofi.Flags {
	flags := relevant(direction, ofi.Flags(given))
	if form&(C.WEFT_USUAL|C.WEFT_INJECT) == C.WEFT_USUAL {
		flags |= e.usualFlags(direction)
		if form&C.WEFT_TAGGED != 0 && e.stated&capTaggedMultiRecv == 0 { // the flag is then for untagged receives alone
			flags &^= ofi.FlagMultiRecv
		}
	}
	if form&C.WEFT_DATA != 0 {
		flags |= ofi.FlagRemoteCQData
	}
	return flags
}

func (d *domain) messageOf(c *C.struct_fi_msg_tagged, flags ofi.Flags, r *room) (m ofi.Msg, err error) {
	m = ofi.Msg{Addr: ofi.Addr(c.addr), Tag: uint64(c.tag), Ignore: uint64(c.ignore), Data: uint64(c.data), Context: contextAt(&c.context)}
	if flags&(ofi.FlagPeek|ofi.FlagDiscard) != 0 { // which ignore the buffers
		return m, nil
	}
	m.IOV, err = vector("msg", r.buffers[:0], &c.msg_iov, c.iov_count, 1)
	if err == nil {
		m.Devices, err = d.devicesOf("msg", m.IOV, &c.desc)
	}
	return m, err
}

//export weftMessage
func weftMessage(p unsafe.Pointer, form C.int, direction C.uint64_t, c *C.struct_fi_msg_tagged, given C.uint64_t) C.ssize_t {
	r := rooms.Get().(*room)
	defer rooms.Put(r)
	e := (*endpoint)(p)
	flags := e.flagsOf(ofi.Flags(direction), form, given)
	m, err := e.domain.messageOf(c, flags, r)
	if err == nil {
		m.Trigger, err = triggerOf(flags, &c.context)
	}
	if err == nil && form&C.WEFT_INJECT != 0 {
		err = e.domain.toHost("inject", m.IOV, &c.desc)
	}
	switch tagged := form&C.WEFT_TAGGED != 0; {
	case err != nil:
	case form&C.WEFT_INJECT != 0:
		err = e.send(form&^C.WEFT_USUAL, m.IOV[0], m.Addr, m.Tag, m.Data, 0)
	case direction == C.FI_SEND && tagged:
		err = e.TSendMsg(&m, flags)
	case direction == C.FI_SEND:
		err = e.SendMsg(&m, flags)
	default:
		err = e.recvMsg(tagged, &m, flags)
		if err != nil && e.enablesAfter(err) {
			err = e.recvMsg(tagged, &m, flags)
		}
	}
	return C.ssize_t(status(err))
}

func (d *domain) accessOf(c *C.struct_fi_msg_rma, r *room) (m ofi.RMAMsg, err error) {
	m = ofi.RMAMsg{Addr: ofi.Addr(c.addr), Data: uint64(c.data), Context: contextAt(&c.context)}
	m.IOV, err = vector("rma", r.buffers[:0], &c.msg_iov, c.iov_count, 1)
	if err == nil {
		m.Remote, err = ranges("rma", r.remote[:0], &c.rma_iov, c.rma_iov_count, 1)
	}
	if err == nil {
		m.Devices, err = d.devicesOf("rma", m.IOV, &c.desc)
	}
	return m, err
}

//export weftAccess
func weftAccess(p unsafe.Pointer, form C.int, kind C.uint64_t, c *C.struct_fi_msg_rma, given C.uint64_t) C.ssize_t {
	r := rooms.Get().(*room)
	defer rooms.Put(r)
	e := (*endpoint)(p)
	flags := e.flagsOf(ofi.FlagTransmit, form, given)
	m, err := e.domain.accessOf(c, r)
	if err == nil {
		m.Trigger, err = triggerOf(flags, &c.context)
	}
	if err == nil && form&C.WEFT_INJECT != 0 && m.Devices != nil {
		err = e.domain.toHost("inject_write", m.IOV, &c.desc)
	}
	switch {
	case err != nil:
	case kind == C.FI_READ:
		err = e.ReadMsg(&m, flags&^(ofi.FlagInject|ofi.FlagRemoteCQData))
	case form == C.WEFT_INJECT:
		err = e.InjectWrite(m.IOV[0], m.Addr, m.Remote[0].Addr, m.Remote[0].Key)
	case form == C.WEFT_INJECT|C.WEFT_DATA:
		err = e.InjectWriteData(m.IOV[0], m.Data, m.Addr, m.Remote[0].Addr, m.Remote[0].Key)
	default:
		err = e.WriteMsg(&m, flags)
	}
	return C.ssize_t(status(err))
}

func (d *domain) atomicOf(c *C.struct_fi_msg_atomic, fetch *C.struct_fi_msg_fetch, compare *C.struct_fi_msg_compare, given ofi.Flags, r *room) (m ofi.AtomicMsg, err error) {
	const op = "atomic"
	if err := checkAtomicFlags(op, given); err != nil {
		return m, err
	}
	m = ofi.AtomicMsg{
		Op: ofi.AtomicOp(c.op), Datatype: ofi.Datatype(c.datatype), Addr: ofi.Addr(c.addr), Data: uint64(c.data), Context: contextAt(&c.context),
	}
	var errs [4]error
	unit := m.Datatype.Size()
	if m.Op != ofi.AtomicRead {
		m.IOV, errs[0] = vector(op, r.buffers[:0], &c.msg_iov, c.iov_count, unit)
	}
	if fetch != nil {
		m.Result, errs[1] = vector(op, r.results[:0], &fetch.msg_iov, fetch.iov_count, unit)
	}
	if compare != nil {
		m.Compare, errs[2] = vector(op, r.compares[:0], &compare.msg_iov, compare.iov_count, unit)
	}
	m.Remote, errs[3] = ranges(op, r.remote[:0], &c.rma_iov, c.rma_iov_count, unit)
	err = cmp.Or(errs[:]...)
	if err == nil && d.hasDevices() {
		err = d.placeAtomic(&m, c, fetch, compare)
	}
	return m, err
}

//export weftAtomic
func weftAtomic(p unsafe.Pointer, form C.int, c *C.struct_fi_msg_atomic, fetch *C.struct_fi_msg_fetch, compare *C.struct_fi_msg_compare, given C.uint64_t) C.ssize_t {
	r := rooms.Get().(*room)
	defer rooms.Put(r)
	e := (*endpoint)(p)
	flags := e.flagsOf(ofi.FlagTransmit, form, given)
	m, err := e.domain.atomicOf(c, fetch, compare, ofi.Flags(given), r)
	if err == nil {
		m.Trigger, err = triggerOf(flags, &c.context)
	}
	switch {
	case err != nil:
	case compare != nil:
		err = e.CompareAtomicMsg(&m, flags)
	case fetch != nil:
		err = e.FetchAtomicMsg(&m, flags)
	case form == C.WEFT_INJECT:
		err = e.InjectAtomicMsg(&m)
	default:
		err = e.AtomicMsg(&m, flags)
	}
	return C.ssize_t(status(err))
}

// weftFetchAdd also serves signed integers, whose sums have the same bits.
//
//export weftFetchAdd
func weftFetchAdd(p unsafe.Pointer, delta, result *C.uint64_t, dest, address, key, context C.uint64_t) C.ssize_t {
	operands, results := unsafe.Slice((*uint64)(delta), 1), unsafe.Slice((*uint64)(result), 1)
	err := ofi.FetchAtomic((*endpoint)(p).Endpoint, ofi.AtomicSum, operands, results, ofi.Addr(dest), uint64(address), uint64(key), uint64(context))
	return C.ssize_t(status(err))
}
