package doctor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strings"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/param"
)

// Trace connects to the endpoint at address, and tells which provider it took
// and why it did not take each of the others.
func Trace(ctx context.Context, address string, secret []byte, certificates *tls.Config) ([]Finding, error) {
	const topic = "path"
	if err := connect.CheckAddress(address); err != nil {
		return nil, err
	}
	ep, err := weft.Open(weft.Config{NoListen: true, Secret: secret, TLS: certificates, Logger: slog.New(slog.DiscardHandler), Hooks: "none"})
	if err != nil {
		return nil, err
	}
	defer ep.Close()
	peer, err := ep.Connect(ctx, address)
	if err != nil {
		return []Finding{found(topic, "%v", err).but(Fail, remedyFor(err, certificates != nil))}, nil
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

// remedyFor returns what to do about a dial that failed. The listener's reasons for a
// refusal come as text.
func remedyFor(err error, withTLS bool) string {
	says := func(words string) bool { return strings.Contains(err.Error(), words) }
	switch auth := errors.Is(err, weft.ErrAuth); {
	case auth && says("Admit refused"):
		return "the credentials are right, and the program there turned this end away: see its Config.Admit"
	case auth && says("the listener has TLS"):
		return "give the authority that signed its certificate with --ca, and if it asks for one, yours with --cert and --cert-key"
	case auth && says("the dialler has TLS"):
		return "it does not use TLS: leave out --ca and --cert"
	case auth && withTLS && errors.As(err, new(x509.HostnameError)):
		return "dial a name that its certificate has, or give one with --server-name"
	case auth && withTLS && errors.As(err, new(*tls.CertificateVerificationError)):
		return "give the authority that signed its certificate with --ca, and check that the certificate has not expired"
	case auth && withTLS && says("certificate"):
		return "give --cert and --cert-key a certificate from an authority that it trusts"
	case auth && says("the dialler has a secret"):
		return "it has no secret: leave out --key-file, unset WEFT_SECRET, and set WEFT_SECRET_FILE=none"
	case auth:
		return "give the endpoint's secret with --key-file, or set WEFT_INSECURE=1 if it admits anyone"
	case errors.As(err, new(*net.DNSError)):
		return "check the spelling of the host's name, or give its IP address"
	case errors.Is(err, connect.ErrSilent):
		return "its host took the connection, so the process is stopped, frozen or in a debugger (ps shows T; kill -CONT resumes it), or is not Weft"
	case connect.Vacant(err):
		return "its host answers, and nothing listens on that port: check that it runs, and listens beyond loopback if it is on another host"
	case errors.Is(err, fault.Protocol):
		return "what listens there is another program, or another release of Weft: check the port, and weft version at both ends"
	case errors.Is(err, weft.ErrRefused):
		return "it answered, and refused for the reason given: check that both ends share a provider, and its MaxPeers"
	case says("unreachable") || says("no route"):
		return "there is no route to its host: check the address, and that the host is up"
	}
	return "nothing answered: check the address, that its host is up, and that no firewall drops its TCP port"
}
