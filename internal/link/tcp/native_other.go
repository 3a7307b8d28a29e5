//go:build !linux

package tcp

import "net"

var newNative pipeMaker = newPortable

func tune(*net.TCPConn) {}
