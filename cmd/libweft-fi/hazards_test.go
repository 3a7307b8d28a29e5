//go:build plugin

package main

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestTheRuntimeDoesNotHarmACProgram(t *testing.T) {
	program := filepath.Join(t.TempDir(), "hazards")
	output(t, command(t, "gcc", "-rdynamic", "-pthread", "-o", program, "testdata/hazards.c", "-lfabric", "-ldl"))
	t.Setenv("GOGC", "1") // a collection is what would preempt a thread, or shrink its stack
	t.Setenv("FI_TCP_IFACE", "lo")
	onBothVersions(t, func(t *testing.T) {
		for _, name := range strings.Fields(output(t, command(t, program))) {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				output(t, command(t, program, name))
			})
		}
	})
}
