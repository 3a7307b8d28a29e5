package faulttest

import (
	"context"
	"log/slog"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/testing/testcert"
)

type weftEndpoint struct{ *weft.Endpoint }

var quiet = slog.New(slog.DiscardHandler)

func openWeft(o Options) (endpoint, error) {
	cfg := weft.Config{
		Provider: o.Provider, Address: o.Address, Advertise: o.Advertise, NoListen: o.NoListen, Insecure: o.Insecure,
		Secret: []byte(o.Secret), Cleartext: o.Cleartext, PeerTimeout: o.PeerTimeout, Budget: o.Budget, Logger: quiet,
	}
	if o.Logged {
		cfg.Logger = logbook.logger()
	}
	if o.Authority != "" {
		cfg.TLS = testcert.Mutual(o.Authority)
	}
	e, err := weft.Open(cfg)
	return weftEndpoint{e}, err
}

func (e weftEndpoint) connect(ctx context.Context, addr string) (peer, error) {
	p, err := e.Connect(ctx, addr)
	if err != nil {
		return nil, err
	}
	return p, p.Send(ctx, helloTag, nil)
}

func (e weftEndpoint) accept(ctx context.Context) (peer, error) {
	status, err := e.Recv(ctx, weft.Match{Tag: helloTag}, nil)
	return status.From, err
}

func (e weftEndpoint) do(ctx context.Context, r request) (n int, err error) {
	if r.posted != nil {
		r.posted() // a lost Peer stays lost, so it does not matter which comes first
	}
	p, _ := r.peer.(*weft.Peer)
	switch r.verb {
	case send:
		err = p.Send(ctx, weft.Tag(r.tag), r.buf)
	case recv:
		status, err := e.Recv(ctx, weft.Match{Tag: weft.Tag(r.tag), From: p}, r.buf)
		return status.Len, err
	case read:
		err = p.Read(ctx, weft.Key(r.key), r.offset, r.buf)
	case write:
		err = p.Write(ctx, weft.Key(r.key), r.offset, r.buf)
	case fetchAdd:
		_, err = p.FetchAdd(ctx, weft.Key(r.key), r.offset, 1)
	}
	return len(r.buf), err
}

func (e weftEndpoint) expose(mem []byte, a weft.Access) (region, error) {
	return regionOf(e.Expose(mem, a))
}
func (e weftEndpoint) alloc(size int, a weft.Access) (region, error) {
	return regionOf(e.Alloc(size, a))
}

func regionOf(r *weft.Region, err error) (region, error) {
	if err != nil {
		return region{}, err
	}
	return region{uint64(r.Key()), r.Bytes(), r.Close}, nil
}
