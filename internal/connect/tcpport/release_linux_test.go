package tcpport

import (
	"net"
	"testing"
)

func TestAPortIsFreeAlthoughAChildHoldsItsListener(t *testing.T) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	inherited, err := l.File()
	if err != nil {
		t.Fatal(err)
	}
	defer inherited.Close()
	if err := Release(l); err != nil {
		t.Fatal(err)
	}
	next, err := net.Listen("tcp", l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	next.Close()
}
