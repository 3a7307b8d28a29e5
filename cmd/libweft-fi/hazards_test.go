//go:build plugin

package main

import "testing"

func TestTheRuntimeDoesNotHarmACProgram(t *testing.T) {
	program := buildC(t, "hazards", "-rdynamic", "-pthread", "-ldl")
	t.Setenv("GOGC", "1") // a collection is what would preempt a thread, or shrink its stack
	t.Setenv("FI_TCP_IFACE", "lo")
	onBothVersions(t, func(t *testing.T) { runCases(t, program) })
}
