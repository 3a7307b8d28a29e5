//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"unsafe"

	device "github.com/weft/weft/internal/hmem"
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
	set, err := lookUp[*addressSet]("join_collective", pointerAt(&c.set))
	if err != nil {
		return 0, err
	}
	if m.group, err = e.JoinCollective(set.AVSet, m.number()); err == nil {
		m.leave, m.members = m.group.Close, C.size_t(len(set.Members()))
	}
	return ofi.Addr(m.number()), err
}

//export weftCollective
func weftCollective(p unsafe.Pointer, form C.int, c *C.struct_fi_msg_collective, result C.uintptr_t, given C.uint64_t) C.ssize_t {
	var m *membership
	if h, ok := subjects.Load(uint64(c.coll_addr)); ok {
		m = h.(*handle).owner.(*membership)
	}
	values, err := listAt[extent]("collective", &c.msg_iov, c.iov_count)
	if m == nil || m.group == nil || err != nil || len(values) > 1 {
		return C.ssize_t(status(refusal("collective", ofi.EINVAL, "the address must be from fi_mc_addr, and each list of buffers have one entry")))
	}
	g, t, op := m.group, ofi.Datatype(c.datatype), ofi.AtomicOp(c.op)
	root, context := ofi.Addr(c.root_addr), contextAt(&c.context)
	flags := (*endpoint)(p).flagsOf(ofi.FlagTransmit, form, given)
	// An endpoint's usual FI_INJECT is about its other calls.
	if unkept := (ofi.Flags(given) | flags&^ofi.FlagInject) & (ofi.FlagInject | ofi.FlagTrigger | ofi.FlagFence); unkept != 0 {
		return C.ssize_t(status(refusal("collective", ofi.EBADFLAGS, "a collective does not take %v", unkept)))
	}
	flags &= ofi.FlagCompletion
	var buf extent
	if len(values) > 0 {
		buf = values[0]
	}
	if buf.count > addressSpace/16/uint64(m.members) {
		return C.ssize_t(status(refusal("collective", ofi.EINVAL, "no buffer can have %d values for each member", buf.count)))
	}
	// A buffer that only the root uses may be anything elsewhere, and ofi refuses an empty one that it needs.
	at := func(address, count uint64) []byte {
		b, _ := bufferAt("collective", address, count, t.Size())
		if e := (*endpoint)(p); len(b) > 0 && e.domain.hasDevices() && device.Holds(uintptr(address)) {
			err = refusal("collective", ofi.EOPNOTSUPP, "a collective takes only the host's memory")
		}
		return b
	}
	n, members := buf.count, uint64(m.members)
	in, out := at(buf.address, n), at(uint64(result), n)
	// Every member uses this one. Were it empty, ofi would run a collective of no values.
	used := in
	if ofi.CollectiveOp(c.coll) == ofi.CollectiveScatter {
		used = out
	}
	if err == nil && used == nil && n > 0 && t.Size() > 0 {
		err = refusal("collective", ofi.EINVAL, "a buffer for %d values is null, or past all memory", n)
	}
	if err != nil {
		return C.ssize_t(status(err))
	}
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
		err = g.Allgather(in, at(uint64(result), n*members), t, flags, context)
	case ofi.CollectiveReduceScatter:
		err = g.ReduceScatter(in, at(uint64(result), n/members), t, op, flags, context)
	case ofi.CollectiveReduce:
		err = g.Reduce(in, out, root, t, op, flags, context)
	case ofi.CollectiveScatter:
		err = g.Scatter(at(buf.address, n*members), out, root, t, flags, context)
	case ofi.CollectiveGather:
		err = g.Gather(in, at(uint64(result), n*members), root, t, flags, context)
	default:
		err = refusal("collective", ofi.ENOSYS, "there is no collective %d", c.coll)
	}
	return C.ssize_t(status(err))
}
