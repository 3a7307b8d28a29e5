//go:build amd64 || arm64

package verbs

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/rdma"
)

// lane is a queue pair for one side's one-sided access to the other's memory.
//
// An adapter cannot cancel a request, and answers a key that was taken back by
// failing the queue pair. So lanes are apart from the frames, and expendable:
// closing one stops every access through it at once, whatever the peer does. The
// transfers that it cuts short go by frames, and the lender sets up another, with
// the next number.
type lane struct {
	number  uint64
	manager *rdma.Manager
	qp      *rdma.QP
	cq      *rdma.CQ

	mu     sync.Mutex // makes whoever finds the lane halted wait until it is
	halted atomic.Bool
}

const laneDepth = 64

var errOtherDevice = errors.New("the lane came to another adapter than the link")

// newLane returns a lane with no connection, and the meeting that makes one.
func (c *conn) newLane(number uint64, events *rdma.Events) (*lane, *meeting, error) {
	manager, err := rdma.NewManager(true)
	if err != nil {
		return nil, nil, err
	}
	l := &lane{number: number, manager: manager}
	device := c.pool.device
	return l, &meeting{side: c.side, manager: manager, strip: (*rdma.ID).Close, equip: func(id *rdma.ID) (err error) {
		if d, _ := id.Device(); d != device {
			return errOtherDevice
		}
		if l.cq, err = device.NewCQ(laneDepth+1, events); err == nil {
			l.qp, err = id.NewQP(rdma.Queues{CQ: l.cq, Sends: laneDepth, Receives: 1, Patience: c.side.Timeout})
		}
		return err
	}}, nil
}

// halt fails the queue pair, and reports whether this call did.
func (l *lane) halt() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := !l.halted.Swap(true)
	if first && l.qp != nil {
		l.qp.Halt()
	}
	return first
}

func (l *lane) close() {
	l.halt()
	l.manager.Close()
	if l.cq != nil {
		l.cq.Close()
	}
}

// offerLane sets up a lane to our memory.
func (c *conn) offerLane(ctx context.Context, number uint64) *lane {
	l, m, err := c.newLane(number, nil)
	if err != nil {
		return nil
	}
	var id *rdma.ID
	if err = m.invite(number, []netip.Addr{c.local}); err == nil {
		id, err = m.accept(ctx)
	}
	if err == nil {
		_, err = id.Await(ctx, rdma.Established)
	}
	if err != nil {
		l.close()
		c.side.say(shut, number, nil)
		return nil
	}
	return l
}

// invited sets up a lane to the peer's memory.
func (c *conn) invited(number uint64, body []byte) error {
	v, err := parseInvitation(body)
	if err != nil || c.side.TLS != nil && !c.host.has(v.to[0].Addr()) {
		return err
	}
	if c.abandonDial != nil {
		c.abandonDial()
	}
	c.abandonDial = c.inBackground(func(ctx context.Context) {
		l, m, err := c.newLane(number, c.events)
		if err != nil {
			return
		}
		m.invitation, m.to = v, v.to[:1]
		if _, err = m.dial(ctx, c.local); err != nil {
			l.qp = nil // the meeting has closed it
		} else {
			l = c.arrived.Swap(l)
		}
		if l != nil {
			l.close()
		}
	})
	return nil
}
