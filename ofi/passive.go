package ofi

import (
	"sync"

	"github.com/weft/weft/internal/core"
)

// PassiveEndpoint listens for requests to connect (struct fid_pep).
type PassiveEndpoint struct {
	fabric *Fabric
	info   *Info
	core   *core.Listener

	mu        sync.Mutex
	eq        *EQ
	listening bool
	closed    bool
}

// OpenPassiveEndpoint takes the address that info gives, of type [EPMsg] (fi_passive_ep).
func (f *Fabric) OpenPassiveEndpoint(info *Info) (*PassiveEndpoint, error) {
	const op = "passive_ep"
	if _, err := checkEndpointInfo(op, info); err != nil {
		return nil, err
	}
	if info.EP.Type != EPMsg {
		return nil, errorf(op, EINVAL, "a passive endpoint has the type FI_EP_MSG, not %v", info.EP.Type)
	}
	err := f.life.hold(op)
	if err != nil {
		return nil, err
	}
	pep := &PassiveEndpoint{fabric: f, info: info.Clone()}
	if pep.core, err = core.OpenListener(connectConfig(pep.info)); err != nil {
		f.life.release()
		return nil, wrapError(op, "", err)
	}
	return pep, nil
}

func (pep *PassiveEndpoint) notify(r *core.ConnRequest) {
	info := pep.info.Clone()
	info.SrcAddr, info.DestAddr = r.Names()
	info.request = r
	pep.eq.push(Event{Kind: EventConnReq, Passive: pep, Info: info, Data: r.Data()})
}

// change runs f, one at a time, unless the endpoint is closed.
func (pep *PassiveEndpoint) change(op string, f func() error) error {
	pep.mu.Lock()
	defer pep.mu.Unlock()
	if pep.closed {
		return closedError(op, "passive endpoint")
	}
	return f()
}

// Name returns the address that peers connect to (fi_getname).
func (pep *PassiveEndpoint) Name() string {
	return pep.core.Name()
}

// SetName moves an endpoint that does not listen yet to another address (fi_setname).
func (pep *PassiveEndpoint) SetName(name string) error {
	const op = "setname"
	return pep.change(op, func() error {
		if pep.listening {
			return errorf(op, EOPBADSTATE, "the passive endpoint listens already")
		}
		return outcome(op, pep.core.Move(name))
	})
}

// BindEQ has eq take the requests (fi_pep_bind).
func (pep *PassiveEndpoint) BindEQ(eq *EQ) error {
	const op = "pep_bind"
	return pep.change(op, func() error {
		if pep.eq != nil {
			return boundError(op, "an event queue")
		}
		if err := eq.hold(op); err != nil {
			return err
		}
		pep.eq = eq
		return nil
	})
}

// SetBacklog sets how many requests may wait for an answer before further ones
// are rejected (FI_BACKLOG). It starts at 4,096.
func (pep *PassiveEndpoint) SetBacklog(n int) error {
	if n < 1 {
		return errorf("control", EINVAL, "the backlog is %d, and must be at least 1", n)
	}
	return pep.change("control", func() error {
		pep.core.SetBacklog(n)
		return nil
	})
}

// Listen starts to report each request as an [EventConnReq] (fi_listen).
func (pep *PassiveEndpoint) Listen() error {
	return pep.change("listen", func() error {
		if pep.eq == nil {
			return errorf("listen", ENOEQ, "a passive endpoint needs an event queue: call BindEQ")
		}
		if !pep.listening {
			pep.core.Listen(pep.notify)
		}
		pep.listening = true
		return nil
	})
}

// Reject refuses the request whose [EventConnReq] had that Info (fi_reject).
func (pep *PassiveEndpoint) Reject(request *Info, data []byte) error {
	const op = "reject"
	if request == nil || request.request == nil || request.request.Listener() != pep.core {
		return errorf(op, EINVAL, "the Info is not that of a request to this passive endpoint")
	}
	if err := checkConnData(op, data); err != nil {
		return err
	}
	return pep.change(op, func() error { return outcome(op, request.request.Reject(data)) })
}

// Close stops listening, and refuses the requests that have no endpoint yet
// (fi_close). Connections live on.
func (pep *PassiveEndpoint) Close() error {
	return pep.change("close", func() error {
		pep.closed = true
		err := pep.core.Close()
		if pep.eq != nil {
			pep.eq.life.release()
		}
		pep.fabric.life.release()
		return outcome("close", err)
	})
}
