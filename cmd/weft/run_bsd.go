//go:build unix && !linux

package main

// Here a descendant that leaves the process group is out of reach.

func adoptOrphans() {}

func children() []int { return nil }
