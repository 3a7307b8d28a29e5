//go:build !linux

package stripe

import "net"

func readVector(c *net.TCPConn, runs [][]byte) (int, error) { return c.Read(runs[0]) }
