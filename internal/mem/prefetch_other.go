//go:build !amd64 || purego

package mem

func prefetch(*byte) {}

func prefetchToWrite(*byte) {}
