//go:build !race || !linux

package mem

// RaceSync does nothing without the race detector, or where links use package net.
func RaceSync() {}
