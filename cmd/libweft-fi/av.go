//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"net"
	"strconv"
	"strings"
	"unsafe"

	"github.com/weft/weft/internal/connect/sockaddr"
	"github.com/weft/weft/ofi"
)

type addressVector struct {
	handle
	*ofi.AV
	format ofi.AddrFormat
	table  unsafe.Pointer // the map_addr of a named one
}

func (av *addressVector) close() error {
	err := av.Close()
	if err == nil {
		C.free(av.table)
	}
	return err
}

// numberTable returns the addresses of a shared vector's first peers, where
// programs that were written for libfabric's sockets provider look them up.
func numberTable(count C.size_t) unsafe.Pointer {
	count = min(max(count, 1), 1<<20)
	table := C.malloc(count * C.sizeof_fi_addr_t)
	for i := range count {
		unsafe.Slice((*C.fi_addr_t)(table), count)[i] = i
	}
	return table
}

//export weftOpenAV
func weftOpenAV(p unsafe.Pointer, attr *C.struct_fi_av_attr, out **C.struct_fid, context C.uintptr_t) C.int {
	if attr.flags&C.FI_EVENT != 0 {
		return status(refusal("av_open", ofi.ENOSYS, "inserts end at once, and raise no event"))
	}
	if wild(&attr.name) {
		return status(refusal("av_open", ofi.EINVAL, "the name is at an address that no memory can have"))
	}
	d := self[*domain](p)
	av, err := d.OpenAV(ofi.AVAttr{Type: ofi.AVType(attr._type), RxCtxBits: int(attr.rx_ctx_bits), Name: C.GoString(attr.name), Flags: ofi.Flags(attr.flags)})
	if err != nil {
		return status(err)
	}
	if attr._type == C.FI_AV_UNSPEC {
		attr._type = C.FI_AV_TABLE
	}
	vector := &addressVector{AV: av, format: d.info.AddrFormat}
	if attr.name != nil && contextAt(&attr.map_addr) == 0 {
		vector.table = numberTable(attr.count)
		attr.map_addr = vector.table
	}
	give(out, publish(vector, C.FI_CLASS_AV, context))
	return 0
}

// insertion reports on each address of one call, in the arrays that it was given.
type insertion struct {
	addrs     *C.fi_addr_t
	codes     *C.int
	flags     ofi.Flags
	done, all int
}

func newInsertion(addrs *C.fi_addr_t, flags C.uint64_t, codes *C.int) (*insertion, error) {
	in := &insertion{addrs: addrs, codes: codes, flags: ofi.Flags(flags &^ (C.FI_MORE | C.FI_SYNC_ERR))}
	switch other := in.flags &^ (ofi.FlagAVUserID | ofi.FlagFirewallAddr); {
	case other != 0:
		return nil, refusal("av_insert", ofi.EBADFLAGS, "%#x is not a flag of this call", uint64(other))
	case in.flags&ofi.FlagAVUserID != 0 && addrs == nil:
		return nil, refusal("av_insert", ofi.EINVAL, "with FI_AV_USER_ID, fi_addr holds the IDs and cannot be null")
	}
	return in, nil
}

// insert adds the next address, whose ID lies where its number will.
func (in *insertion) insert(av *ofi.AV, name string) {
	var id ofi.Addr
	if in.flags&ofi.FlagAVUserID != 0 {
		id = ofi.Addr(unsafe.Slice(in.addrs, in.all+1)[in.all])
	}
	in.add(av.InsertWith(name, in.flags, id))
}

func (in *insertion) add(addr ofi.Addr, err error) {
	code := -status(err)
	in.all++
	if err == nil {
		in.done++
	} else {
		addr = ofi.AddrNotAvail
	}
	if in.addrs != nil {
		unsafe.Slice(in.addrs, in.all)[in.all-1] = C.fi_addr_t(addr)
	}
	if in.codes != nil {
		unsafe.Slice(in.codes, in.all)[in.all-1] = code
	}
}

//export weftInsert
func weftInsert(p, names unsafe.Pointer, count C.size_t, addrs *C.fi_addr_t, flags C.uint64_t, codes *C.int) C.int {
	av := self[*addressVector](p)
	in, err := newInsertion(addrs, flags, codes)
	if err != nil {
		return status(err)
	}
	if names == nil && count > 0 {
		return status(refusal("av_insert", ofi.EINVAL, "the addresses are null"))
	}
	// The manual has an array of strings, and libfabric's shm has them end to end.
	// No pointer reads as the start of one.
	const prefix = "fi_sock"
	indirect := av.format == ofi.FormatStr && count > 0 && string(bytesAt(names, C.size_t(len(prefix)))) != prefix
	stride := sockaddr.Size4
	if av.format == ofi.FormatSockaddrIn6 {
		stride = sockaddr.Size6
	}
	for offset := 0; in.all < int(count); offset += stride {
		at := unsafe.Add(names, offset)
		if indirect {
			at = nil
			if entry := &unsafe.Slice((*unsafe.Pointer)(names), count)[in.all]; fits(contextAt(entry), 1) {
				at = *entry
			}
		}
		name, size, err := decodePeer("av_insert", av.format, at)
		if err != nil {
			in.add(0, err)
			continue
		}
		if !indirect {
			stride = size
		}
		in.insert(av.AV, name)
	}
	return C.int(in.done)
}

//export weftInsertService
func weftInsertService(p unsafe.Pointer, node, service *C.char, addr *C.fi_addr_t, flags C.uint64_t, codes *C.int) C.int {
	in, err := newInsertion(addr, flags, codes)
	if err != nil {
		return status(err)
	}
	name := C.GoString(node)
	if service != nil {
		port, err := net.LookupPort("tcp", C.GoString(service))
		if err != nil {
			return status(refusal("av_insertsvc", ofi.EINVAL, "%w", err))
		}
		name = net.JoinHostPort(strings.Trim(name, "[]"), strconv.Itoa(port))
	}
	in.insert(self[*addressVector](p).AV, name)
	return C.int(in.done)
}

//export weftInsertSymmetric
func weftInsertSymmetric(p unsafe.Pointer, node *C.char, nodes C.size_t, service *C.char, ports C.size_t, addrs *C.fi_addr_t, flags C.uint64_t, codes *C.int) C.int {
	in, err := newInsertion(addrs, flags, codes)
	if err != nil {
		return status(err)
	}
	if in.flags != 0 {
		return status(refusal("av_insertsym", ofi.EBADFLAGS, "this call does not take %v", in.flags))
	}
	port, err := net.LookupPort("tcp", C.GoString(service))
	if err != nil {
		return status(refusal("av_insertsym", ofi.EINVAL, "%w", err))
	}
	added, err := self[*addressVector](p).InsertSym(C.GoString(node), int(nodes), port, int(ports))
	if err != nil {
		return status(err)
	}
	for _, addr := range added {
		in.add(addr, nil)
	}
	return C.int(in.done)
}

//export weftRemove
func weftRemove(p unsafe.Pointer, addrs *C.fi_addr_t, count C.size_t) C.int {
	return status(self[*addressVector](p).Remove(unsafe.Slice((*ofi.Addr)(addrs), count)...))
}

//export weftSetUserID
func weftSetUserID(p unsafe.Pointer, addr, id C.fi_addr_t) C.int {
	return status(self[*addressVector](p).SetUserID(ofi.Addr(addr), ofi.Addr(id)))
}

//export weftLookUp
func weftLookUp(p unsafe.Pointer, addr C.fi_addr_t, to unsafe.Pointer, size *C.size_t) C.int {
	av := self[*addressVector](p)
	name, err := av.Lookup(ofi.Addr(addr))
	if err == nil {
		_ = putSized("av_lookup", encode(av.format, name), to, size) // this call cuts it short without an error
	}
	return status(err)
}

//export weftAddressText
func weftAddressText(p, addr, to unsafe.Pointer, size *C.size_t) {
	av := self[*addressVector](p)
	text, _, err := decodePeer("av_straddr", av.format, addr)
	if err != nil {
		text = "(invalid)"
	} else if av.format != ofi.FormatStr {
		text = av.StrAddr(text)
	}
	putText(bytesAt(to, *size), text)
	*size = C.size_t(len(text) + 1)
}
