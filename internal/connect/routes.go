package connect

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// routeStagger is how long one address is tried alone, unless its host has answered. It
// trades the delay from an address that swallows packets against needless connections.
const routeStagger = 100 * time.Millisecond

// DialInstance connects to an endpoint that is known to have listened, by the first of its
// addresses that leads to it. The Name of the Hello is that address.
//
// An IP address that several hosts have may lead to another process, so the ID is checked.
// Unlike Dial, it does not wait for a listener to appear, since that endpoint has gone. It
// does wait, beyond PeerTimeout, for a process that is stopped.
func (n *Node) DialInstance(ctx context.Context, id link.ID, routes []string) (link.Conn, link.Hello, error) {
	type outcome struct {
		route int
		conn  link.Conn
		hello link.Hello
		err   error
	}
	whole := attemptOf(ctx)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes := make(chan outcome)
	attempts, failures := make([]Attempt, len(routes)), make(passes, len(routes))
	stagger := time.NewTicker(routeStagger)
	defer stagger.Stop()
	for started, ended, next := 0, 0, true; ended < len(routes); {
		if next && started < len(routes) {
			go func(route int) {
				o := outcome{route: route}
				o.conn, o.hello, o.err = n.dialRoute(WithAttempt(ctx, &attempts[route]), id, routes[route])
				select {
				case outcomes <- o:
				case <-ctx.Done():
					if o.err == nil {
						o.conn.Close()
					}
				}
			}(started)
			started++
		}
		select {
		case <-ctx.Done():
			return nil, link.Hello{}, attempts[0].Explain(ctx.Err())
		case <-stagger.C:
			if err := attempts[0].Obstacle(); err != nil {
				whole.note(err)
			}
			// A handshake on a busy host is slow, and no reason to take a worse network.
			next = !attempts[started-1].shakingHands()
		case o := <-outcomes:
			if o.err == nil {
				return o.conn, o.hello, nil
			}
			failures[o.route], ended, next = fmt.Errorf("at %s: %w", routes[o.route], o.err), ended+1, true
		}
	}
	if len(failures) == 0 {
		return nil, link.Hello{}, fmt.Errorf("%w: it gives no address", fault.PeerLost)
	}
	const shown = 4
	return nil, link.Hello{}, fmt.Errorf("%w: it is not reached %w", fault.PeerLost, failures[:min(len(failures), shown)])
}

func (n *Node) dialRoute(ctx context.Context, id link.ID, route string) (link.Conn, link.Hello, error) {
	for {
		conn, hello, err := n.dial(ctx, route, link.Hello{}, true)
		switch {
		case errors.Is(err, ErrSilent) && ctx.Err() == nil:
			continue
		case err != nil:
			return nil, hello, err
		case hello.ID != id:
			conn.Close()
			return nil, hello, errors.New("another process answers there")
		}
		hello.Name = route
		return conn, hello, nil
	}
}
