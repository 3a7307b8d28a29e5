package mrail

import (
	"context"
	"errors"
	"time"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/stream"
)

// Name is the provider's name.
const Name = "ofi_mrail"

// MaxRails bounds the routes of one link. Slots go up to and include it.
const MaxRails = 16

// ErrGone is how a Route says that the other end of the link no longer exists.
var ErrGone = errors.New("the peer is gone")

// Rail is a link that is not yet started, and is not Traits.Memory.
type Rail struct {
	link.Conn
	// Slot is the same on both sides, and a later rail replaces an earlier one in
	// it. It is the index of the dialler's Route, or MaxRails for a DialBack.
	Slot                    int
	Provider, Local, Remote string
}

// Route is one way to the peer.
type Route struct {
	Provider, Local, Remote string
	// Dial makes one attempt at a rail, which the peer has joined to its own end.
	Dial func(context.Context) (Rail, error)
}

// Config describes one end of a link.
type Config struct {
	// Routes are the dialler's. It dials each one that has no rail.
	Routes []Route
	// DialBack, which may be nil, is the listener's way to a dialler that is not
	// polling, and so has not noticed that its last rail was reset.
	DialBack func(context.Context) (Rail, error)
	// Timeout is how long the dialler tries when it has no rail at all.
	Timeout time.Duration
	// Changed, which may be nil, is told when a rail fails (err is why) or joins.
	// It must not call the link.
	Changed func(rail Stats, err error)
	// Closed, which may be nil, is called by Close.
	Closed func()
}

// State is what a rail is doing.
type State uint8

// The states.
const (
	Down    State = iota // it has no connection
	Stalled              // it owes an answer, and gets data only if no rail is Up
	Up
)

// Stats describes the rails that have filled one slot.
type Stats struct {
	Provider, Local, Remote string

	State          State
	Sent, Received uint64        // bytes of the stream, repeats included
	Moved          uint64        // bytes given to it and then sent again
	Copied         uint64        // bytes of this side's one-sided transfers that it was given
	Failures       int           // connections that broke
	Speed          float64       // bytes a second; 0 until bulk data has measured it
	RoundTrip      time.Duration // 0 until measured
}

// Conn is a link over rails.
type Conn struct {
	link.Conn
	pipe *pipe
}

// New returns a link with no rails, and starts to dial its routes.
func New(cfg Config) (*Conn, error) {
	p, err := newPipe(cfg)
	if err != nil {
		return nil, err
	}
	return &Conn{stream.New(Name, p), p}, nil
}

// Direct returns c as a link.Direct, for rails that may be Adapters.
func (c *Conn) Direct() link.Conn { return directConn{c} }

// Join adds a rail that the peer dialled, or closes it if the link has ended. It
// is safe from any goroutine.
func (c *Conn) Join(r Rail) { c.pipe.join(r) }

// Wait returns once the first rail has joined. Its error has each route's.
func (c *Conn) Wait(ctx context.Context) error { return c.pipe.wait(ctx) }

// Rails describes each slot that has a route or has had a rail. It is safe from
// any goroutine.
func (c *Conn) Rails() []Stats {
	p := c.pipe
	p.mu.Lock()
	defer p.mu.Unlock()
	var all []Stats
	for _, s := range p.slots {
		if s != nil {
			all = append(all, s.stats())
		}
	}
	return all
}

// Health returns the counts of every rail that there has been, and
// the shortest round trip of those that are up.
func (p *pipe) Health() link.Health {
	p.mu.Lock()
	defer p.mu.Unlock()
	total := p.retired
	for _, r := range p.rails {
		h := r.Health()
		total.Resent, total.Discarded = total.Resent+h.Resent, total.Discarded+h.Discarded
		if !r.stalled && (total.RoundTrip == 0 || h.RoundTrip < total.RoundTrip) {
			total.RoundTrip = h.RoundTrip
		}
	}
	return total
}

// Of returns c's Rails, or nil if it is another kind of link.
func Of(c link.Conn) []Stats {
	if railed, ok := c.(interface{ Rails() []Stats }); ok {
		return railed.Rails()
	}
	return nil
}
