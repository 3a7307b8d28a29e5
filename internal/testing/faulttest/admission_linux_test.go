package faulttest

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/testing/testcert"
	"github.com/weft/weft/internal/testing/testenv"
)

const secret = "a secret that both ends have"

func TestOnlyThoseWithTheSecretGetIn(t *testing.T) {
	everywhere(t, func(s stage) {
		guarded, open := s.spawn(Options{Secret: secret}), s.open(Options{})
		for _, c := range []struct{ secret, addr, why string }{
			{"a wrong guess at the secret", guarded.addr, "different secrets"},
			{"", guarded.addr, "the dialler has none"},
			{secret, open.Addr(), "the listener has none"},
		} {
			_, err := s.open(Options{Secret: c.secret}).connect(s.ctx, c.addr)
			s.want(err, weft.ErrAuth, c.addr, c.why, "WEFT_SECRET")
		}
		guarded.talks(s.meet(s.open(Options{Secret: secret}), guarded))
	})
}

// inWeft runs a test of what only package weft has.
func inWeft(t *testing.T, suits func(provider) bool, test func(stage)) {
	inAPI(t, "weft", suits, test)
}

func (s stage) openWith(cfg weft.Config) weftEndpoint {
	s.Helper()
	cfg.Provider, cfg.Logger, cfg.PeerTimeout = s.provider.name, quiet, 2*patience
	if host != "" && !cfg.NoListen {
		cfg.Address, cfg.Insecure = net.JoinHostPort(host, "0"), true
	}
	e, err := weft.Open(cfg)
	s.check(err)
	s.Cleanup(func() { _ = e.Close() })
	return weftEndpoint{e}
}

// converse checks that a can reach b at addr, and that data passes each way.
func (s stage) converse(a, b endpoint, addr string) (near, far side) {
	s.Helper()
	near, far = s.connect(a, addr), s.accept(b)
	s.passes(near, far)
	return near, far
}

func (s stage) passes(a, b side) {
	s.Helper()
	batch := Batch{Size: 1 << 20, Count: 2}
	other := meanwhile(func() error { return errors.Join(b.recv(batch), b.send(batch)) })
	s.check(errors.Join(a.send(batch), a.recv(batch), other()))
}

func TestASecretRotatesWithNoGap(t *testing.T) {
	inWeft(t, anyProvider, func(s stage) {
		old, next := []byte("the secret that is old"), []byte("the secret that is next")
		hub := s.openWith(weft.Config{Secret: old})
		client := func(secret []byte) endpoint { return s.openWith(weft.Config{Secret: secret}) }
		near, far := s.converse(client(old), hub, hub.Addr())

		s.check(hub.RotateSecret(next, old))
		for _, secret := range [][]byte{old, next} {
			s.converse(client(secret), hub, hub.Addr())
			other := client(secret)
			s.converse(hub, other, other.Addr())
		}

		s.check(hub.RotateSecret(next))
		_, err := client(old).connect(s.ctx, hub.Addr())
		s.want(err, weft.ErrAuth)
		s.passes(near, far)
	})
}

func TestOnlyThoseWithACertificateGetIn(t *testing.T) {
	inWeft(t, anyProvider, func(s stage) {
		ours := testcert.Mutual("ours")
		hub := s.openWith(weft.Config{TLS: ours})
		anonymous, stranger := &tls.Config{RootCAs: ours.RootCAs}, testcert.Mutual("theirs")
		doubter := stranger.Clone()
		stranger.RootCAs, doubter.Certificates = ours.RootCAs, ours.Certificates
		for _, cfg := range []*tls.Config{nil, anonymous, stranger, doubter} {
			_, err := s.openWith(weft.Config{NoListen: true, TLS: cfg}).connect(s.ctx, hub.Addr())
			s.want(err, weft.ErrAuth, hub.Addr())
		}
		s.converse(s.openWith(weft.Config{TLS: testcert.Mutual("ours")}), hub, hub.Addr())
	})
}

// overhear relays one TCP connection to addr. The function that it returns waits
// for the end, and gives what the dialler sent.
func (s stage) overhear(addr string) (string, func() []byte) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	s.check(err)
	var heard bytes.Buffer
	var wg sync.WaitGroup
	wg.Go(func() {
		defer l.Close()
		in, errIn := l.Accept()
		out, errOut := net.Dial("tcp", addr)
		if err := errors.Join(errIn, errOut); err != nil {
			s.Error(err)
			return
		}
		wg.Go(func() { _, _ = io.Copy(in, out); in.Close() })
		_, _ = io.Copy(out, io.TeeReader(in, &heard))
		out.Close()
	})
	return l.Addr().String(), func() []byte { wg.Wait(); return heard.Bytes() }
}

func TestTLSHidesWhatIsSent(t *testing.T) {
	inWeft(t, func(p provider) bool { return p.name == "tcp" }, func(s stage) {
		for _, cfg := range []*tls.Config{nil, testcert.Mutual("ours")} {
			a, b := s.openWith(weft.Config{TLS: cfg}), s.openWith(weft.Config{TLS: cfg})
			addr, heard := s.overhear(b.Addr())
			s.converse(a, b, addr)
			s.check(a.Close())
			if readable := bytes.Contains(heard(), fill(make([]byte, 64), 0)); readable != (cfg == nil) {
				s.Errorf("with TLS %t, the message was readable: %t", cfg != nil, readable)
			}
		}
	})
}

func TestListeningBeyondLoopbackIsAChoice(t *testing.T) {
	inWeft(t, anyProvider, func(s stage) {
		if !s.isolate() {
			return
		}
		if at := netip.MustParseAddrPort(s.openWith(weft.Config{}).Addr()); !at.Addr().IsLoopback() {
			s.Errorf("by default it listens on %s", at)
		}
		_, err := weft.Open(weft.Config{Provider: s.provider.name, Address: ":0"})
		if err == nil || !strings.Contains(err.Error(), "Insecure") {
			s.Errorf("with no proof asked: %v", err)
		}
		for _, cfg := range []weft.Config{{Insecure: true}, {Secret: []byte(secret)}, {TLS: testcert.Mutual("ours")}} {
			cfg.Address = ":0"
			hub := s.openWith(cfg)
			s.converse(s.openWith(cfg), hub, hub.Addr())
		}
	})
}

// Become changes the user of every thread.
func (p *Puppet) Become(o Order, _ *Report) error { return syscall.Setuid(o.Number) }

func TestLongSharedMemoryAdmitsOneUser(t *testing.T) {
	testenv.Long(t)
	testenv.Root(t)
	on(t, local, func(s stage) {
		user := func(uid int, o Options) *process {
			p := launch(s.ctx, s, 0)
			p.must("Become", Order{Number: uid})
			return s.openIn(p, o)
		}
		root, one, another := user(0, Options{}), user(1001, Options{}), user(1002, Options{})
		for _, pair := range [][2]*process{{one, another}, {one, root}, {root, one}} {
			_, err := pair[0].begin("Connect", Order{Addr: pair[1].addr})()
			if err == nil || !strings.Contains(err.Error(), "authentication failed") || !strings.Contains(err.Error(), "1001") {
				s.Errorf("got %v", err)
			}
		}
		// The listener checks too, for a dialler that does not.
		c, err := net.Dial("unix", "@weft/"+one.addr)
		s.check(err)
		defer c.Close()
		if answer, _ := io.ReadAll(c); !bytes.Contains(answer, []byte("one user's processes")) {
			s.Errorf("the listener answered %q", answer)
		}

		exchange(user(1001, Options{}), one)
		either := Options{Provider: s.provider.name + ",tcp", Secret: secret}
		exchange(user(1001, either), user(1002, either))
	})
}
