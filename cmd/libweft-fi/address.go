//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"bytes"
	"net/netip"
	"unsafe"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/connect/sockaddr"
	"github.com/weft/weft/ofi"
)

// encode returns an address of package ofi in a C format.
func encode(format ofi.AddrFormat, name string) []byte {
	if format == ofi.FormatStr {
		return append([]byte(new(ofi.AV).StrAddr(name)), 0)
	}
	if instance, ok := connect.ParseInstanceName(name); ok {
		return append(instanceStart(), instance[:]...)
	}
	at, err := netip.ParseAddrPort(name)
	if err != nil {
		return nil
	}
	return sockaddr.Encode(at)
}

// instanceStart returns the start of the sockaddr_in that stands for an instance name. Its
// port is zero, as no peer's is, and the name fills the address and the padding.
func instanceStart() []byte {
	return sockaddr.Encode(netip.AddrPortFrom(netip.IPv4Unspecified(), 0))[:sockaddr.Size4-connect.InstanceBytes]
}

// decodePeer is decode for the address of a peer, which may be an instance name.
func decodePeer(op string, format ofi.AddrFormat, p unsafe.Pointer) (name string, size int, err error) {
	name, size, err = decode(op, format, p, 0)
	if err != nil || format == ofi.FormatStr {
		return name, size, err
	}
	// An address that only lacks its port has zeros for padding.
	if rest, ok := bytes.CutPrefix(bytesAt(p, C.size_t(size)), instanceStart()); ok && [8]byte(rest[4:]) != [8]byte{} {
		name = connect.InstanceNameOf([connect.InstanceBytes]byte(rest))
	}
	return name, size, nil
}

// decode undoes encode. A length of zero means that the address itself tells.
func decode(op string, format ofi.AddrFormat, p unsafe.Pointer, length C.size_t) (name string, size int, err error) {
	switch {
	case p == nil:
		return "", 0, refusal(op, ofi.EINVAL, "the address is null")
	case format == ofi.FormatStr:
		if length == 0 {
			length = C.strlen((*C.char)(p)) + 1
		}
		return C.GoStringN((*C.char)(p), C.int(C.strnlen((*C.char)(p), min(length, maxErrData)))), int(length), nil
	case length == 0:
		size, _ = sockaddr.Size(*(*[2]byte)(p))
		length = C.size_t(max(size, 2))
	}
	at, err := sockaddr.Decode(bytesAt(p, length))
	if err != nil {
		return "", 0, refusal(op, ofi.EINVAL, "%w", err)
	}
	return at.String(), int(length), nil
}

// putSized copies as much as fits of value, and stores its full size.
func putSized(op string, value []byte, to unsafe.Pointer, size *C.size_t) error {
	n := copy(bytesAt(to, *size), value)
	*size = C.size_t(len(value))
	if n < len(value) {
		return refusal(op, ofi.ETOOSMALL, "the buffer has room for %d bytes of %d", n, len(value))
	}
	return nil
}
