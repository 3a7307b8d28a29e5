//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"unsafe"

	"github.com/weft/weft/ofi"
)

type addressSet struct {
	handle
	*ofi.AVSet
}

func (s *addressSet) close() error { return s.Close() }

//export weftOpenAddressSet
func weftOpenAddressSet(p unsafe.Pointer, c *C.struct_fi_av_set_attr, out **C.struct_fid, context C.uintptr_t) C.int {
	attr := ofi.AVSetAttr{Universe: c.flags&C.FI_UNIVERSE != 0}
	if !attr.Universe && ofi.Addr(c.start_addr) != ofi.AddrNotAvail {
		attr.Start, attr.End, attr.Stride = ofi.Addr(c.start_addr), ofi.Addr(c.end_addr), int(c.stride)
	}
	set, err := self[*addressVector](p).OpenSet(attr)
	if err == nil {
		give(out, publish(&addressSet{AVSet: set}, C.FI_CLASS_AV_SET, context))
	}
	return status(err)
}

//export weftChangeAddressSet
func weftChangeAddressSet(p unsafe.Pointer, change C.int, fid *C.struct_fid_av_set, addr C.fi_addr_t) C.int {
	set := self[*addressSet](p)
	switch change {
	case C.WEFT_INSERT:
		return status(set.Insert(ofi.Addr(addr)))
	case C.WEFT_REMOVE:
		return status(set.Remove(ofi.Addr(addr)))
	}
	other, err := lookUp[*addressSet]("av_set", fid)
	switch {
	case err != nil:
	case change == C.WEFT_UNION:
		err = set.Union(other.AVSet)
	case change == C.WEFT_INTERSECT:
		err = set.Intersect(other.AVSet)
	default:
		err = set.Diff(other.AVSet)
	}
	return status(err)
}

//export weftQueryCollective
func weftQueryCollective(p unsafe.Pointer, coll C.uint, c *C.struct_fi_collective_attr) C.int {
	attr, err := self[*domain](p).QueryCollective(ofi.CollectiveOp(coll), ofi.AtomicOp(c.op), ofi.Datatype(c.datatype))
	if err == nil {
		c.datatype_attr.count, c.datatype_attr.size, c.max_members, c.mode = C.size_t(attr.Count), C.size_t(attr.Size), C.size_t(attr.MaxMembers), 0
	}
	return status(err)
}

func (m *membership) joinCollective(e *endpoint, c *C.struct_fi_collective_addr) (ofi.Addr, error) {
	set, err := lookUp[*addressSet]("join_collective", c.set)
	if err != nil {
		return 0, err
	}
	if m.group, err = e.JoinCollective(set.AVSet, m.number()); err == nil {
		m.leave, m.members = m.group.Close, C.size_t(len(set.Members()))
	}
	return ofi.Addr(m.number()), err
}

//export weftCollective
func weftCollective(p unsafe.Pointer, form C.int, c *C.struct_fi_msg_collective, result unsafe.Pointer, given C.uint64_t) C.ssize_t {
	var m *membership
	if h, ok := subjects.Load(uint64(c.coll_addr)); ok {
		m = h.(*handle).owner.(*membership)
	}
	if m == nil || m.group == nil || c.iov_count > 1 {
		return C.ssize_t(status(refusal("collective", ofi.EINVAL, "the address must be from fi_mc_addr, and each list of buffers have one entry")))
	}
	g, t, op := m.group, ofi.Datatype(c.datatype), ofi.AtomicOp(c.op)
	root, context := ofi.Addr(c.root_addr), contextAt(&c.context)
	flags := (*endpoint)(p).flagsOf(ofi.FlagTransmit, form, given) & ofi.FlagCompletion
	var buf unsafe.Pointer
	var n C.size_t
	if c.iov_count > 0 {
		buf, n = c.msg_iov.addr, c.msg_iov.count*C.size_t(t.Size())
	}
	in, out, all := bytesAt(buf, n), bytesAt(result, n), n*m.members
	var err error
	switch ofi.CollectiveOp(c.coll) {
	case ofi.CollectiveBarrier:
		err = g.Barrier(flags, context)
	case ofi.CollectiveBroadcast:
		err = g.Broadcast(in, root, t, flags, context)
	case ofi.CollectiveAlltoall:
		err = g.Alltoall(in, out, t, flags, context)
	case ofi.CollectiveAllreduce:
		err = g.Allreduce(in, out, t, op, flags, context)
	case ofi.CollectiveAllgather:
		err = g.Allgather(in, bytesAt(result, all), t, flags, context)
	case ofi.CollectiveReduceScatter:
		err = g.ReduceScatter(in, bytesAt(result, n/m.members), t, op, flags, context)
	case ofi.CollectiveReduce:
		err = g.Reduce(in, out, root, t, op, flags, context)
	case ofi.CollectiveScatter:
		err = g.Scatter(bytesAt(buf, all), out, root, t, flags, context)
	case ofi.CollectiveGather:
		err = g.Gather(in, bytesAt(result, all), root, t, flags, context)
	default:
		err = refusal("collective", ofi.ENOSYS, "there is no collective %d", c.coll)
	}
	return C.ssize_t(status(err))
}
