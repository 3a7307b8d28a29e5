//go:build !linux

package ofi

// tryAllocating cannot tell what this system would grant.
func tryAllocating(int) error { return nil }
