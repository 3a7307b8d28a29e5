package stripe

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
)

// Direction says which way a stream's data goes.
type Direction uint8

// The directions.
const (
	ToAcceptor Direction = iota
	ToDialler
)

// Config describes one end of a link.
type Config struct {
	// Dial makes a stream, which the peer hands to Join. It is nil at the end that accepted.
	Dial func(context.Context, Direction) (Stream, error)
	// Worthwhile reports whether streams could be any faster here.
	Worthwhile func() bool
	// Closed, if set, is called when the link closes.
	Closed func()
}

// Conn is a link with streams.
type Conn struct {
	link.Conn
	cfg  Config
	wake func()
	set  atomic.Pointer[set] // nil until the first large transfer, so that other peers cost little
}

// New returns the link over c, which it then owns.
func New(c link.Conn, cfg Config) *Conn { return &Conn{Conn: c, cfg: cfg} }

// set is a link's streams, and the transfers on them.
type set struct {
	conn     *Conn
	streamed int64         // bytes that the link itself took, and that the policy has not seen
	landed   atomic.Uint64 // bytes, by streams
	finished atomic.Bool   // ended is not empty

	mu        sync.Mutex // never held across I/O
	untouched sync.Cond  // a stream has let go of the program's memory
	closed    bool
	ticker    *time.Timer
	ticking   bool
	dialling
	serving
	fetching
}

var epoch = time.Now()

func now() time.Duration { return time.Since(epoch) }

func (c *Conn) needSet() *set {
	if s := c.set.Load(); s != nil {
		return s
	}
	s := &set{conn: c}
	s.untouched.L = &s.mu
	c.set.CompareAndSwap(nil, s)
	return c.set.Load()
}

// Start implements link.Conn.
func (c *Conn) Start(wake func()) link.Traits {
	c.wake = wake
	traits := c.Conn.Start(wake)
	traits.Striped = true
	return traits
}

// Stream implements link.Conn.
func (c *Conn) Stream(id uint64, data []byte) int {
	n := c.Conn.Stream(id, data)
	if s := c.set.Load(); s != nil {
		s.streamed += int64(n)
	}
	return n
}

// StreamRuns implements link.Gatherer.
func (c *Conn) StreamRuns(id uint64, runs [][]byte) (int, error) {
	gatherer, ok := c.Conn.(link.Gatherer)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	n, err := gatherer.StreamRuns(id, runs)
	if s := c.set.Load(); s != nil {
		s.streamed += int64(n)
	}
	return n, err
}

// StreamFile implements link.Gatherer.
func (c *Conn) StreamFile(id uint64, from mem.FileSpan) (int, error) {
	if files, ok := c.Conn.(link.Gatherer); ok {
		return files.StreamFile(id, from)
	}
	return 0, errors.ErrUnsupported
}

// Poll implements link.Conn.
func (c *Conn) Poll(r link.Receiver, ready bool) (moved bool, err error) {
	if s := c.set.Load(); s != nil && s.finished.Load() {
		moved = s.report()
	}
	arrived, err := c.Conn.Poll(r, ready)
	return moved || arrived, err
}

// Health implements link.Conn.
func (c *Conn) Health() link.Health {
	h := c.Conn.Health()
	if s := c.set.Load(); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		h.Streams, h.Fetched = len(s.servers)+len(s.fetchers), s.landed.Load()
	}
	return h
}

// closedSet is that of every link which closed before it needed one.
var closedSet = &set{closed: true}

// Close implements link.Conn. The caller has closed its windows, and stopped its copies.
func (c *Conn) Close() error {
	if c.cfg.Closed != nil {
		c.cfg.Closed()
	}
	if !c.set.CompareAndSwap(nil, closedSet) {
		c.set.Load().close()
	}
	return c.Conn.Close()
}

func (s *set) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.closed = true
	s.stopDialling()
	for _, v := range s.servers {
		v.interrupt()
	}
	for _, f := range s.fetchers {
		f.interrupt()
	}
}

const (
	tickInterval = 100 * time.Millisecond
	// idleAfter is how long a stream may carry nothing before it is closed.
	idleAfter = 2 * time.Second
)

// startTick has tick run for as long as there are streams or copies.
func (s *set) startTick() {
	switch {
	case s.ticking:
	case s.ticker == nil:
		s.ticker = time.AfterFunc(tickInterval, s.tick)
	default:
		s.ticker.Reset(tickInterval)
	}
	s.ticking = true
}

func (s *set) tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ticking = false
	if s.closed {
		return
	}
	at := now()
	s.tickServers(at)
	s.tickFetchers(at)
	if len(s.servers)+len(s.fetchers)+len(s.windows)+s.copies > 0 {
		s.startTick()
	}
}
