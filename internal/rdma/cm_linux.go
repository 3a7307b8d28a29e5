//go:build amd64 || arm64

package rdma

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"net"
	"net/netip"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Manager is an event channel of rdma_cm, with the IDs that report to it. It serves
// one goroutine at a time.
type Manager struct {
	// TrafficClass is that of the connections of IDs that are made from now on, or 0.
	TrafficClass uint8

	channel *cmChannel
	ids     map[*cmID]*ID
	space   uintptr
}

// NewManager returns a Manager of reliable connections, or else of datagram services.
func NewManager(reliable bool) (*Manager, error) {
	handle, err := createEventChannel.make()
	if err != nil {
		return nil, err
	}
	m := &Manager{channel: at[cmChannel](handle), ids: make(map[*cmID]*ID), space: spaceDatagram}
	if reliable {
		m.space = spaceReliable
	}
	if err := unix.SetNonblock(int(m.channel.fd), true); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// Close closes the IDs that are left, and the channel.
func (m *Manager) Close() {
	for _, id := range m.ids {
		id.Close()
	}
	destroyEventChannel.free(addressOf(m.channel))
}

// EventKind is an enum rdma_cm_event_type.
type EventKind int32

// The kinds that are not failures.
const (
	addressResolved EventKind = 0
	routeResolved   EventKind = 2
	Requested       EventKind = 4
	Established     EventKind = 9
)

// Event is what happened to an ID. That of Requested is new.
type Event struct {
	ID   *ID
	Kind EventKind
	Data []byte // the peer's own, perhaps padded

	status int32
	route  ibvAHAttr
	qp     uint32
}

// Err returns an error unless e is of that kind.
func (e *Event) Err(want EventKind) error {
	switch {
	case e.Kind == want:
		return nil
	case e.status < 0:
		return fmt.Errorf("%s: %w", eventStr.text(uintptr(e.Kind)), unix.Errno(-e.status))
	}
	return fmt.Errorf("%s, status %d", eventStr.text(uintptr(e.Kind)), e.status)
}

// Next waits for an event, or for the end of ctx.
func (m *Manager) Next(ctx context.Context) (e Event, err error) {
	e, err = m.take()
	if !errors.Is(err, unix.EAGAIN) {
		return e, err
	}
	fd, err := unix.FcntlInt(uintptr(m.channel.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return e, os.NewSyscallError("dup", err)
	}
	file := os.NewFile(uintptr(fd), "rdma_cm") // so that no thread blocks in C
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.SetDeadline(time.Unix(1, 0)) })()
	raw, err := file.SyscallConn()
	if err != nil {
		return e, err
	}
	if ended := raw.Read(func(uintptr) bool { e, err = m.take(); return !errors.Is(err, unix.EAGAIN) }); ended != nil {
		err = cmp.Or(context.Cause(ctx), ended)
	}
	return e, err
}

func (m *Manager) take() (Event, error) {
	var handle uintptr
	if err := getCMEvent.do(addressOf(m.channel), uintptr(unsafe.Pointer(&handle))); err != nil {
		return Event{}, err
	}
	defer ackCMEvent.free(handle)
	raw := at[cmEvent](handle)
	e := Event{ID: m.ids[raw.id], Kind: raw.kind, status: raw.status, route: raw.route, qp: raw.qp}
	if raw.data != nil {
		e.Data = bytes.Clone(unsafe.Slice(raw.data, raw.dataLen))
	}
	if raw.kind == Requested {
		e.ID = m.adopt(raw.id)
		e.ID.responder, e.ID.initiator = raw.responder, raw.initiator
	}
	return e, nil
}

// Await waits for the next event of id, which must be of that kind. It turns away
// whoever asks for a connection meanwhile.
func (id *ID) Await(ctx context.Context, want EventKind) (Event, error) {
	for {
		e, err := id.manager.Next(ctx)
		switch {
		case err != nil:
			return e, err
		case e.ID == id:
			return e, e.Err(want)
		case e.Kind == Requested:
			e.ID.Close()
		}
	}
}

// ID is an rdma_cm identifier: a listener, or one end of a connection.
type ID struct {
	manager              *Manager
	id                   *cmID
	responder, initiator uint8   // what the peer's request allows
	sharesOn             *Device // set if its queue pair has a shared receive queue
}

func (m *Manager) adopt(raw *cmID) *ID {
	id := &ID{manager: m, id: raw, responder: 255, initiator: 255}
	m.ids[raw] = id
	return id
}

func (m *Manager) newID() (*ID, error) {
	var handle uintptr
	if err := createID.do(addressOf(m.channel), uintptr(unsafe.Pointer(&handle)), 0, m.space); err != nil {
		return nil, err
	}
	id := m.adopt(at[cmID](handle))
	if class := m.TrafficClass; class != 0 {
		if err := setOption.do(handle, 0, optionTrafficClass, uintptr(unsafe.Pointer(&class)), 1); err != nil {
			id.Close()
			return nil, fmt.Errorf("traffic class %d: %w", class, err)
		}
	}
	return id, nil
}

// Bind returns an ID with a free port on ip, which must be an RDMA device's.
func (m *Manager) Bind(ip netip.Addr) (*ID, error) {
	id, err := m.newID()
	if err != nil {
		return nil, err
	}
	err = bindAddr.do(addressOf(id.id), uintptr(unsafe.Pointer(toSockaddr(netip.AddrPortFrom(ip, 0)))))
	if err == nil {
		_, err = id.Device()
	}
	if err != nil {
		id.Close()
		return nil, err
	}
	return id, nil
}

// Listen makes a bound ID take requests.
func (id *ID) Listen() error { return listen.do(addressOf(id.id), 8) }

// Resolve returns an ID with a route to a listener. from may be invalid.
func (m *Manager) Resolve(ctx context.Context, from netip.Addr, to netip.AddrPort) (*ID, error) {
	const timeoutMS = 2000
	id, err := m.newID()
	if err != nil {
		return nil, err
	}
	var source *sockaddr
	if from.IsValid() {
		source = toSockaddr(netip.AddrPortFrom(from, 0))
	}
	err = resolveAddr.do(addressOf(id.id), uintptr(unsafe.Pointer(source)), uintptr(unsafe.Pointer(toSockaddr(to))), timeoutMS)
	if err == nil {
		_, err = id.Await(ctx, addressResolved)
	}
	if err == nil {
		err = resolveRoute.do(addressOf(id.id), timeoutMS)
	}
	if err == nil {
		_, err = id.Await(ctx, routeResolved)
	}
	if err != nil {
		id.Close()
		return nil, err
	}
	return id, nil
}

// Device returns the adapter of an ID that is bound, resolved or requested.
func (id *ID) Device() (*Device, error) { return deviceOf(id.id.verbs) }

// Local returns the ID's own address.
func (id *ID) Local() netip.AddrPort { return id.id.local.parse() }

// PortNumber returns which of its adapter's ports the ID uses.
func (id *ID) PortNumber() int { return int(id.id.port) }

// Port describes the ID's port.
func (id *ID) Port() (active bool, mtu int, err error) {
	var attr ibvPortAttr
	err = queryPort.do(addressOf(id.id.verbs), uintptr(id.id.port), uintptr(unsafe.Pointer(&attr)))
	return attr.state == portActive, 128 << attr.activeMTU, err
}

// Queues describes a queue pair.
type Queues struct {
	CQ              *CQ
	ReceiveCQ       *CQ  // if it is not CQ
	Shared          *SRQ // or nil
	Sends, Receives int
	Inline          int // wished for
	// Timeout is about how long the adapter tries to reach a silent peer.
	Timeout time.Duration
}

// tries is how often an adapter sends a request that gets no answer.
const tries = 7

// NewQP gives the ID its queue pair.
func (id *ID) NewQP(q Queues) (*QP, error) {
	d, err := id.Device()
	if err != nil {
		return nil, err
	}
	attr := ibvQPInitAttr{sendCQ: q.CQ.handle, recvCQ: cmp.Or(q.ReceiveCQ, q.CQ).handle, sends: uint32(q.Sends), sendSGE: 1, kind: qpDatagram}
	if q.Shared != nil {
		attr.srq = q.Shared.handle
	} else {
		attr.receives, attr.recvSGE = uint32(q.Receives), 1
	}
	if id.manager.space == spaceReliable {
		// Each try takes 4.096 µs × 2^timeout. Linux before 5.1 keeps its own.
		timeout := uint8(min(max(bits.Len64(uint64(q.Timeout/tries/4096))-1, 14), 20))
		_, _ = setOption.call(addressOf(id.id), 0, optionAckTimeout, uintptr(unsafe.Pointer(&timeout)), 1)
		attr.kind = qpReliable
	}
	for inline := uint32(q.Inline); ; inline /= 2 { // no query gives the limit
		granted := attr
		granted.inline = inline
		err = createQP.do(addressOf(id.id), d.pd, uintptr(unsafe.Pointer(&granted)))
		if err == nil {
			if q.Shared != nil {
				id.sharesOn = d
				d.share(id.id.qp, true)
			}
			return &QP{Inline: int(min(granted.inline, uint32(q.Inline))), context: d.context, qp: id.id.qp}, nil
		}
		if inline == 0 {
			return nil, err
		}
	}
}

// Connect asks a resolved ID's listener for a connection, with up to 56 bytes of data.
func (id *ID) Connect(data []byte) error { return id.offer(connect, data) }

// Accept answers a request, with up to 136 bytes of data.
func (id *ID) Accept(data []byte) error { return id.offer(accept, data) }

func (id *ID) offer(f *function, data []byte) error {
	d, err := id.Device()
	if err != nil {
		return err
	}
	const forever = 7 // for a peer with no receive posted; Soft-RoCE takes it so for a silent one too
	param := &cmConnParam{
		data: &data[0], dataLen: uint8(len(data)), retries: tries - 1, rnrRetries: forever,
		responder: min(d.responder, id.responder), initiator: min(d.initiator, id.initiator),
	}
	return f.do(addressOf(id.id), uintptr(unsafe.Pointer(param)))
}

// Route returns the way to the datagram service that e says is Established.
func (e *Event) Route() (*Route, error) {
	d, err := e.ID.Device()
	if err != nil {
		return nil, err
	}
	route := e.route
	handle, err := createAH.make(d.pd, uintptr(unsafe.Pointer(&route)))
	if err != nil {
		return nil, err
	}
	return &Route{handle, e.qp}, nil
}

// RouteBack returns the way to the sender of a datagram, given its buffer.
func (id *ID) RouteBack(c Completion, buffer []byte) (*Route, error) {
	d, err := id.Device()
	if err != nil {
		return nil, err
	}
	handle, err := createAHFromWC.make(d.pd, uintptr(unsafe.Pointer(&c)), uintptr(unsafe.Pointer(&buffer[0])), uintptr(id.id.port))
	if err != nil {
		return nil, err
	}
	return &Route{handle, c.Source}, nil
}

// Close frees the ID and its queue pair, whose requests then touch no memory. It
// rejects a request that was not accepted.
func (id *ID) Close() {
	if id.sharesOn != nil {
		id.sharesOn.share(id.id.qp, false)
	}
	if id.id.qp != nil {
		destroyQP.free(addressOf(id.id))
	}
	delete(id.manager.ids, id.id)
	destroyID.free(addressOf(id.id))
}

func toSockaddr(a netip.AddrPort) *sockaddr {
	s, ip := new(sockaddr), a.Addr()
	binary.BigEndian.PutUint16(s[2:], a.Port())
	if ip.Is4() {
		binary.NativeEndian.PutUint16(s[:], unix.AF_INET)
		copy(s[4:], ip.AsSlice())
		return s
	}
	binary.NativeEndian.PutUint16(s[:], unix.AF_INET6)
	copy(s[8:], ip.AsSlice())
	if ip.Zone() != "" {
		if ifc, err := net.InterfaceByName(ip.Zone()); err == nil {
			binary.NativeEndian.PutUint32(s[24:], uint32(ifc.Index))
		}
	}
	return s
}

func (s *sockaddr) parse() netip.AddrPort {
	ip := netip.AddrFrom16([16]byte(s[8:]))
	if binary.NativeEndian.Uint16(s[:]) == unix.AF_INET {
		ip = netip.AddrFrom4([4]byte(s[4:]))
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(s[2:]))
}
