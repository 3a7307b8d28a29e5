// Package conformance is the one suite of ofi's features. Every provider passes
// it, and docs/reference/features.md is its result.
package conformance

import (
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/ofi"
)

// Provider is a column of the matrix.
type Provider struct {
	Name string // as FI_PROVIDER takes it
	Node string // the address to listen on; empty means 127.0.0.1
	// Unprompted says that it takes arrivals in even under manual progress.
	Unprompted bool
}

// feature is a row of the matrix.
type feature struct {
	name  string // of its test
	label string
	test  func(*rig)
}

type section struct {
	title    string
	features []feature
}

var sections = []section{
	{"Endpoints", slices.Concat(endpointFeatures, connectionFeatures, contextFeatures)},
	{"Messages", messageFeatures},
	{"Remote memory", slices.Concat(memoryFeatures, atomicFeatures)},
	{"Completion and order", slices.Concat(completionFeatures, triggerFeatures)},
	{"Addresses", addressFeatures},
	{"Collectives", collectiveFeatures},
	{"Device memory", deviceFeatures},
}

// mode is how a domain is driven. Each feature is tested in both, since one has
// a lock and a goroutine that the other lacks.
type mode struct {
	name      string
	threading ofi.Threading
	progress  ofi.Progress
}

var modes = []mode{{"auto", ofi.ThreadSafe, ofi.ProgressAuto}, {"manual", ofi.ThreadDomain, ofi.ProgressManual}}

// Run tests every feature on p, and fails if docs/reference/features.md says otherwise
// of p. With WEFT_UPDATE_FEATURES set, it writes p's results there instead. A feature
// that p does not offer is skipped, and the page says that p lacks it.
func Run(t *testing.T, p Provider) {
	if _, err := ofi.GetInfo("", "", 0, &ofi.Info{Fabric: ofi.FabricAttr{ProvName: p.Name}}); err != nil {
		t.Skip(err)
	}
	column := make(map[string]string)
	for _, s := range sections {
		for _, f := range s.features {
			t.Run(f.name, func(t *testing.T) {
				if cell := f.run(t, p); cell != "" {
					column[f.label] = cell
				}
			})
		}
	}
	if err := reconcile(p.Name, column); err != nil {
		t.Error(err)
	}
}

// run returns the feature's cell, or "" if part of it was not run.
func (f feature) run(t *testing.T, p Provider) string {
	var cells []string
	for _, m := range modes {
		t.Run(m.name, func(t *testing.T) {
			r := &rig{T: t, provider: p, mode: m}
			t.Cleanup(func() {
				switch {
				case r.unrun:
				case t.Failed() || t.Skipped():
					cells = append(cells, absent)
				default:
					cells = append(cells, tick)
				}
			})
			f.test(r)
		})
	}
	switch {
	case len(cells) < len(modes):
		return ""
	case strings.Contains(strings.Join(cells, ""), absent):
		return absent
	}
	return tick
}
