package ofi

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// MaxConnData is the most private data that a connection's request, acceptance
// or rejection carries (FI_OPT_CM_DATA_SIZE).
const MaxConnData = link.MaxData

// connection is the state of an endpoint of type EPMsg.
type connection struct {
	state   connState
	peer    *engine.Peer
	request *connRequest // that the endpoint was opened from
}

type connState uint8

const (
	unconnected connState = iota
	connecting
	established
	ended
)

var errShutdown = fmt.Errorf("%w: the connection was shut down", fault.Canceled)

func checkConnData(op string, data []byte) error {
	if len(data) > MaxConnData {
		return errorf(op, EINVAL, "%d bytes of private data, and the limit is %d", len(data), MaxConnData)
	}
	return nil
}

func (ep *Endpoint) checkConnected(op string) error {
	switch {
	case ep.state == closed:
		return closedError(op, "endpoint")
	case ep.info.EP.Type != EPMsg || ep.role != roleWhole:
		return errorf(op, EOPNOTSUPP, "only an endpoint of type FI_EP_MSG has a connection")
	}
	return nil
}

func (ep *Endpoint) prepareToConnect(op string, data []byte) error {
	if err := cmp.Or(ep.checkConnected(op), checkConnData(op, data)); err != nil {
		return err
	}
	if ep.conn.state != unconnected {
		return errorf(op, EISCONN, "the endpoint has been used for a connection already")
	}
	return ep.enable(op)
}

// Connect enables the endpoint, and asks the [PassiveEndpoint] at name for a
// connection (fi_connect). An empty name means the Info's DestAddr. The outcome
// is [EventConnected], or an error for [EQ.ReadErr]: [ECONNREFUSED] with the
// peer's data if it rejects, or if nobody listens there within the peer timeout.
func (ep *Endpoint) Connect(name string, data []byte) error {
	const op = "connect"
	at, err := ep.domain.plain(cmp.Or(name, ep.info.DestAddr))
	if err != nil {
		return &Error{Op: op, Code: EINVAL, Err: err}
	}
	ep.group.Lock()
	defer ep.group.Unlock()
	if ep.conn.request != nil {
		return errorf(op, EOPBADSTATE, "the endpoint was opened from a request: call Accept")
	}
	if err := ep.prepareToConnect(op, data); err != nil {
		return err
	}
	ep.lane.node.SetData(slices.Clone(data))
	ep.conn.state, ep.conn.peer = connecting, ep.lane.node.Peer(at, 0)
	ep.conn.peer.Connect()
	return nil
}

// Accept enables an endpoint that was opened from an [EventConnReq], and grants
// the request (fi_accept). Both sides then get [EventConnected].
func (ep *Endpoint) Accept(data []byte) error {
	const op = "accept"
	ep.group.Lock()
	defer ep.group.Unlock()
	request := ep.conn.request
	if request == nil {
		return errorf(op, EOPBADSTATE, "the endpoint was not opened from the Info of a connection request")
	}
	if err := ep.prepareToConnect(op, data); err != nil {
		return err
	}
	conn := request.take()
	if conn == nil {
		return errorf(op, EOPBADSTATE, "the request has been answered already")
	}
	// The event comes first, or the peer's next request could overtake it. Whoever
	// acts on it waits for the lock.
	ep.eq.push(Event{Kind: EventConnected, Endpoint: ep})
	ep.conn.state = connecting
	if ep.lane.node.Engine.Attach(conn, request.hello, nil, data); ep.conn.state == connecting {
		ep.eq.push(Event{Kind: EventShutdown, Endpoint: ep})
		return errorf(op, ECONNABORTED, "the connection could not be polled")
	}
	return nil
}

func (ep *Endpoint) adopt(request *connRequest) error {
	if !request.adopt() {
		return fmt.Errorf("%w: the connection request has been answered, or has an endpoint", fault.Invalid)
	}
	ep.conn.request = request
	return nil
}

func (ep *Endpoint) connected(p *engine.Peer, data []byte) {
	ep.lane.contactOf(p)
	ep.conn.state, ep.conn.peer, ep.lane.peers = established, p, []*engine.Peer{p}
	if ep.conn.request == nil {
		ep.eq.push(Event{Kind: EventConnected, Endpoint: ep, Data: data})
	}
}

func (ep *Endpoint) disconnected(p *engine.Peer, err error) {
	was := ep.conn.state
	if was == ended || ep.state == closed {
		return
	}
	event := Event{Kind: EventShutdown, Endpoint: ep}
	if was == connecting {
		failure := wrapError("connect", p.Name, err)
		if failure.Code == ECONNRESET {
			failure.Code = ECONNREFUSED
		}
		if rejection, ok := errors.AsType[*engine.Rejection](err); ok {
			event.Data = rejection.Data
		}
		event.Kind, event.Err = EventConnected, failure
	}
	if engine.Orderly(err) {
		err = errShutdown
	}
	ep.conn.state = ended
	ep.tune()
	ep.group.Defer(task(func() { ep.flushReceives(err) }))
	ep.eq.push(event)
}

type task func()

func (t task) Run() { t() }

// flushReceives ends the receives that nothing can match any more.
func (ep *Endpoint) flushReceives(err error) {
	if ep.srx == nil {
		for _, op := range ep.lane.queue.Posted() {
			op.Cancel(err)
		}
	}
}

// Shutdown ends the connection (fi_shutdown). Outstanding operations complete with
// [ECANCELED]. Sends that had completed still arrive, and then the peer gets
// [EventShutdown]. So does this end, once, whichever shuts down first. Messages
// that had arrived can still be received.
func (ep *Endpoint) Shutdown() error {
	const op = "shutdown"
	ep.group.Lock()
	defer ep.group.Unlock()
	if err := ep.checkConnected(op); err != nil {
		return err
	}
	if ep.conn.peer == nil {
		return errorf(op, ENOTCONN, "the endpoint is not connected")
	}
	if ep.conn.state != ended {
		ep.conn.state = ended
		ep.tune()
		ep.lane.node.ClosePeer(ep.conn.peer, errShutdown)
		ep.flushReceives(errShutdown)
		ep.eq.push(Event{Kind: EventShutdown, Endpoint: ep})
		ep.group.Refresh() // which says goodbye, even if the caller never polls again
	}
	return nil
}

// PeerName returns the address of the other end of the connection (fi_getpeer).
func (ep *Endpoint) PeerName() (string, error) {
	const op = "getpeer"
	ep.group.Lock()
	defer ep.group.Unlock()
	if err := ep.checkConnected(op); err != nil {
		return "", err
	}
	if ep.conn.peer == nil {
		return "", errorf(op, ENOTCONN, "the endpoint is not connected")
	}
	return ep.conn.peer.Name, nil
}
