package core

import (
	"log/slog"
	"sync"

	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/hook"
	"github.com/weft/weft/internal/mem"
)

// DomainConfig describes a Domain.
type DomainConfig struct {
	Mode Mode
	// Serial says that calls never overlap, so that all endpoints can share one shard.
	Serial bool
	Hooks  string // in FI_HOOK's syntax
	Logger *slog.Logger
}

// Domain is the shards and regions that some endpoints share.
type Domain struct {
	cfg      DomainConfig
	shard    *shard // of all but the further contexts of scalable endpoints
	hooks    *hook.Set
	regions  engine.Regions
	deferred deferredQueue

	mu       sync.Mutex
	further  map[int]*shard            // by the index of a context
	segments map[*mem.Segment]struct{} // those that peers may have mapped
	revoked  bool
}

// OpenDomain opens a Domain with no endpoints.
func OpenDomain(cfg DomainConfig) (*Domain, error) {
	hooks, err := hook.New(cfg.Hooks, cfg.Logger)
	if err != nil {
		return nil, err
	}
	return newDomain(cfg, hooks)
}

func newDomain(cfg DomainConfig, hooks *hook.Set) (*Domain, error) {
	s, err := newShard(cfg.Mode)
	if err != nil {
		_ = hooks.Close() // they have seen nothing
		return nil, err
	}
	return &Domain{cfg: cfg, shard: s, hooks: hooks, further: make(map[int]*shard), segments: make(map[*mem.Segment]struct{})}, nil
}

// Hooks returns what watches the domain's objects. It may be nil.
func (d *Domain) Hooks() *hook.Set { return d.hooks }

// shardFor returns the shard of the contexts with an index. Each index has its
// own, so that they run in parallel. It needs no lock.
func (d *Domain) shardFor(index int) (*shard, error) {
	if index == 0 || d.cfg.Serial {
		return d.shard, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if s := d.further[index]; s != nil {
		return s, nil
	}
	s, err := newShard(d.cfg.Mode)
	if err == nil {
		d.further[index] = s
	}
	return s, err
}

// Close ends a Domain whose endpoints are closed.
func (d *Domain) Close() error {
	d.shard.close()
	if b := d.shard.bypass.Load(); b != nil {
		b.pin.Unpin()
	}
	for _, s := range d.further {
		s.close()
	}
	return d.hooks.Close()
}
