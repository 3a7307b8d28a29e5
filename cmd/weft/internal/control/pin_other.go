//go:build !linux

package control

// Pin reports that this system leaves the choice of CPU to its scheduler.
func Pin(int) (bool, error) { return false, nil }
