//go:build !linux && !darwin

package tcp

// unacked cannot tell here, so bytes count as drained once the kernel has them.
func unacked(uintptr) (int, error) { return 0, nil }
