package doctor

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/param"
)

// Trace connects to the endpoint at address, and tells which provider it took
// and why it did not take each of the others.
func Trace(ctx context.Context, address string, secret []byte) ([]Finding, error) {
	const topic = "path"
	if err := connect.CheckAddress(address); err != nil {
		return nil, err
	}
	ep, err := weft.Open(weft.Config{NoListen: true, Secret: secret, Logger: slog.New(slog.DiscardHandler), Hooks: "none"})
	if err != nil {
		return nil, err
	}
	defer ep.Close()
	peer, err := ep.Connect(ctx, address)
	switch {
	case errors.Is(err, weft.ErrAuth):
		return []Finding{found(topic, "%v", err).but(Fail, "give the endpoint's secret with --key-file, or set WEFT_INSECURE=1 if it admits anyone")}, nil
	case err != nil:
		return []Finding{found(topic, "%v", err).
			but(Fail, "check that it runs, listens beyond loopback, shares a provider with this end, and that no firewall drops its TCP port")}, nil
	}
	all := []Finding{found(topic, "%s is reached by %s", address, peer.Path()), found(topic, "%s", waysOf(peer.Path()))}
	for _, why := range peer.Stats().Detours {
		if peer.Path() == "shm" {
			all = append(all, found(topic, "%s", why).but(Note, "share a PID namespace and a user, or use Alloc and borrowed buffers, which need neither"))
			continue
		}
		all = append(all, found(topic, "passed over %s", why).
			but(Note, "shm needs one host, and one network namespace and one user or else a shared "+param.SocketDir.Name()+"; any provider needs both ends to have it"))
	}
	chosen, _ := connect.Select(param.Provider.Get())
	for _, p := range connect.Providers() {
		if p.Name == peer.Path() {
			break
		}
		if !slices.ContainsFunc(chosen, func(c connect.Provider) bool { return c.Name == p.Name }) {
			all = append(all, found(topic, "%s was not tried", p.Name).but(Note, "name it in "+param.Provider.Name()))
		}
	}
	return all, nil
}

// waysOf says how bytes move on a provider, in the words of weft.Ways.
func waysOf(provider string) string {
	switch {
	case core.OverSockets(provider):
		return "its bytes move through a socket"
	case provider == "shm":
		return "regions from Alloc and borrowed buffers are mapped, large messages take one copy where that is allowed and faster, and the rest is staged in a ring"
	case provider == "verbs":
		return "large transfers take one copy, by the adapter, and the rest is staged in bounce buffers"
	}
	return "its bytes are staged in bounce buffers"
}
