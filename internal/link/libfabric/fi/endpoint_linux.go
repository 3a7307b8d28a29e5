//go:build amd64 || arm64

package fi

import (
	"fmt"
	"unsafe"

	"github.com/weft/weft/internal/fault"
)

// The limits of a packet. The longest trades calls against the memory that each
// posted receive holds.
const (
	MinPacket = 256
	MaxPacket = 64 << 10
)

// The sockets provider reads none of a header until all of it has come. If TCP's
// window closes inside one, its first bytes keep the kernel's buffer full for ever.
// So it gets one packet at a time, which fits the first window.
const socketsPacket = 32 << 10

// MaxName bounds the name of an endpoint. The longest known is 1,024 bytes, on ucx.
const MaxName = 4096

// Endpoint is an FI_EP_RDM endpoint with all that it needs. Its calls never overlap.
type Endpoint struct {
	Offer      *Offer
	Name       []byte
	PacketSize int
	Singly     bool // data waits until all sends to its address have ended
	Reads      Reads

	fabric, domain, av, cq, ep *object
	prefix                     int
	stuck                      bool // something would not close
	pool
	queue
	regions
	shmState
}

// Address is an entry of the address vector.
type Address uintptr

// Open opens an endpoint that keeps that many receives posted.
func Open(o *Offer, receives int) (*Endpoint, error) {
	i := o.info
	e := &Endpoint{Offer: o, PacketSize: int(min(i.ep.maxMsgSize, MaxPacket))}
	if o.Core() == "sockets" {
		e.PacketSize, e.Singly = min(e.PacketSize, socketsPacket), true
	}
	if i.mode&modePrefix != 0 {
		e.prefix = int(i.ep.prefixSize)
	}
	if e.PacketSize < MinPacket {
		return nil, fmt.Errorf("its messages hold %d bytes, and the link needs %d", e.PacketSize, MinPacket)
	}
	e.recv, e.send = fiRecv, fiSend
	if o.tagged {
		e.recv, e.send = fiTRecv, fiTSend
	}
	err := e.open()
	if err == nil {
		e.Widen(receives)
		err = e.post()
	}
	if err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

func (e *Endpoint) open() error {
	defer keepSignals()()
	i := e.Offer.info
	cq, av := cqAttr{format: formatMessage}, avAttr{kind: i.domain.avType}
	name, length := new([MaxName]byte), uintptr(MaxName)
	for _, step := range []func() error{
		func() error {
			return status("fi_fabric", call(library.fabric, uintptr(unsafe.Pointer(i.fabric)), uintptr(unsafe.Pointer(&e.fabric)), 0))
		},
		func() error { return e.fabric.open(fiDomain, unsafe.Pointer(i), &e.domain) },
		func() error { return e.domain.open(fiAVOpen, unsafe.Pointer(&av), &e.av) },
		func() error { return e.domain.open(fiCQOpen, unsafe.Pointer(&cq), &e.cq) },
		func() error { return e.domain.open(fiEndpoint, unsafe.Pointer(i), &e.ep) },
		e.setName,
		func() error { return e.ep.call(fiBind, e.av.address(), 0) },
		func() error { return e.ep.call(fiBind, e.cq.address(), capSend|capRecv) },
		e.checkDescriptors,
		func() error { return e.ep.call(fiControl, commandEnable, 0) },
		func() error {
			return e.ep.call(fiGetName, uintptr(unsafe.Pointer(name)), uintptr(unsafe.Pointer(&length)))
		},
	} {
		if err := step(); err != nil {
			return err
		}
	}
	e.Name, e.Reads = name[:min(length, MaxName)], e.Offer.reads
	if e.Reads == ByAdapter && e.emulatesReads() {
		e.Reads = BySoftware
	}
	return nil
}

// open sets *child only if it succeeds, since a provider may leave a stale pointer.
func (o *object) open(m method, attr unsafe.Pointer, child **object) error {
	var opened uintptr
	err := o.call(m, uintptr(attr), uintptr(unsafe.Pointer(&opened)), 0)
	if err == nil {
		*child = pointer[object](opened)
	}
	return err
}

// Insert returns the address of the endpoint with that name.
func (e *Endpoint) Insert(name []byte) (Address, error) {
	if len(name) > MaxName || len(name) != len(e.Name) && e.Offer.info.addrFormat != formatString {
		return 0, fmt.Errorf("%w: the peer's name on the fabric has %d bytes, and ours %d", fault.Refused, len(name), len(e.Name))
	}
	defer keepSignals()()
	var padded [MaxName + 1]byte // a provider reads as much as it expects
	copy(padded[:], name)
	address := anyAddress
	result := call(e.av.function(fiAVInsert), e.av.address(), uintptr(unsafe.Pointer(&padded)), 1, uintptr(unsafe.Pointer(&address)), 0, 0)
	if int32(result) == 0 || int32(result) > 0 && address == anyAddress {
		return 0, fmt.Errorf("%s did not take the peer's name", fiAVInsert.name)
	}
	return Address(address), status(fiAVInsert.name, result)
}

// Remove forgets an address that has no sends in flight.
func (e *Endpoint) Remove(a Address) {
	_ = e.av.call(fiAVRemove, uintptr(unsafe.Pointer(&a)), 1, 0) // some providers cannot
}

// Halt closes the provider's endpoint, after which it touches no memory. That is the only way
// to end a read. Nothing may be posted or polled afterwards, but Buffers stay valid until Close.
func (e *Endpoint) Halt() {
	if e.ep == nil {
		return
	}
	defer keepSignals()()
	e.withdraw()
	var order []*object
	for _, s := range e.slabs {
		order = append(order, s.region)
	}
	for r := range e.regions.open {
		order = append(order, r.object)
	}
	// Receives are posted in the regions until the endpoint has gone, but a region
	// that is bound to it must go first.
	if e.Offer.info.domain.regModes&regEndpoint != 0 {
		order = append(order, e.ep)
	} else {
		order = append([]*object{e.ep}, order...)
	}
	e.closeAll(order...)
	e.ep, e.regions.open = nil, nil
}

func (e *Endpoint) closeAll(objects ...*object) {
	for _, o := range objects {
		if o != nil && o.call(fiClose) != nil {
			e.stuck = true
		}
	}
}

// Close frees the endpoint, and its Buffers.
func (e *Endpoint) Close() {
	e.Halt()
	defer keepSignals()()
	e.closeAll(e.cq, e.av, e.domain, e.fabric)
	if !e.stuck { // or the device may still write there
		e.unmap()
	}
	*e = Endpoint{Offer: e.Offer}
}
