package faulttest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/connect/admit"
	"github.com/weft/weft/internal/testing/testcert"
	"github.com/weft/weft/internal/testing/testenv"
	"github.com/weft/weft/internal/testing/testnet"
	"github.com/weft/weft/weftnet"
)

// logbook has the warnings of this process's endpoints that are Logged.
var logbook book

// book is a log that a test may read while it is written.
type book struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *book) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *book) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (b *book) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(b, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func (p *Puppet) Logbook(_ Order, r *Report) error {
	r.Text = logbook.String()
	return nil
}

func mentions(text string, words ...string) error {
	for _, word := range words {
		if !strings.Contains(text, word) {
			return fmt.Errorf("%q does not mention %q", text, word)
		}
	}
	return nil
}

// refuses checks that a dial fails, and that both ends say why and what to set.
func (s stage) refuses(dialler, listener *process, why ...string) {
	s.Helper()
	why = append(why, "authentication failed", "WEFT_SECRET")
	_, err := dialler.begin("Connect", Order{Addr: listener.addr})()
	s.check(mentions(fmt.Sprint(err), why...))
	s.eventually(func() error { return mentions(listener.must("Logbook", Order{}).Text, why...) })
}

func (s stage) asUser(uid int, o Options) *process {
	s.Helper()
	testenv.Root(s)
	p := launch(s.ctx, s, 0)
	p.must("Become", Order{Number: uid})
	o.Logged = true
	return s.openIn(p, o)
}

// onLoopback leaves out a run that must use a card's address, and so is Insecure.
func onLoopback(provider) bool { return host == "" }

func TestLongWithNothingSetOnlyOneUserGetsIn(t *testing.T) {
	testenv.Long(t)
	on(t, onLoopback, func(s stage) {
		for _, users := range [][2]int{{1001, 1002}, {0, 1001}, {1001, 0}} {
			s.refuses(s.asUser(users[0], Options{}), s.asUser(users[1], Options{}), "1001", "WEFT_INSECURE")
		}
		// A dialler does not hand its data to another user's listener either.
		s.refuses(s.asUser(1001, Options{}), s.asUser(1002, Options{Insecure: true}), "1002", "WEFT_INSECURE")
		if strings.HasPrefix(s.provider.name, "verbs") { // a process loses its adapter when it changes user
			return
		}
		exchange(s.asUser(1001, Options{}), s.asUser(1001, Options{}))
		if s.provider.local { // another user who goes on to tcp causes no warning
			o := Options{Provider: s.provider.name + ",tcp", Secret: secret}
			dialler, listener := s.asUser(1001, o), s.asUser(1002, o)
			exchange(dialler, listener)
			if log := listener.must("Logbook", Order{}).Text; log != "" {
				s.Error(log)
			}
		} else {
			for _, o := range []Options{{Secret: secret}, {Insecure: true}} {
				exchange(s.asUser(1001, o), s.asUser(1002, o))
			}
		}
	})
}

// In a user namespace that lacks a number for some users, the kernel gives them all the same.
func TestLongTwoUsersThatANamespaceLacksAreNotOne(t *testing.T) {
	testenv.Long(t)
	on(t, func(p provider) bool { return p.name == "tcp" && host == "" }, func(s stage) {
		unmapped := func(o Options) *process {
			o.Logged = true
			return s.openIn(launch(s.ctx, s, syscall.CLONE_NEWUSER, "XDG_CACHE_HOME="+s.TempDir()), o)
		}
		s.refuses(s.asUser(1001, Options{}), unmapped(Options{}))
		s.refuses(unmapped(Options{}), unmapped(Options{}), "not one user's")
		home := "XDG_CACHE_HOME=" + s.TempDir()
		exchange(s.openIn(launch(s.ctx, s, syscall.CLONE_NEWUSER, home), Options{}), s.openIn(launch(s.ctx, s, syscall.CLONE_NEWUSER, home), Options{}))
	})
}

func TestWithNothingSetAnotherHostIsRefused(t *testing.T) {
	isolated(t, networked, func(s stage) {
		// Package weft refuses to listen there with nothing set, so its dialler refuses.
		far := s.openIn(s.otherHost(nearIP+"/24", farIP+"/24"), Options{Address: farIP + ":0", Insecure: s.api == "weft", Logged: true})
		near := Options{Address: nearIP + ":0", Insecure: true}
		refuser := "the listener admits only"
		if s.api == "weft" {
			near, refuser = Options{NoListen: true}, "the dialler admits only"
		}
		s.refuses(s.spawn(near), far, refuser, "WEFT_INSECURE")
	})
}

func TestWithNothingSetTheUserGetsInAtEachAddressOfTheHost(t *testing.T) {
	isolated(t, func(p provider) bool { return p.name == "tcp" }, func(s stage) {
		if s.api != "ofi" { // package weft would not listen there
			return
		}
		s.otherHost(nearIP+"/24", farIP+"/24")
		testnet.Run(s, "ip addr add fe80::1/64 dev "+nearDevice+" nodad", "ip addr add fd00::1/64 dev "+nearDevice+" nodad")
		noKeyFile := "XDG_CACHE_HOME=" + os.DevNull
		listener := s.spawn(Options{Address: ":0"}, noKeyFile)
		_, port, _ := net.SplitHostPort(listener.addr)
		for _, ip := range []string{"127.0.0.9", "::1", nearIP, "fd00::1", "fe80::1%" + nearDevice} {
			s.spawn(Options{}, noKeyFile).must("Connect", Order{Addr: net.JoinHostPort(ip, port)})
			listener.must("Accept", Order{})
		}
	})
}

func TestTheEnvironmentLetsAnotherHostIn(t *testing.T) {
	isolated(t, func(p provider) bool { return p.name == "tcp" }, func(s stage) {
		home := s.TempDir()
		_, err := admit.MakeSecret(home + "/weft/secret")
		s.check(err)
		text, err := os.ReadFile(home + "/weft/secret")
		s.check(err)
		far := s.openIn(s.otherHost(nearIP+"/24", farIP+"/24", "XDG_CONFIG_HOME="+home, "WEFT_SECRET_FILE="), Options{Address: farIP + ":0", Logged: true})

		near := Options{Address: nearIP + ":0"}
		s.refuses(s.spawn(near, "WEFT_INSECURE=1"), far, "the listener has a secret")
		for _, setting := range []string{"XDG_CONFIG_HOME=" + home, "WEFT_SECRET_FILE=" + home + "/weft/secret", "WEFT_SECRET=" + string(text)} {
			s.spawn(near, "WEFT_SECRET_FILE=", setting).must("Connect", Order{Addr: far.addr})
			far.must("Accept", Order{})
		}
	})
}

// Overhear records every packet that crosses a device, until Overheard.
func (p *Puppet) Overhear(o Order, _ *Report) error {
	const everyProtocol = syscall.ETH_P_ALL << 8 // big-endian
	fd, err := syscall.Socket(syscall.AF_PACKET, syscall.SOCK_RAW, everyProtocol)
	if err != nil {
		return err
	}
	device, err := net.InterfaceByName(o.Addr)
	if err == nil {
		err = syscall.Bind(fd, &syscall.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: device.Index})
	}
	overhearing = fd
	return err
}

var overhearing int

// Overheard returns the packets that the socket has kept.
func (p *Puppet) Overheard(_ Order, r *Report) error {
	for packet := make([]byte, 1<<16); ; {
		n, _, err := syscall.Recvfrom(overhearing, packet, syscall.MSG_DONTWAIT)
		if err != nil {
			return syscall.Close(overhearing)
		}
		r.Text += string(packet[:n])
	}
}

func TestASecretHidesWhatCrossesTheNetwork(t *testing.T) {
	isolated(t, networked, func(s stage) {
		far := s.openIn(s.otherHost(nearIP+"/24", farIP+"/24"), Options{Address: farIP + ":0", Secret: secret, Cleartext: true})
		for _, cleartext := range []bool{false, true} {
			near := s.meet(s.open(Options{Address: nearIP + ":0", Secret: secret, Cleartext: cleartext}), far)
			far.must("Overhear", Order{Addr: farDevice})
			b := Batch{Size: 256}
			key := far.must("Expose", Order{Batch: b}).Key
			got := make([]byte, b.Size)
			s.check(near.try(request{verb: read, key: key, buf: got}))
			heard := far.must("Overheard", Order{}).Text
			if readable := strings.Contains(heard, string(got[:32])); !holds(got, b.Tag) || len(heard) < b.Size || readable != cleartext {
				s.Errorf("with Cleartext %t, of %d bytes on the wire the region's were readable: %t", cleartext, len(heard), readable)
			}
		}
	})
}

// Both ends see a process of their own user on their own host, yet the relay could be a tunnel.
func TestASecretHidesWhatARelayCarries(t *testing.T) {
	on(t, func(p provider) bool { return p.name == "tcp" && host == "" }, func(s stage) {
		for _, cleartext := range []bool{false, true} {
			o := Options{Secret: secret, Cleartext: cleartext}
			a, b := s.open(o), s.open(o)
			addr, wait := s.overhear(b.Addr())
			s.converse(a, b, addr)
			s.check(a.Close())
			heard := wait()
			if readable := bytes.Contains(heard, fill(make([]byte, 64), 0)); readable != cleartext || bytes.Contains(heard, []byte(secret)) {
				s.Errorf("with Cleartext %t, the message was readable: %t", cleartext, readable)
			}
		}
	})
}

func TestAPeerIsWhatWasProved(t *testing.T) {
	inWeft(t, onLoopback, func(s stage) {
		for _, o := range []Options{{}, {Secret: secret}, {Authority: "ours"}} {
			p := s.spawn(o)
			near := s.meet(s.open(o), p)
			id := near.peer.(*weft.Peer).Identity()
			where, pid := p.addr, 0
			if s.provider.local {
				where, pid = "invalid AddrPort", p.cmd.Process.Pid
			}
			if id.UID != os.Geteuid() || id.PID != pid || id.Addr.String() != where || id.Secret != (o.Secret != "") || (id.TLS != nil) != (o.Authority != "") {
				s.Errorf("with %+v, %s is %+v", o, p.addr, id)
			}
		}
	})
}

func TestAdmitDecidesWhoIsAPeer(t *testing.T) {
	inWeft(t, anyProvider, func(s stage) {
		ours, guests := testcert.Mutual("ours"), testcert.Mutual("ours") // two certificates of one authority
		isOurs := func(id weft.Identity) bool {
			return bytes.Equal(id.TLS.PeerCertificates[0].Raw, ours.Certificates[0].Certificate[0])
		}
		var hub weftEndpoint
		opened := make(chan struct{})
		hub = s.openWith(weft.Config{TLS: ours, Admit: func(_ context.Context, id weft.Identity) error {
			<-opened
			hub.Stats() // which would wait for ever under the endpoint's lock
			if !isOurs(id) {
				return errors.New("no guests today")
			}
			return nil
		}})
		close(opened)

		guest := s.openWith(weft.Config{NoListen: true, TLS: guests})
		_, err := guest.connect(s.ctx, hub.Addr())
		s.want(err, weft.ErrAuth, "no guests today")

		member := s.openWith(weft.Config{TLS: ours})
		if _, far := s.converse(member, hub, hub.Addr()); !isOurs(far.peer.(*weft.Peer).Identity()) {
			s.Error("the first message was not the member's")
		}

		l, err := weftnet.Listen(hub.Endpoint)
		s.check(err)
		defer l.Close()
		out, err := weftnet.Dial(s.ctx, member.Endpoint, hub.Addr())
		s.check(err)
		in, err := l.Accept()
		s.check(err)
		for _, c := range []net.Conn{in, out} {
			if !isOurs(c.(*weftnet.Conn).Identity()) {
				s.Errorf("a connection is to %+v", c.(*weftnet.Conn).Identity())
			}
		}
	})
}

func TestAnAdmitThatWaitsHoldsUpNobodyElseAndEndsAtClose(t *testing.T) {
	inWeft(t, anyProvider, func(s stage) {
		waiting := make(chan struct{})
		var first sync.Once
		hub := s.openWith(weft.Config{Admit: func(ctx context.Context, _ weft.Identity) error {
			wait := false
			first.Do(func() { wait = true })
			if wait {
				close(waiting)
				<-ctx.Done()
			}
			return ctx.Err()
		}})
		slow := s.openWith(weft.Config{})
		ctx, cancel := context.WithCancel(s.ctx)
		dial := meanwhile(func() error { _, err := slow.Connect(ctx, hub.Addr()); return err })
		<-waiting
		s.converse(s.openWith(weft.Config{}), hub, hub.Addr())
		s.check(hub.Close())
		cancel()
		if dial() == nil {
			s.Error("it was admitted")
		}
	})
}
