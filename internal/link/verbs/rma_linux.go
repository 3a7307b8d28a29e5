//go:build amd64 || arm64

package verbs

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/rdma"
)

// rmaQP is a queue pair for one end's one-sided access to the other's memory.
//
// An adapter cannot cancel a request, and answers an invalidated key by failing the queue
// pair. If frames shared it, a cancelled transfer would cost the connection. So it is
// separate and expendable: closing it stops every access through it at once, whatever the
// peer does. The transfers that it cuts short go by frames, and the target sets up
// another, with the next number.
type rmaQP struct {
	number  uint64
	manager *rdma.Manager
	qp      *rdma.QP
	cq      *rdma.CQ

	mu     sync.Mutex // makes whoever finds the RMA queue pair halted wait until it is
	halted atomic.Bool
}

const rmaDepth = 64

var errOtherDevice = errors.New("the RMA queue pair came to another adapter than the link")

// newRMAQP returns an RMA queue pair with no connection, and the bootstrap that makes one.
func (c *conn) newRMAQP(number uint64, events *rdma.Events) (*rmaQP, *bootstrap, error) {
	manager, err := c.host.newManager(true)
	if err != nil {
		return nil, nil, err
	}
	l := &rmaQP{number: number, manager: manager}
	device := c.pool.device
	return l, &bootstrap{control: c.control, manager: manager, detach: (*rdma.ID).Close, attach: func(id *rdma.ID) (err error) {
		if d, _ := id.Device(); d != device {
			return errOtherDevice
		}
		l.cq, err = device.NewCQ(rmaDepth+1, events)
		if err == nil {
			l.qp, err = id.NewQP(rdma.Queues{CQ: l.cq, Sends: rmaDepth, Receives: 1, Timeout: c.control.Timeout})
		}
		return err
	}}, nil
}

// halt fails the queue pair, and reports whether this call did.
func (l *rmaQP) halt() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := !l.halted.Swap(true)
	if first && l.qp != nil {
		l.qp.Halt()
	}
	return first
}

func (l *rmaQP) close() {
	l.halt()
	l.manager.Close()
	if l.cq != nil {
		l.cq.Close()
	}
}

// offerTargetQP sets up an RMA queue pair to our memory.
func (c *conn) offerTargetQP(ctx context.Context, number uint64) *rmaQP {
	l, m, err := c.newRMAQP(number, nil)
	if err != nil {
		return nil
	}
	var id *rdma.ID
	err = m.invite(number, []port{c.port})
	if err == nil {
		id, err = m.accept(ctx)
	}
	if err == nil {
		_, err = id.Await(ctx, rdma.Established)
	}
	if err != nil {
		l.close()
		c.control.send(kindTargetEnded, number, nil)
		return nil
	}
	return l
}

// invited sets up an RMA queue pair to the peer's memory.
func (c *conn) invited(number uint64, body []byte) error {
	v, err := parseInvitation(body)
	if err != nil || c.control.Encrypted && !c.host.has(v.to[0].Addr()) {
		return err
	}
	if c.abandonDial != nil {
		c.abandonDial()
	}
	c.abandonDial = c.inBackground(func(ctx context.Context) {
		l, m, err := c.newRMAQP(number, c.events)
		if err != nil {
			return
		}
		m.invitation = v
		if _, err := m.dialOne(ctx, c.local, c.control.zoned(v.to[0].AddrPort)); err != nil {
			l.qp = nil // the bootstrap has closed it
		} else {
			l = c.arrived.Swap(l)
		}
		if l != nil {
			l.close()
		}
	})
	return nil
}
