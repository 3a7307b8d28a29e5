//go:build plugin

package main

import "testing"

func TestNoMisuseOrVastSizeIsFatal(t *testing.T) {
	program := buildC(t, "misuse")
	onBothPaths(t, program)
}

func TestTheManualsRarerRulesHold(t *testing.T) {
	program := buildC(t, "manual")
	onBothPaths(t, program)
}
