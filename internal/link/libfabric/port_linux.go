//go:build amd64 || arm64

package libfabric

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/link/libfabric/fi"
)

const (
	// A peer may send minWindow packets beyond those that have been read, or maxWindow if they
	// hold 4 KiB or less.
	minWindow, maxWindow = 32, 256
	// maxIdleRoutes is how many addresses stay in the vector with no link to them.
	// Removing one can break a connection that its peer is just using again, but
	// some vectors hold only 256.
	maxIdleRoutes = 32
)

func windowFor(packetSize int) uint64 {
	if packetSize <= 4<<10 {
		return maxWindow
	}
	return minWindow
}

// Port is one endpoint, and the links that share it. Adapters have few hardware
// contexts, and psm allows a process only one endpoint.
type Port struct {
	mu       sync.Mutex // guards the endpoint, and every pipe
	endpoint *fi.Endpoint
	err      error // why the endpoint is of no more use
	pipes    map[uint64]*pipe
	openedAt time.Time
	guards   *guardFile // on shm, with a peer in another process
	addresses
	progressLoop
	rmaState

	users int // under opened's lock
}

// addresses is what is in an endpoint's address vector.
type addresses struct {
	routes map[string]*route // by the peer's name
	idle   []*route          // oldest first
}

// route is a peer's endpoint, which several pipes may lead to.
type route struct {
	name    string
	address fi.Address
	users   int // pipes, and their sends in flight
	sending int // those sends
}

var opened = struct {
	sync.Mutex
	ports map[*fi.Offer]*Port
}{ports: make(map[*fi.Offer]*Port)}

// Open returns the process's Port for an offer, which stays open until Release and
// the end of its links.
func Open(o *fi.Offer) (*Port, error) {
	opened.Lock()
	defer opened.Unlock()
	p := opened.ports[o]
	if p == nil {
		e, err := fi.Open(o, 2*minWindow)
		if err != nil {
			return nil, fmt.Errorf("opening %s on %s: %w", o.Provider, o.Domain, err)
		}
		p = &Port{endpoint: e, openedAt: time.Now(), pipes: make(map[uint64]*pipe)}
		p.startProgress()
		opened.ports[o] = p
	}
	p.users++
	return p, nil
}

func (p *Port) hold() {
	opened.Lock()
	defer opened.Unlock()
	p.users++
}

// Release undoes an Open.
func (p *Port) Release() {
	opened.Lock()
	defer opened.Unlock()
	p.users--
	if p.users > 0 {
		return
	}
	if o := p.endpoint.Offer; opened.ports[o] == p {
		delete(opened.ports, o)
	}
	p.stopProgress()
	p.releaseRMA()
	p.endpoint.Close()
	p.guards.unmap()
}

// progress drives the endpoint once, for the pipe that is being polled or for
// none, and reports whether anything ended.
func (p *Port) progress(polled *pipe) bool {
	if p.err != nil {
		return false
	}
	if polled != nil && p.endpoint.Idle() {
		return false
	}
	arrivals, moved, err := p.endpoint.Poll()
	for _, a := range arrivals {
		var to *pipe
		if a.Len >= headerSize {
			to = p.pipes[binary.LittleEndian.Uint64(a.Bytes)]
		}
		if to == nil { // a stranger's, or late
			p.endpoint.Release(a.Buffer)
			continue
		}
		to.take(a)
		if to != polled && (to.armed || polled == nil) {
			to.notify()
		}
	}
	if err != nil {
		p.fail(err)
	}
	return moved
}

func (p *Port) fail(err error) {
	p.err = err
	for _, each := range p.pipes {
		each.fail(err)
	}
}

// drain is progress until nothing more has arrived, within a bound.
func (p *Port) drain() (moved bool) {
	for range 4 * minWindow {
		if !p.progress(nil) {
			break
		}
		moved = true
	}
	return moved
}

func (a *addresses) routeTo(e *fi.Endpoint, name []byte) (*route, error) {
	r := a.routes[string(name)]
	if r == nil {
		for len(a.idle) > maxIdleRoutes {
			e.Remove(a.idle[0].address)
			delete(a.routes, a.idle[0].name)
			a.idle = slices.Delete(a.idle, 0, 1)
		}
		address, err := e.Insert(name)
		if err != nil {
			return nil, err
		}
		r = &route{name: string(name), address: address}
		if a.routes == nil {
			a.routes = make(map[string]*route)
		}
		a.routes[r.name] = r
	} else if r.users == 0 {
		a.idle = slices.DeleteFunc(a.idle, func(other *route) bool { return other == r })
	}
	r.users++
	return r, nil
}

func (a *addresses) leave(r *route) {
	r.users--
	if r.users == 0 {
		a.idle = append(a.idle, r)
	}
}
