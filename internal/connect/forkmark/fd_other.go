//go:build !linux

package forkmark

// FD does nothing: the shared libraries are for Linux.
func FD(int) {}
