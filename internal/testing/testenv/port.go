package testenv

import (
	"math/rand/v2"
	"net"
	"strconv"
	"testing"

	"github.com/weft/weft/internal/connect/tcpport"
)

// FreePort returns a port that is free at every address. It lies below the range from
// which the kernel picks, so no outgoing connection takes it before the server binds.
func FreePort(tb testing.TB) string {
	tb.Helper()
	const first, ports = 20000, 12000
	var err error
	for range 100 {
		port := strconv.Itoa(first + rand.IntN(ports))
		var l net.Listener
		l, err = net.Listen("tcp", ":"+port)
		if err == nil {
			_ = tcpport.Release(l)
			return port
		}
	}
	tb.Fatal(err)
	return ""
}
