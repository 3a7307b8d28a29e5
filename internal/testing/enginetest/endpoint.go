package enginetest

import (
	"cmp"
	"encoding/binary"
	"maps"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// Endpoint is an engine with an Owner that behaves as a core.Endpoint does.
type Endpoint struct {
	Name    string
	ID      link.ID
	Engine  *engine.Engine
	Queue   *engine.Queue
	Regions *engine.Regions

	// These are as in engine.Owner, and may be nil.
	Connected func(p *engine.Peer)
	Merged    func(from, into *engine.Peer)
	Lost      func(p *engine.Peer, err error)
	Remote    func(op *engine.Op)

	world   *World
	revive  bool
	named   map[string]*engine.Peer
	dials   map[*engine.Peer]*int // the attempts of each dial in progress
	closing bool
	stopped bool
	paused  bool
	made    []func() // connections to attach
	held    []func() // what fell due while it was paused
}

// Start opens an endpoint that has name as its address, in place of any that had.
// cfg needs no field set.
func (w *World) Start(name string, cfg engine.Config) *Endpoint {
	return w.start(name, cfg, engine.New)
}

func (w *World) start(name string, cfg engine.Config, newEngine func(engine.Config) *engine.Engine) *Endpoint {
	e := &Endpoint{
		Name: name, Queue: cfg.Queue, Regions: cmp.Or(cfg.Regions, new(engine.Regions)),
		world: w, revive: cfg.Revive, named: make(map[string]*engine.Peer), dials: make(map[*engine.Peer]*int),
	}
	if e.Queue == nil {
		e.Queue = engine.NewQueue()
	}
	e.ID = cfg.ID
	if e.ID == (link.ID{}) {
		binary.LittleEndian.PutUint64(e.ID[:], w.Rand.Uint64())
	}
	cfg.ID, cfg.Queue, cfg.Regions, cfg.Driver, cfg.Owner = e.ID, e.Queue, e.Regions, owner{e}, owner{e}
	e.Engine = newEngine(cfg)
	e.Regions.Serve(e.Engine, e.Engine.Revoke)
	e.Listen(name)
	return e
}

// Listen gives e a further address.
func (e *Endpoint) Listen(name string) { e.world.listeners[name] = e }

// StopListening gives up e's addresses, and tells its peers.
func (e *Endpoint) StopListening() {
	maps.DeleteFunc(e.world.listeners, func(_ string, holder *Endpoint) bool { return holder == e })
	e.Engine.Vacate()
}

// Peer returns the Peer for an address. It is dialled on first use.
func (e *Endpoint) Peer(name string) *engine.Peer {
	p := e.named[name]
	if p == nil || p.Resolve().Err() != nil || !e.revive && p.Resolve().Vacated() {
		p = e.Engine.NewPeer(name, 0)
		e.named[name] = p
	}
	return p.Resolve()
}

// Pause stops e's polling and dialling, or lets them go on.
func (e *Endpoint) Pause(paused bool) {
	if paused && !e.paused {
		e.world.paused++
	} else if e.paused && !paused {
		e.world.paused--
	}
	e.paused = paused
	held := e.held
	e.held = nil
	for _, f := range held {
		e.later(f)
	}
}

func (e *Endpoint) later(f func()) {
	e.world.Later(func() {
		if e.paused {
			e.held = append(e.held, f)
		} else {
			f()
		}
	})
}

// Close closes e's engine in good order, and stops it once that has drained. The
// Queue is the caller's to close.
func (e *Endpoint) Close() {
	e.closing = true
	e.Engine.Close(fault.Closed)
	owner{e}.checkDrained()
}

// Kill drops e's connections with no goodbye, as the end of its process would.
func (e *Endpoint) Kill() {
	e.stopped = true
	e.Engine.Close(fault.Closed)
	e.Engine.Abort()
	e.Regions.Serve(e.Engine, nil)
}

// Stopped reports whether e was killed, or has finished closing.
func (e *Endpoint) Stopped() bool { return e.stopped }
