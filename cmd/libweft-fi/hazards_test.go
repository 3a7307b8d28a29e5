//go:build plugin

package main

import (
	"path/filepath"
	"testing"
)

func TestTheRuntimeDoesNotHarmACProgram(t *testing.T) {
	program := filepath.Join(t.TempDir(), "hazards")
	output(t, command(t, "gcc", "-rdynamic", "-pthread", "-o", program, "testdata/hazards.c", "-lfabric", "-ldl"))
	t.Setenv("GOGC", "1") // a collection is what would preempt a thread, or shrink its stack
	t.Setenv("FI_TCP_IFACE", "lo")
	onBothVersions(t, func(t *testing.T) { runCases(t, program) })
}
