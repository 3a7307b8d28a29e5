//go:build unix && !linux

package main

// Here a descendant that leaves the process group is out of reach.

func adoptOrphans() {}

func children() []int { return nil }

// holdPort does nothing, since here a bound socket would keep rank 0 from its port.
func holdPort(uint16) (release func()) { return func() {} }
