//go:build !linux

package tcp

import "net"

var newNative, newRail pipeMaker = newPortable, newPortable

func tune(*net.TCPConn) {}
