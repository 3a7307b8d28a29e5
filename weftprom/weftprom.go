package weftprom

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weft/weft"
)

// Config chooses what a collector reports. The zero value gives the endpoint's
// totals, in a number of series that does not grow with its peers.
type Config struct {
	_ [0]func() // not comparable, so that it may gain any field

	// Peers adds series for each connected peer and each of its rails.
	Peers bool
}

// NewCollector returns a collector that reads e's Stats at each scrape. To
// register several, tell them apart with [prometheus.WrapRegistererWith].
func NewCollector(e *weft.Endpoint, cfg Config) prometheus.Collector { return collector{e.Stats, cfg} }

type collector struct {
	stats func() weft.Stats
	cfg   Config
}

func (c collector) Describe(out chan<- *prometheus.Desc) {
	descs := slices.Concat(totals.descs(), endpointState.descs(), paths.descs(), railStates.descs())
	if c.cfg.Peers {
		descs = slices.Concat(descs, peerTotals.descs(), peerState.descs(), rails.descs())
	}
	for _, desc := range descs {
		out <- desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	stats, s := c.stats(), scrape{}
	totals.add(s, stats.Counts)
	endpointState.add(s, stats)
	for _, p := range stats.Peers {
		paths.add(s, p, p.Path)
		for _, r := range p.Rails {
			railStates.add(s, r, string(r.State))
		}
		if !c.cfg.Peers {
			continue
		}
		name := strings.ToValidUTF8(p.Peer.Addr(), "\uFFFD")
		peerTotals.add(s, p.Counts, name, p.Path)
		peerState.add(s, p, name, p.Path)
		for _, r := range p.Rails {
			rails.add(s, r, name, r.Path, r.Local, r.Remote)
		}
	}
	for _, one := range s {
		out <- prometheus.MustNewConstMetric(one.desc, one.kind, one.value, one.labels...)
	}
}

// scrape merges series that have the same labels, which would otherwise fail the
// whole scrape: a peer's address is only its own word, and two may give the same.
type scrape map[seriesKey]series

type seriesKey struct {
	desc   *prometheus.Desc
	labels string
}

type series struct {
	desc   *prometheus.Desc
	kind   prometheus.ValueType
	labels []string
	value  float64
}

// metric is one number of a T. It is a counter if its name ends in "_total".
type metric[T any] struct {
	name, help string
	read       func(T) float64
}

// family is metrics that share a prefix and labels.
type family[T any] []described[T]

type described[T any] struct {
	metric[T]
	desc *prometheus.Desc
}

func newFamily[T any](prefix string, labels []string, metrics []metric[T]) family[T] {
	var f family[T]
	for _, m := range metrics {
		f = append(f, described[T]{m, prometheus.NewDesc(prefix+m.name, m.help, labels, nil)})
	}
	return f
}

func (f family[T]) descs() []*prometheus.Desc {
	var descs []*prometheus.Desc
	for _, m := range f {
		descs = append(descs, m.desc)
	}
	return descs
}

func (f family[T]) add(s scrape, from T, labels ...string) {
	joined := strings.Join(labels, "\xff")
	for _, m := range f {
		key, kind, value := seriesKey{m.desc, joined}, prometheus.GaugeValue, m.read(from)
		if strings.HasSuffix(m.name, "_total") {
			kind = prometheus.CounterValue
		}
		if strings.HasSuffix(m.name, "_seconds") {
			value = max(value, s[key].value)
		} else {
			value += s[key].value
		}
		s[key] = series{m.desc, kind, labels, value}
	}
}
