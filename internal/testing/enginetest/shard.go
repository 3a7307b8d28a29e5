package enginetest

import (
	"time"

	"github.com/weft/weft/internal/engine"
)

// shard is the Driver of an engine that may have siblings. Their mail comes at any later step.
type shard struct{ owner }

func (s shard) Post(f func()) bool {
	s.world.Later(f)
	return true
}

func (s shard) Deliver(p *engine.Parcel, _ engine.Shard) {
	if s.world.oneIn(2) {
		p.Contents.Arrive()
	} else {
		s.world.Later(p.Contents.Arrive)
	}
}

// WithAll lets time pass only once all else has come to rest.
func (s shard) WithAll(after time.Duration, f func()) {
	if after == 0 {
		s.world.Later(f)
	} else {
		s.world.timers = append(s.world.timers, f)
	}
}

// StartShard is Start for one shard of an endpoint, whose first is given unless this is it. Each
// shard has an address of its own here, so a dialler chooses where it is placed.
func (w *World) StartShard(name string, cfg engine.Config, first *Endpoint) *Endpoint {
	return w.start(name, cfg, func(cfg engine.Config) *engine.Engine {
		cfg.Driver = shard{cfg.Driver.(owner)}
		if first == nil {
			return engine.New(cfg)
		}
		return first.Engine.NewSibling(cfg)
	})
}
