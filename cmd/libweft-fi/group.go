//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"unsafe"

	"github.com/weft/weft/ofi"
)

// membership is that of a multicast or a collective group. Its fid is the context
// of its event, and the address of a collective group.
type membership struct {
	handle
	leave   func() error
	group   *ofi.Group
	members C.size_t
}

func (m *membership) number() uint64 { return numberOf(unsafe.Pointer(m.fid)) }

func (m *membership) close() error {
	subjects.Delete(m.number())
	return m.leave()
}

//export weftJoin
func weftJoin(p, addr unsafe.Pointer, flags C.uint64_t, out **C.struct_fid, context C.uintptr_t) C.int {
	e, m := self[*endpoint](p), new(membership)
	publish(m, C.FI_CLASS_MC, context)
	subjects.Store(m.number(), &m.handle)
	e.inherit()
	group, err := m.join(e, addr, ofi.Flags(flags))
	if err != nil {
		subjects.Delete(m.number())
		m.retire()
		return status(err)
	}
	(*C.struct_fid_mc)(unsafe.Pointer(m.fid)).fi_addr = C.fi_addr_t(group)
	give(out, m.fid)
	return 0
}

func (m *membership) join(e *endpoint, addr unsafe.Pointer, flags ofi.Flags) (ofi.Addr, error) {
	if flags&ofi.FlagCollective != 0 {
		return m.joinCollective(e, (*C.struct_fi_collective_addr)(addr))
	}
	name, _, err := decode("join", e.info.AddrFormat, addr, 0)
	if err != nil {
		return 0, err
	}
	group, err := e.JoinMulticast(name, flags, m.number())
	if err != nil {
		return 0, err
	}
	m.leave = group.Close
	return group.Addr(), nil
}
