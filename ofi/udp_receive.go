package ofi

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/udp"
	"github.com/weft/weft/internal/progress"
)

// inlet is a socket of a udpEndpoint, as a progress.Source. Datagrams wait in the
// kernel until a receive is posted, and meanwhile the socket is not watched.
type inlet struct {
	udp     *udpEndpoint
	socket  *udp.Socket
	handle  *progress.Handle
	hearing bool
}

// watch hands the inlet to the group anew, with its descriptor or without.
func (in *inlet) watch(hearing bool) (err error) {
	in.forget()
	in.hearing = hearing
	if in.handle, err = in.udp.ep.group.Watch(in); err != nil {
		_ = in.watch(false) // which cannot fail
	}
	return err
}

func (in *inlet) forget() {
	if in.handle != nil {
		in.handle.Forget()
		in.handle = nil
	}
}

func (in *inlet) Start(func()) link.Traits {
	if !in.hearing {
		return link.Traits{Fd: -1}
	}
	return link.Traits{Fd: in.socket.Fd()}
}

func (*inlet) SetQuiet(bool) {}

func (in *inlet) Flush() { in.udp.flush() }

func (in *inlet) Poll(ready bool) bool {
	u := in.udp
	moved := len(u.sends) > 0 && u.flush()
	idle := u.receives.First() == nil
	for more := true; more && u.receives.First() != nil; more = in.socket.Holding() {
		if data, from := in.socket.RecvFrom(); data != nil {
			if moved = true; !u.deliver(data, from) {
				in.socket.Unread(len(data))
			}
		}
	}
	if in.hearing && (in.socket.Holding() || ready && idle) {
		_ = in.watch(false)
	}
	return moved
}

func (in *inlet) Arm() link.Wait {
	in.socket.Rest()
	if in == in.udp.own && len(in.udp.sends) > 0 {
		return link.Wait{After: time.Millisecond, Writable: true} // the descriptor may not be watched
	}
	return link.Wait{After: link.Forever}
}

// listen watches every socket, now that there is a receive.
func (u *udpEndpoint) listen() {
	for _, in := range u.inlets {
		if !in.hearing {
			if err := in.watch(true); err != nil {
				u.failReceives(err)
			}
		}
	}
}

// deliver gives a datagram to the oldest receive, or else releases a buffer for
// many that it no longer fits, and returns false.
func (u *udpEndpoint) deliver(data []byte, from netip.AddrPort) bool {
	op := u.receives.First()
	if op.Flags&engine.Multi == 0 {
		u.fill(u.receives.Pop(), data, from)
		return true
	}
	used, rest := int64(op.Address), op.Buffer.Len()-int64(op.Address)
	if int64(len(data)) > rest && used > 0 {
		u.endReceive(u.receives.Pop(), nil)
		return false
	}
	n := min(int64(len(data)), rest)
	part := u.ep.lane.pool.Get()
	part.Kind, part.Space, part.Note, part.Context, part.Sink = op.Kind, op.Space, op.Note, op.Context, &u.ep.rx
	part.Buffer, _ = op.Buffer.Part(used, n)
	u.fill(part, data, from)
	// An empty datagram takes a byte, so that the buffer bounds its completions.
	if op.Address += uint64(max(n, 1)); rest-max(n, 1) < max(op.Least, 1) {
		u.endReceive(u.receives.Pop(), nil)
	}
	return true
}

func (u *udpEndpoint) fill(op *engine.Op, data []byte, from netip.AddrPort) {
	var err error
	if op.Len = int64(len(data)); op.Len > op.Buffer.Len() {
		data = data[:op.Buffer.Len()]
		err = wrapError("recv", from.String(), fmt.Errorf("%w: %d bytes were sent, and the buffer holds %d", fault.Truncated, op.Len, len(data)))
	}
	if failure := op.Buffer.Store(data, 0); failure != nil {
		err = wrapError("recv", from.String(), failure)
	}
	if u.from = (udpPeer{number: AddrNotAvail}); u.ep.caps&CapSource != 0 {
		u.from = u.book.peer(from, u.ep.caps&CapSourceErr != 0)
	}
	finish(op, err)
}

// endReceive ends a receive that takes no datagram.
func (u *udpEndpoint) endReceive(op *engine.Op, err error) {
	u.from = udpPeer{number: AddrNotAvail}
	finish(op, err)
}

func (u *udpEndpoint) failReceives(err error) {
	for op := u.receives.Pop(); op != nil; op = u.receives.Pop() {
		u.endReceive(op, err)
	}
}

func (u *udpEndpoint) sender() (Addr, string) { return u.from.number, u.from.name }
