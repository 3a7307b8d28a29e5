//go:build plugin

package main

import (
	"path/filepath"
	"testing"
)

func TestNoMisuseOrVastSizeIsFatal(t *testing.T) {
	program := filepath.Join(t.TempDir(), "misuse")
	output(t, command(t, "gcc", "-o", program, "testdata/misuse.c", "-lfabric"))
	onBothPaths(t, program)
}

func TestTheManualsRarerRulesHold(t *testing.T) {
	program := filepath.Join(t.TempDir(), "manual")
	output(t, command(t, "gcc", "-o", program, "testdata/manual.c", "-lfabric"))
	onBothPaths(t, program)
}
