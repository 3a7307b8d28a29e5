//go:build !linux

package tcp

var newNative pipeMaker = newPortable
