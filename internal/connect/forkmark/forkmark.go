// Package forkmark marks the sockets that the child of a fork must not keep. Only a C
// program forks without an exec, and package cshared closes them in its child.
//
// The mark is on the open file itself, so it follows a dup, and there is no list of
// descriptors to keep in step with each close.
package forkmark

import "syscall"

// Enabled is set before any socket is made, in a process that can fork.
var Enabled bool

// Socket marks a connection or a listener of package net.
func Socket(socket any) {
	c, ok := socket.(syscall.Conn)
	if !ok || !Enabled {
		return
	}
	if raw, err := c.SyscallConn(); err == nil {
		Raw(raw)
	}
}

// Raw marks a socket that a net.Dialer has made.
func Raw(c syscall.RawConn) {
	_ = c.Control(func(fd uintptr) { FD(int(fd)) }) // it fails only if closed
}
