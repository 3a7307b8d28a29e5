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
	// window is how many packets a peer may send beyond those that have been read.
	window = 32
	// maxIdleRoutes is how many addresses stay in the vector with no link to them.
	// Removing one can break a connection that its peer is just using again, but
	// some vectors hold only 256.
	maxIdleRoutes = 32
)

// Port is one endpoint, and the links that share it. Adapters have few hardware
// contexts, and psm allows a process only one endpoint.
type Port struct {
	mu       sync.Mutex // guards the endpoint, and every pipe
	endpoint *fi.Endpoint
	err      error // why the endpoint is of no more use
	pipes    map[uint64]*pipe
	routes   map[string]*route // by the peer's name
	idle     []*route          // oldest first
	openedAt time.Time
	progressLoop
	windows

	users int // under opened's lock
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
		e, err := fi.Open(o, 2*window)
		if err != nil {
			return nil, fmt.Errorf("opening %s on %s: %w", o.Provider, o.Domain, err)
		}
		p = &Port{endpoint: e, openedAt: time.Now(), pipes: make(map[uint64]*pipe), routes: make(map[string]*route)}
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
	p.endpoint.Close()
}

// progress drives the endpoint once, for the pipe that is being polled or for
// none, and reports whether anything ended.
func (p *Port) progress(polled *pipe) bool {
	if p.err != nil {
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
	for range 4 * window {
		if !p.progress(nil) {
			break
		}
		moved = true
	}
	return moved
}

func (p *Port) routeTo(name []byte) (*route, error) {
	r := p.routes[string(name)]
	if r == nil {
		for len(p.idle) > maxIdleRoutes {
			p.endpoint.Remove(p.idle[0].address)
			delete(p.routes, p.idle[0].name)
			p.idle = slices.Delete(p.idle, 0, 1)
		}
		address, err := p.endpoint.Insert(name)
		if err != nil {
			return nil, err
		}
		r = &route{name: string(name), address: address}
		p.routes[r.name] = r
	} else if r.users == 0 {
		p.idle = slices.DeleteFunc(p.idle, func(other *route) bool { return other == r })
	}
	r.users++
	return r, nil
}

func (p *Port) leave(r *route) {
	r.users--
	if r.users == 0 {
		p.idle = append(p.idle, r)
	}
}
