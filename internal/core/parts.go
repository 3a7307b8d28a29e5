package core

import (
	"context"
	"slices"
)

// A Request's operations all end under one lock. So one whose peers are in several shards
// is divided into parts, a Request for each of those shards.

// parts are those of a Request that is divided.
type parts struct {
	all []*Request
	of  []partPlace // for each transfer
}

type partPlace struct {
	*Request
	index int // in its ops
}

// route moves r to the shard of its transfers, or divides it, which it reports. It needs no lock.
func (r *Request) route() (divided bool) {
	if len(r.endpoint.shards()) == 1 {
		return false
	}
	var only *Endpoint
	for i := range r.transfers {
		if p := r.transfers[i].Peer; p != nil {
			divided = divided || only != nil && only != p.endpoint
			only = p.endpoint
		}
	}
	if only == nil {
		only = r.endpoint.spread.recent.Load()
	}
	r.endpoint = only
	return divided
}

// partFor returns the part for a transfer with p, which may be nil.
func (r *Request) partFor(p *Peer) *Request {
	e := r.endpoint
	if p != nil {
		e = p.endpoint
	}
	i := slices.IndexFunc(r.parts.all, func(part *Request) bool { return part.endpoint == e })
	if i < 0 {
		i, r.parts.all = len(r.parts.all), append(r.parts.all, e.NewRequest())
	}
	return r.parts.all[i]
}

// submitParts posts in the order of the transfers, which matters for receives from anyone.
func (r *Request) submitParts() {
	var held *shard
	for i := range r.transfers {
		part := r.partFor(r.transfers[i].Peer)
		if s := part.endpoint.shard; s != held {
			if held != nil {
				held.Unlock()
			}
			s.Lock()
			held = s
		}
		r.parts.of = append(r.parts.of, partPlace{part, len(part.ops)})
		part.postMore(part.add(&r.transfers[i]))
	}
	held.Unlock()
	for _, part := range r.parts.all {
		s := part.endpoint.shard
		s.Lock()
		s.Flush()
		s.Unlock()
	}
}

// waitParts waits for one part after another. Whoever polls one shard helps the others.
func (r *Request) waitParts(ctx context.Context) []Result {
	for _, part := range r.parts.all {
		s := part.endpoint.shard
		s.Lock()
		err := part.await(ctx)
		s.Unlock()
		if err != nil {
			r.cancelParts(err)
		}
	}
	return r.collectParts()
}

func (r *Request) testParts() ([]Result, bool) {
	for _, part := range r.parts.all {
		s := part.endpoint.shard
		s.Lock()
		done := part.test()
		s.Unlock()
		if !done {
			return nil, false
		}
	}
	return r.collectParts(), true
}

// cancelParts keeps the order of Request.cancel across the parts.
func (r *Request) cancelParts(err error) {
	for _, place := range slices.Backward(r.parts.of) {
		s := place.endpoint.shard
		s.Lock()
		place.cancelOp(place.index, err)
		s.Unlock()
	}
	for _, part := range r.parts.all {
		part.Cancel(err)
	}
}

func (r *Request) collectParts() []Result {
	for _, part := range r.parts.all {
		part.endpoint.shard.Lock()
		part.collect()
		part.endpoint.shard.Unlock()
	}
	r.results = r.results[:0]
	for _, place := range r.parts.of {
		r.results = append(r.results, place.results[place.index])
	}
	return r.results
}

func (p *parts) free() {
	for _, part := range p.all {
		part.Free()
	}
	clear(p.all)
	clear(p.of)
	p.all, p.of = p.all[:0], p.of[:0]
}
