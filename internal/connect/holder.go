package connect

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/weft/weft/internal/connect/admit"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// maxUnanswered is how long an inquiry waits for a TCP connection. A peer whose firewall
// drops the packets is held up that long, and a shorter time would take a slow path for one.
const maxUnanswered = time.Second

// Holder returns the ID of the endpoint that listens at name, an "ip:port". The error wraps
// ErrAbsent if no connection could be made there. Any other leaves the question open.
func (n *Node) Holder(ctx context.Context, name string) (link.ID, error) {
	at, err := netip.ParseAddrPort(name)
	if err != nil {
		return link.ID{}, err
	}
	if !n.enter() {
		return link.ID{}, fault.Closed
	}
	defer n.work.Done()
	ctx, cancel := context.WithTimeout(ctx, min(n.cfg.PeerTimeout, maxHandshake))
	defer cancel()
	defer context.AfterFunc(n.ctx, cancel)()

	prompt, cancelPrompt := withRunningTime(ctx, min(n.cfg.PeerTimeout/4, maxUnanswered))
	defer cancelPrompt()
	c, err := DialTCP(prompt, netip.Addr{}, at)
	switch {
	case err == nil:
		return admit.Inquire(ctx, c)
	case fault.OutOfFiles(err) || ctx.Err() != nil || errors.Is(err, ErrAbsent):
		return link.ID{}, err
	}
	return link.ID{}, fmt.Errorf("%w: %w", ErrAbsent, err)
}

// withRunningTime is context.WithTimeout, but counts a stall of this process as a tenth of limit at
// most. A deadline that passed during one would take a holder that had answered for none.
func withRunningTime(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	const steps = 10
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for range steps {
			select {
			case <-time.After(limit / steps):
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, cancel
}

// StatesOwnHost reports whether a peer's name is on the host that its connection came from.
// An inquiry there reaches nobody whom the peer could not reach itself.
func StatesOwnHost(peer link.Hello) bool {
	at, err := netip.ParseAddrPort(peer.Name)
	if err != nil || peer.Identity == nil {
		return false
	}
	stated, source := at.Addr(), peer.Identity.Addr.Addr() // which a Unix socket lacks
	if stated == source {
		return true
	}
	local, _ := OnThisHost(stated)
	if local && source.IsValid() {
		local, _ = OnThisHost(source)
	}
	return local
}
