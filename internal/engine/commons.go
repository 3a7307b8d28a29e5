package engine

import (
	"sync/atomic"
	"time"
)

// One engine is one lock, and so one core. An endpoint with many peers therefore has several
// engines, its shards, and each peer belongs to one. They have little in common: the budget,
// the bound on peers, and the receives that accept any peer (wildcard.go).
//
// A shard never takes another's lock. What it shares is atomic, and for the rest it sends mail.

// MaxShards bounds the engines of one endpoint.
const MaxShards = 64

// Shard is the Driver of an engine that has siblings.
type Shard interface {
	Mailer
	// Deliver has p arrive under this Shard's lock. Unlike mail, it needs no allocation
	// and no poller. The caller holds the lock of from.
	Deliver(p *Parcel, from Shard)
	// WithAll has f run after a time, under the locks of all the endpoint's shards.
	WithAll(after time.Duration, f func())
}

// Parcel is a completion on its way from one shard to another.
type Parcel struct {
	Next     *Parcel // the receiving Shard's own
	Contents interface{ Arrive() }
}

// commons is what the engines of one endpoint share. An engine that is alone has its own.
type commons struct {
	used     atomic.Int64  // of the budget, as held or as credit
	arrivals atomic.Uint64 // numbers the messages that are kept
	_        [48]byte      // those change with each such message, and the rest is only read then

	engines  atomic.Pointer[[]*Engine]
	peers    atomic.Int64  // the endpoints that count towards MaxPeers
	starved  atomic.Uint64 // a bit for each engine that has starved sessions
	unserved atomic.Uint64 // and for each of those that has no mail on its way to serve them
	leftovers
}

func (c *commons) all() []*Engine { return *c.engines.Load() }

func (e *Engine) shard() Shard { return e.driver.(Shard) }

// NewSibling returns a further engine of e's endpoint, with a Queue of its own. Both Drivers
// are Shards, and neither engine has a Hook or revives peers. The caller holds the lock of the
// endpoint's first engine, which is e.
func (e *Engine) NewSibling(cfg Config) *Engine {
	c, next := e.commons, New(cfg)
	all := c.all()
	if len(all) == 1 {
		e.queue.spread(e)
	}
	next.commons, next.budget.commons, next.budget.bit = c, c, 1<<len(all)
	next.vacated = e.vacated
	next.queue.share(e.queue.wildcards, next)
	all = append(all[:len(all):len(all)], next)
	c.engines.Store(&all)
	return next
}

// mail has f run for each engine whose bit is set, under that engine's lock.
func (c *commons) mail(bits uint64, f func(*Engine)) {
	for _, e := range c.all() {
		if bits&e.budget.bit != 0 {
			e.shard().Post(func() { f(e) })
		}
	}
}
