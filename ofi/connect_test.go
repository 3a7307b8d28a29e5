package ofi_test

import (
	"errors"
	"testing"

	"github.com/weft/weft/ofi"
)

func TestAnAcceptanceIsReportedBeforeThePeersNextRequest(t *testing.T) {
	const connections = 40
	info := must(ofi.GetInfo("127.0.0.1", "", ofi.FlagSource, &ofi.Info{Caps: ofi.CapMsg, EP: ofi.EPAttr{Type: ofi.EPMsg}}))[0]
	fabric := must(ofi.OpenFabric(info))
	t.Cleanup(func() { check(fabric.Close()) })
	side := func() (*ofi.EQ, func(*ofi.Info) *ofi.Endpoint) {
		domain, eq := must(fabric.OpenDomain(info)), must(fabric.OpenEQ(ofi.EQAttr{}))
		cq := must(domain.OpenCQ(ofi.CQAttr{}))
		t.Cleanup(func() { check(errors.Join(cq.Close(), eq.Close(), domain.Close())) })
		return eq, func(info *ofi.Info) *ofi.Endpoint {
			ep := must(domain.OpenEndpoint(info))
			t.Cleanup(func() { ep.Close() })
			check(errors.Join(ep.BindEQ(eq), ep.BindCQ(cq, ofi.FlagTransmit|ofi.FlagRecv)))
			return ep
		}
	}
	serverEvents, openServer := side()
	clientEvents, openClient := side()
	listener := must(fabric.OpenPassiveEndpoint(info))
	defer listener.Close()
	check(errors.Join(listener.BindEQ(serverEvents), listener.Listen()))

	done := make(chan struct{})
	go func() {
		defer close(done)
		for range connections {
			check(openClient(info).Connect(listener.Name(), nil))
			must(clientEvents.SRead(t.Context()))
		}
	}()
	last := ofi.EventConnected
	for range 2 * connections {
		event := must(serverEvents.SRead(t.Context()))
		if event.Kind == last {
			t.Errorf("two events of kind %d in a row", last)
		}
		if last = event.Kind; last == ofi.EventConnReq {
			check(openServer(event.Info).Accept(nil))
		}
	}
	<-done
}
