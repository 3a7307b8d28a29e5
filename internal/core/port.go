package core

import (
	"sync/atomic"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/link"
	_ "github.com/weft/weft/internal/link/builtin" // the providers that connect.Open chooses from
)

// port is an address, on all of an endpoint's providers. Its methods need no lock.
type port struct {
	cfg  connect.Config
	node atomic.Pointer[connect.Node]
}

// openPort listens as cfg says. Each connection that is admitted goes to accept, with no lock held.
func openPort(cfg connect.Config, accept func(arrival)) (*port, error) {
	cfg.Accept = func(conn link.Conn, hello link.Hello) { accept(arrival{conn, hello}) }
	node, err := connect.Open(cfg)
	if err != nil {
		return nil, err
	}
	p := &port{cfg: cfg}
	p.node.Store(node)
	return p, nil
}

// arrival is a connection that has come in, and been admitted.
type arrival struct {
	conn  link.Conn
	hello link.Hello
}

// post has accept take the connection under the lock of s, or closes it. It needs no lock.
func (a arrival) post(s *shard, accept func(arrival)) {
	if !s.Post(func() { accept(a) }) {
		a.conn.Close()
	}
}

// foreign reports whether the peer is an endpoint of libfabric's own.
func (a arrival) foreign() bool {
	_, ok := a.conn.(link.Gateway)
	return ok
}

func (p *port) name() string { return p.node.Load().Name() }

// move takes another address, for a port that has served nobody.
func (p *port) move(name string) error {
	if old := p.node.Load(); name == old.Name() || name == old.Bound().String() {
		return nil
	}
	cfg := p.cfg
	cfg.Address = name
	node, err := connect.Open(cfg)
	if err == nil {
		_ = p.node.Swap(node).Close() // nothing depends on it
	}
	return err
}

func (p *port) close() error { return p.node.Load().Close() }
