//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/ofi"
)

type passive struct {
	handle
	*ofi.PassiveEndpoint
	info       *ofi.Info
	requests   sync.Map // from the *ofi.Info of an event to its *request
	handedOver bool
}

//export weftOpenPassive
func weftOpenPassive(p unsafe.Pointer, c *C.struct_fi_info, out **C.struct_fid, context C.uintptr_t) C.int {
	pep := new(passive)
	var err error
	if pep.info, err = infoOf("passive_ep", c); err != nil {
		return status(err)
	}
	if pep.PassiveEndpoint, err = self[*fabric](p).OpenPassiveEndpoint(pep.info); err == nil {
		give(out, publish(pep, C.FI_CLASS_PEP, context))
		subjects.Store(pep.PassiveEndpoint, &pep.handle)
	}
	return status(err)
}

func (pep *passive) close() error {
	subjects.Delete(pep.PassiveEndpoint)
	for _, r := range pep.requests.Range {
		if r := r.(*request); !r.adopted.Load() {
			r.end()
		}
	}
	if pep.handedOver {
		return nil
	}
	return pep.Close()
}

// handOver frees the address, for an endpoint whose fi_info has this one as its handle.
func (pep *passive) handOver() string {
	name := pep.Name()
	status(pep.close())
	pep.handedOver = true
	return name
}

func (pep *passive) bind(other object, flags ofi.Flags) error {
	if eq, ok := other.(*eventQueue); ok {
		return pep.BindEQ(eq.EQ)
	}
	return pep.handle.bind(other, flags)
}

func (pep *passive) control(command C.int, arg unsafe.Pointer) error {
	if command == C.FI_BACKLOG {
		return pep.SetBacklog(int(*(*C.int)(arg)))
	}
	return pep.handle.control(command, arg)
}

// request is the handle of a request to connect. It ends with its rejection, its
// endpoint, or if it has neither with the passive endpoint.
type request struct {
	handle
	info    *ofi.Info
	passive *passive
	adopted atomic.Bool
}

func (pep *passive) requestFor(info *ofi.Info) *request {
	if r, peeked := pep.requests.Load(info); peeked {
		return r.(*request)
	}
	r := &request{info: info, passive: pep}
	publish(r, C.FI_CLASS_CONNREQ, 0)
	pep.requests.Store(info, r)
	return r
}

func (r *request) end() {
	if _, open := r.passive.requests.LoadAndDelete(r.info); open {
		r.retire()
	}
}

func (r *request) close() error {
	if _, open := r.passive.requests.LoadAndDelete(r.info); open && !r.adopted.Load() {
		return r.passive.Reject(r.info, nil)
	}
	return nil
}

//export weftListen
func weftListen(p unsafe.Pointer) C.int { return status(self[*passive](p).Listen()) }

// privateData cuts what is too long, as the manual allows.
func privateData(data unsafe.Pointer, size C.size_t) []byte {
	return bytesAt(data, min(size, ofi.MaxConnData))
}

//export weftReject
func weftReject(p unsafe.Pointer, fid *C.struct_fid, data unsafe.Pointer, size C.size_t) C.int {
	r, err := lookUp[*request]("reject", fid)
	if err != nil {
		return status(err)
	}
	if err = self[*passive](p).Reject(r.info, privateData(data, size)); err == nil {
		r.end()
	}
	return status(err)
}

//export weftConnect
func weftConnect(p, addr, data unsafe.Pointer, size C.size_t) C.int {
	e, name := self[*endpoint](p), ""
	if addr != nil {
		var err error
		if name, _, err = decode("connect", e.info.AddrFormat, addr, 0); err != nil {
			return status(err)
		}
	}
	e.inherit()
	return status(e.Connect(name, privateData(data, size)))
}

//export weftAccept
func weftAccept(p, data unsafe.Pointer, size C.size_t) C.int {
	e := self[*endpoint](p)
	e.inherit()
	return status(e.Accept(privateData(data, size)))
}

//export weftShutdown
func weftShutdown(p unsafe.Pointer) C.int { return status(self[*endpoint](p).Shutdown()) }

//export weftGetPeer
func weftGetPeer(p, to unsafe.Pointer, size *C.size_t) C.int {
	e := self[*endpoint](p)
	name, err := e.PeerName()
	if err != nil {
		return status(err)
	}
	return status(putSized("getpeer", encode(e.info.AddrFormat, name), to, size))
}

// named is an object that has an address.
type named interface {
	object
	Name() string
	format() ofi.AddrFormat
}

func (e *endpoint) format() ofi.AddrFormat  { return e.info.AddrFormat }
func (s *scalable) format() ofi.AddrFormat  { return s.info.AddrFormat }
func (pep *passive) format() ofi.AddrFormat { return pep.info.AddrFormat }

//export weftGetName
func weftGetName(p, to unsafe.Pointer, size *C.size_t) C.int {
	o := self[named](p)
	return status(putSized("getname", encode(o.format(), o.Name()), to, size))
}

//export weftSetName
func weftSetName(p, addr unsafe.Pointer, size C.size_t) C.int {
	o := self[interface {
		named
		SetName(string) error
	}](p)
	name, _, err := decode("setname", o.format(), addr, size)
	if err != nil {
		return status(err)
	}
	return status(o.SetName(name))
}
