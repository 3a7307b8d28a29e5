package main

import (
	"os"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	serveIfAsked()
	os.Exit(m.Run())
}

func TestEveryWorkloadRunsUnmodifiedBetweenProcesses(t *testing.T) {
	for _, c := range cases {
		for _, network := range []string{"weft", "unix"} {
			if _, err := measure(network, c, 50*time.Millisecond); err != nil {
				t.Errorf("%s on %s: %v", c.name, network, err)
			}
		}
	}
}
