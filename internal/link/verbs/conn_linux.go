//go:build amd64 || arm64

package verbs

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/connect/control"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/rdma"
)

// conn is a link.Conn and a link.Direct.
type conn struct {
	qp *rdma.QP
	cq *rdma.CQ
	sender
	credits int // packets that the peer has room for

	inbox    *inbox
	receives *rdma.Receives
	stash    []rdma.Completion // taken from cq, and not yet handled
	received uint64            // packets with data
	unposted int               // those of them whose buffers wait in receives
	owed     int               // credits that the peer has not been told of

	broken  error // why the queue pair failed
	err     error // what Poll reports from now on
	polling bool
	closed  bool

	origin
	target

	host    *Host
	pool    *pool
	control channel
	manager *rdma.Manager
	id      *rdma.ID
	events  *rdma.Events
	local   netip.Addr
	port    port

	// The control channel's goroutine and those that set up RMA queue pairs use the rest.
	wake   func()
	ended  atomic.Pointer[ending]
	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	mu     sync.Mutex // orders setUps.Add before Close's Wait
	setUps sync.WaitGroup
}

// ending is how the control channel ended.
type ending struct {
	err     error
	packets uint64    // that the peer says have arrived
	until   time.Time // when to stop waiting for them
	taken   uint64    // how many of ours it had, which the adapter may never tell us now
}

func (c *conn) Start(wake func()) link.Traits {
	c.wake = wake
	go c.serveControl()
	return link.Traits{Path: Name, Fd: c.events.Fd(), MaxFrame: maxFrame, Polled: true, RDMA: true}
}

// serveControl answers the control channel until it ends.
func (c *conn) serveControl() {
	end := new(ending)
	end.err = c.control.Serve(func(kind control.Kind, body []byte) error {
		if len(body) < numberSize {
			return control.Unexpected(kind, body)
		}
		switch number := le.Uint64(body); kind {
		case kindInvite:
			return c.invited(number, body[numberSize:])
		case kindTargetEnded:
			c.targetEnded.Store(number)
			c.wake()
		case kindOriginEnded:
			c.originEnded.Store(number)
		case kindGoodbye:
			if len(body) < 2*numberSize {
				return control.Unexpected(kind, body)
			}
			end.packets, end.taken, end.until = number, le.Uint64(body[numberSize:]), time.Now().Add(time.Second)
			return io.EOF
		default:
			return control.Unexpected(kind, body)
		}
		return nil
	})
	c.ended.Store(end)
	if c.ctx.Err() == nil {
		c.wake()
	}
}

// inBackground runs an RMA queue pair's set-up, unless the link has closed. What it
// returns cuts the set-up short, and waits for it.
func (c *conn) inBackground(setUp func(context.Context)) (abandon func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.ctx, c.control.Timeout)
	done := make(chan struct{})
	c.setUps.Go(func() {
		defer close(done)
		defer cancel()
		setUp(ctx)
	})
	return func() { cancel(); <-done }
}

func (c *conn) completions() []rdma.Completion {
	if done := c.stash; len(done) > 0 {
		c.stash = nil
		return done
	}
	return c.cq.Poll()
}

func (c *conn) Poll(r link.Receiver, ready bool) (moved bool, err error) {
	if c.err != nil {
		return false, c.err
	}
	if ready {
		c.events.Take(c.cq, c.origin.cq())
	}
	end := c.ended.Load() // first, since what the peer sent came before it
	done := c.completions()
	if len(done) == 0 && c.moves == 0 && c.receives.Len() == 0 && !c.flushing && end == nil && c.broken == nil {
		return false, nil
	}
	c.polling = true
	c.err = c.handle(r, done)
	moved = c.moves > 0 && c.err == nil && c.pollMoves() || len(done) > 0
	c.polling = false
	if c.closed {
		c.free()
		return moved, c.fail(net.ErrClosed)
	}
	if len(done) == 0 || c.receives.Len() >= repostBatch {
		c.repost()
	}
	if c.flushing || c.owed >= refill {
		moved = c.transmit() || moved
	}
	switch {
	case len(done) > 0:
	case end != nil && (c.received >= end.packets || time.Now().After(end.until)):
		return moved, c.fail(end.err)
	case end == nil && c.broken != nil:
		return moved, c.fail(c.broken)
	}
	return moved, c.err
}

func (c *conn) fail(err error) error {
	if c.err == nil {
		c.err = err
	}
	return c.err
}

func (c *conn) breakWith(err error) {
	if c.broken != nil {
		return
	}
	d := c.pool.device
	if trouble := d.Trouble(c.port.Number); trouble != "" {
		err = fmt.Errorf("%s: %w", trouble, err)
	}
	c.broken = fmt.Errorf("RDMA device %s: %w", d.Name, err)
}

func (c *conn) Arm(room bool) link.Wait {
	if c.err != nil {
		return link.Wait{}
	}
	c.repost()
	c.transmit()
	if s := c.open; s != nil && s.n == packetHeader && c.sent > 0 {
		c.open = nil
		c.pool.give(s)
	}
	if len(c.stash) == 0 && c.cq.Arm() {
		c.stash = c.cq.Poll()
	}
	end := c.ended.Load()
	switch {
	case len(c.stash) > 0 || c.moves > 0 && c.armMoves() || c.broken != nil && end == nil:
		return link.Wait{}
	case end != nil && c.received >= end.packets:
		return link.Wait{}
	case c.targetQP != nil && len(c.targetQP.batches) > 0: // no event tells of a binding
		return link.Wait{After: 50 * time.Microsecond}
	case room && c.starved: // other links hold the segments
		return link.Wait{After: time.Millisecond}
	case room && c.queued.len() < maxQueued:
		return link.Wait{}
	case end != nil:
		return link.Wait{After: time.Until(end.until)}
	}
	return link.Wait{After: link.Forever}
}

func (*conn) Health() link.Health { return link.Health{} }

func (c *conn) Close() error {
	if !c.closed {
		c.closed = true
		c.control.send(kindGoodbye, c.delivered(), le.AppendUint64(nil, c.received))
		if !c.polling { // or the Receiver may still hold a frame
			_ = c.fail(net.ErrClosed)
			c.free()
		}
	}
	return nil
}

func (c *conn) free() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.control.Close()
	c.setUps.Wait()
	c.closeTarget()
	c.closeOrigin()
	c.detach()
	if c.manager != nil {
		c.manager.Close()
	}
}

// spin polls an adapter for what normally takes microseconds, until done holds or the
// limit has passed. The caller holds a lock, so it never sleeps.
func spin(limit time.Duration, done func() bool) bool {
	for began := time.Now(); !done(); {
		if time.Since(began) > limit {
			return false
		}
	}
	return true
}
