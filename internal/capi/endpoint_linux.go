//go:build libweft || plugin

package capi

// #include "capi.h"
import "C"

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/cshared"
)

type endpoint struct {
	*weft.Endpoint
	handle handle

	mu      sync.Mutex
	peers   map[*weft.Peer]*peer // nil once it is closed
	lost    [][]*peer            // those that each sweep has found lost, oldest first
	sweepAt int                  // the number of peers at which the next is due
	groups  int                  // that are open, if it came from a join
}

type peer struct {
	*weft.Peer
	endpoint *endpoint
	handle   handle
	lost     bool // it is in endpoint.lost
}

// keptLost is how many lost peers keep their handles. A server is given a handle for each
// client that it hears from, and is not told when that one goes.
const keptLost = 4096

func newEndpoint(inner *weft.Endpoint) *endpoint {
	e := &endpoint{Endpoint: inner, peers: make(map[*weft.Peer]*peer), sweepAt: keptLost}
	e.handle = publish(e)
	return e
}

// handleOf returns the one handle of a peer, or 0 for nil.
func (e *endpoint) handleOf(inner *weft.Peer) handle {
	if inner == nil {
		return 0
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if p := e.peers[inner]; p != nil {
		return p.handle
	}
	if len(e.peers) >= e.sweepAt {
		e.sweep()
	}
	p := &peer{Peer: inner, endpoint: e}
	p.handle = publish(p)
	if e.peers == nil {
		retire(p.handle)
	} else {
		e.peers[inner] = p
	}
	return p.handle
}

// sweep forgets the peers that were lost before keptLost others. It does not know the order of
// those that one sweep finds, so it keeps or forgets them together.
func (e *endpoint) sweep() {
	var found []*peer
	for _, p := range e.peers {
		if !p.lost && p.Err() != nil {
			p.lost = true
			found = append(found, p)
		}
	}
	e.lost = append(e.lost, found)
	later := 0
	for i, together := range slices.Backward(e.lost) {
		if later >= keptLost {
			for _, p := range together {
				retire(p.handle)
				delete(e.peers, p.Peer)
			}
			e.lost[i] = nil
		}
		later += len(together)
	}
	e.lost = slices.DeleteFunc(e.lost, func(together []*peer) bool { return len(together) == 0 })
	e.sweepAt = len(e.peers) + keptLost
}

// forget frees the handles of e and its peers.
func (e *endpoint) forget() {
	retire(e.handle)
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, p := range e.peers {
		retire(p.handle)
	}
	e.peers, e.lost = nil, nil
}

func (e *endpoint) close(t *C.capi_thread) error {
	e.forget()
	return closeInterruptibly(t, e.Close)
}

func (p *peer) close(*C.capi_thread) error { return p.Close() } // a sweep forgets it

//export capiOpen
func capiOpen(t *C.capi_thread, config *C.capi_config, result *C.weft_endpoint) C.int {
	cshared.SyncEnvironment()
	cfg, err := configOf(config)
	if err := cmp.Or(err, needs(result)); err != nil {
		return report(t, err)
	}
	e, err := weft.Open(cfg)
	if err == nil {
		*result = newEndpoint(e).handle
	}
	return report(t, err)
}

func startConnect(h handle, addr *C.capi_text, timeout C.int) (*taskRequest, error) {
	e, err := lookUp[*endpoint](h, "endpoint")
	if err != nil {
		return nil, err
	}
	r, to := &taskRequest{task: newTask()}, C.GoString(addr)
	r.start(timeout, func(ctx context.Context) error {
		p, err := e.Connect(ctx, to)
		r.found.peer = e.handleOf(p)
		return err
	})
	return r, nil
}

//export capiConnect
func capiConnect(t *C.capi_thread, h C.weft_endpoint, addr *C.capi_text, timeout C.int, result *C.weft_peer) C.int {
	if result == nil {
		return report(t, errNoResult)
	}
	r, err := startConnect(h, addr, timeout)
	if err == nil {
		err = r.finish(t)
		*result = r.found.peer
	}
	return report(t, err)
}

//export capiStartConnect
func capiStartConnect(t *C.capi_thread, h C.weft_endpoint, addr *C.capi_text, result *C.weft_request) C.int {
	if result == nil {
		return report(t, errNoResult)
	}
	r, err := startConnect(h, addr, C.WEFT_FOREVER)
	if err == nil {
		*result = publish(r)
	}
	return report(t, err)
}

//export capiCheck
func capiCheck(t *C.capi_thread, h C.weft_handle) C.int {
	switch o := objectOf(h).(type) {
	case *peer:
		return report(t, o.Err())
	case *group:
		return report(t, context.Cause(o.broken))
	}
	return report(t, badHandle(h, "peer or group"))
}

//export capiAddr
func capiAddr(t *C.capi_thread, h C.weft_handle, text *C.char, size C.size_t) C.int {
	o, err := lookUp[interface{ Addr() string }](h, "endpoint or peer")
	if err != nil {
		return report(t, err)
	}
	return putText(t, o.Addr(), text, size)
}

//export capiPath
func capiPath(t *C.capi_thread, h C.weft_peer, text *C.char, size C.size_t) C.int {
	p, err := lookUp[*peer](h, "peer")
	if err != nil {
		return report(t, err)
	}
	return putText(t, p.Path(), text, size)
}

//export capiStats
func capiStats(t *C.capi_thread, h C.weft_handle, text *C.char, size C.size_t) C.int {
	var stats any
	switch o := objectOf(h).(type) {
	case *endpoint:
		stats = o.Stats()
	case *peer:
		stats = o.Stats()
	default:
		return report(t, badHandle(h, "endpoint or peer"))
	}
	encoded, err := json.Marshal(stats)
	if err != nil {
		return report(t, err)
	}
	return putText(t, string(encoded), text, size)
}
