//go:build libweft || plugin

package capi

// #include "capi.h"
import "C"

import (
	"cmp"
	"context"
	"slices"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/cshared"
	"github.com/weft/weft/internal/job"
)

type group struct {
	*weft.Group
	endpoint *endpoint
	broken   context.Context
	unwatch  context.CancelFunc
}

// newGroup returns 0 for nil.
func newGroup(inner *weft.Group, e *endpoint) handle {
	if inner == nil {
		return 0
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.groups++
	broken, unwatch := inner.Context(context.Background())
	return publish(&group{inner, e, broken, unwatch})
}

func (g *group) close(t *C.capi_thread) error {
	g.unwatch()
	e := g.endpoint
	e.mu.Lock()
	e.groups--
	last := e.groups == 0
	e.mu.Unlock()
	if last {
		e.forget()
	}
	return closeInterruptibly(t, g.Close)
}

//export capiJoin
func capiJoin(t *C.capi_thread, c *C.capi_join_config, timeout C.int, result *C.weft_group) C.int {
	if c == nil {
		c = new(C.capi_join_config)
	}
	cshared.SyncEnvironment()
	config, err := configOf(&c.config)
	if err := cmp.Or(err, needs(result)); err != nil {
		return report(t, err)
	}
	cfg := weft.JoinConfig{Config: config, Addrs: listOf(c.addrs), Launcher: C.GoString(c.launcher), JobID: C.GoString(c.job_id)}
	switch {
	case c.store == nil:
		cfg.Rank = int(c.rank)
	case len(cfg.Addrs) > 0 || cfg.Launcher != "":
		return report(t, invalid("a store takes the place of addrs and of a launcher"))
	case c.store.put == nil || c.store.get == nil:
		return report(t, invalid("the store lacks put or get"))
	}
	k := newTask()
	k.start(timeout, func(ctx context.Context) error {
		if c.store != nil {
			ctx = job.WithStore(ctx, &store{functions: c.store, rank: int(c.rank), ctx: ctx, errands: k.errands})
		}
		g, err := weft.Join(ctx, cfg)
		if err == nil {
			*result = newGroup(g, newEndpoint(g.Endpoint()))
		}
		return err
	})
	return report(t, k.finish(t))
}

// derive makes a new group from an old one.
func derive(t *C.capi_thread, h handle, timeout C.int, result *C.weft_group, from func(*weft.Group, context.Context) (*weft.Group, error)) C.int {
	g, err := lookUp[*group](h, "group")
	if err := cmp.Or(err, needs(result)); err != nil {
		return report(t, err)
	}
	return report(t, newTask().start(timeout, func(ctx context.Context) error {
		next, err := from(g.Group, ctx)
		*result = newGroup(next, g.endpoint)
		return err
	}).finish(t))
}

//export capiSplit
func capiSplit(t *C.capi_thread, h C.weft_group, color, key, timeout C.int, result *C.weft_group) C.int {
	return derive(t, h, timeout, result, func(g *weft.Group, ctx context.Context) (*weft.Group, error) {
		return g.Split(ctx, int(color), int(key))
	})
}

//export capiShrink
func capiShrink(t *C.capi_thread, h C.weft_group, timeout C.int, result *C.weft_group) C.int {
	return derive(t, h, timeout, result, (*weft.Group).Shrink)
}

//export capiGrow
func capiGrow(t *C.capi_thread, h C.weft_group, timeout C.int, result *C.weft_group) C.int {
	return derive(t, h, timeout, result, (*weft.Group).Grow)
}

//export capiReplaced
func capiReplaced(t *C.capi_thread, h C.weft_group, rank C.int) C.int {
	g, err := lookUp[*group](h, "group")
	if err == nil && slices.Contains(g.Replaced(), int(rank)) {
		return 1
	}
	return report(t, err)
}

//export capiDescribeGroup
func capiDescribeGroup(t *C.capi_thread, h C.weft_group, info *C.struct_weft_group_info) C.int {
	g, err := lookUp[*group](h, "group")
	if err := cmp.Or(err, needs(info)); err != nil {
		return report(t, err)
	}
	info.rank, info.size, info.endpoint = C.int(g.Rank()), C.int(g.Size()), g.endpoint.handle
	return 0
}

//export capiGroupPeer
func capiGroupPeer(t *C.capi_thread, h C.weft_group, rank C.int, result *C.weft_peer) C.int {
	g, err := lookUp[*group](h, "group")
	if err := cmp.Or(err, needs(result)); err != nil {
		return report(t, err)
	}
	*result = g.endpoint.handleOf(g.Peer(int(rank)))
	if *result == 0 {
		err = invalid("rank %d is not a peer of rank %d, in a group of %d", int(rank), g.Rank(), g.Size())
	}
	return report(t, err)
}
