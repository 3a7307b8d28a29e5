package connect

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"time"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// The pause between attempts doubles from the first to the last, which trades
// how soon a late peer is found against the load of looking for it.
const (
	firstPause = 2 * time.Millisecond
	lastPause  = 200 * time.Millisecond
)

// errStarted abandons a lesser provider, for another look at a better one.
var errStarted = errors.New("the peer has just started")

// Dial connects to the endpoint at addr, and returns what it said of itself.
// The node fills in the ID, Name and Purpose of hello. While nobody is there it
// keeps trying, until PeerTimeout or the end of ctx; the error then wraps
// fault.PeerLost, the last cause, and the error of ctx if that has ended.
func (n *Node) Dial(ctx context.Context, addr string, hello link.Hello) (link.Conn, link.Hello, error) {
	return n.dial(ctx, addr, hello, false)
}

// dial is Dial. If the endpoint has listened before, nobody's being there is final.
func (n *Node) dial(ctx context.Context, addr string, hello link.Hello, listened bool) (link.Conn, link.Hello, error) {
	a, err := dialAddress(addr)
	if err != nil {
		return nil, link.Hello{}, err
	}
	if len(hello.Data) > link.MaxData {
		return nil, link.Hello{}, fmt.Errorf("%w: %d bytes of connection data, and the limit is %d", fault.Invalid, len(hello.Data), link.MaxData)
	}
	if !n.enter() {
		return nil, link.Hello{}, fault.Closed
	}
	defer n.work.Done()
	hello.ID, hello.Name, hello.Purpose = n.instance.ID, n.name, n.cfg.Purpose

	limited, cancel := context.WithTimeout(ctx, n.cfg.PeerTimeout)
	defer cancel()
	defer context.AfterFunc(n.ctx, cancel)()

	d := dialing{node: n, addr: a, hello: hello, attempt: attemptOf(ctx)}
	var cause error
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		err := d.round(limited)
		switch {
		case err == nil:
			return d.conn, d.peer, nil
		case errors.Is(err, errStarted):
			continue
		case final(err):
			n.warnRefused(addr, err)
			return nil, link.Hello{}, NameLimit(err)
		case listened && d.absent:
			return nil, link.Hello{}, err
		case cause == nil || !expired(limited) || d.waited:
			cause = err // the last attempt, cut short, would hide the reason
		}
		d.attempt.note(cause)
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
			continue
		case <-limited.Done():
		}
		switch {
		case n.ctx.Err() != nil:
			err = fault.Closed
		case ctx.Err() != nil:
			err = fmt.Errorf("%w: %w; %s", fault.PeerLost, ctx.Err(), cause.Error())
		default:
			err = fmt.Errorf("%w: not reached in %v: %w", fault.PeerLost, n.cfg.PeerTimeout, flatten(cause))
		}
		return nil, link.Hello{}, err
	}
}

func expired(ctx context.Context) bool {
	deadline, _ := ctx.Deadline()
	return ctx.Err() != nil || !time.Now().Before(deadline)
}

// flatten keeps the node's own time limit from passing for the caller's.
func flatten(err error) error {
	switch {
	case errors.Is(err, ErrSilent):
		return fault.Errorf(ErrSilent, "%s", err.Error())
	case errors.Is(err, context.DeadlineExceeded):
		return errors.New(err.Error())
	}
	return err
}

// CheckAddress returns the error that Dial would give at once for addr.
func CheckAddress(addr string) error {
	_, err := dialAddress(addr)
	return err
}

// SplitName returns the host and port of an endpoint's name, or false if it cannot be
// dialled.
func SplitName(name string) (host string, port uint16, ok bool) {
	a, err := dialAddress(name)
	return a.host, a.port, err == nil && a.file == ""
}

func dialAddress(addr string) (address, error) {
	if Unlisted(addr) {
		return address{}, fmt.Errorf("%w: endpoint %.60q does not listen, so it must connect first", fault.Invalid, addr)
	}
	if file, err := parseSocketAddress(addr); file != "" || err != nil {
		return address{file: file}, err
	}
	a, err := parseAddress(addr)
	if err != nil {
		return a, err
	}
	if a.port == 0 {
		return a, fmt.Errorf("%w: address %.300q has no port", fault.Invalid, addr)
	}
	if a.host == "" || a.ip.IsUnspecified() { // this host, as in package net
		a.ip = loopbackFor(a.ip)
		a.host = a.ip.String()
	}
	return a, nil
}

// final reports whether trying again would be of no use.
func final(err error) bool {
	for _, kind := range []error{fault.Auth, fault.Invalid, fault.Refused, fault.Protocol} {
		if errors.Is(err, kind) {
			return true
		}
	}
	return fault.OutOfFiles(err)
}

// dialing is the state of one Dial.
type dialing struct {
	node    *Node
	addr    address
	hello   link.Hello
	started bool // the peer has answered, so what it lacks now it will never have
	waited  bool // the last round was long enough to say something of the peer
	absent  bool // the last round found that nobody listens
	attempt *Attempt

	conn link.Conn
	peer link.Hello
}

// round tries each address of the host once.
func (d *dialing) round(ctx context.Context) error {
	began := time.Now()
	defer func() { d.waited = time.Since(began) > lastPause }()
	if d.addr.file != "" {
		return d.trySocket(ctx)
	}
	d.absent = false
	d.attempt.await("to the lookup of " + d.addr.host)
	ips, err := d.addr.resolve(ctx)
	if err != nil {
		return err
	}
	d.attempt.await("from " + d.addr.String())
	absent := 0
	var worst error
	for i, ip := range ips {
		// An address that swallows packets must leave time for the others.
		deadline, _ := ctx.Deadline()
		share, cancel := context.WithTimeout(ctx, time.Until(deadline)/time.Duration(len(ips)-i))
		err := d.try(share, netip.AddrPortFrom(ip, d.addr.port))
		cancel()
		if err == nil || errors.Is(err, errStarted) || final(err) && !errors.Is(err, ErrUnsuited) {
			return err
		}
		if worst == nil || final(worst) {
			worst = err
		}
		if errors.Is(err, errVacant) {
			absent++
		}
	}
	d.absent = absent == len(ips)
	return worst
}

// try offers one address to each provider in turn.
func (d *dialing) try(ctx context.Context, to netip.AddrPort) error {
	target := Target{Addr: to, Host: d.addr.host, Hello: d.hello, attempt: d.attempt}
	var passed passes
	for _, p := range d.node.paths {
		err := d.node.mayCarry(p.Provider, to.Addr())
		if err == nil {
			d.conn, d.peer, err = p.Dial(ctx, target)
		}
		switch {
		case err == nil:
			d.node.explain(&d.peer, p.Name, passed)
			if len(passed) > 0 {
				d.node.cfg.Logger.Info("fell back to another provider", "peer", to, "provider", p.Name, "why", passed.Error())
			}
			return nil
		case errors.Is(err, ErrAbsent):
			// A peer answers only once all of its providers listen.
			if !d.started {
				target.Answered = func() error { d.started = true; return errStarted }
			}
		case !errors.Is(err, ErrUnsuited):
			return fmt.Errorf("%s: %w", p.Name, err)
		}
		passed = append(passed, fmt.Errorf("%s: %w", p.Name, err))
	}
	return passed.verdict()
}

// mayCarry keeps plain text on this host when the node has TLS.
func (n *Node) mayCarry(p Provider, ip netip.Addr) error {
	if n.cfg.TLS == nil || p.TLS || p.Local {
		return nil
	}
	local, err := OnThisHost(ip)
	if err == nil && !local {
		err = fmt.Errorf("%w: it cannot encrypt, and TLS is set", ErrUnsuited)
	}
	return err
}

// passes is why each provider passed its turn.
type passes []error

func (p passes) Unwrap() []error { return p }

func (p passes) Error() string {
	texts := make([]string, len(p))
	for i, err := range p {
		texts[i] = err.Error()
	}
	return strings.Join(texts, "; ")
}

// errVacant says that no provider has a listener at an address.
var errVacant = errors.New("vacant")

// Vacant reports whether a dial failed because the host answered that nobody listens there.
func Vacant(err error) bool { return errors.Is(err, errVacant) }

// verdict is final unless the peer may yet appear on some provider.
func (p passes) verdict() error {
	switch {
	case errors.Is(p, ErrAbsent) && (errors.Is(p, errNoListener) || !HungUp(p)):
		return fault.Errorf(errVacant, "%s", p.Error())
	case errors.Is(p, ErrAbsent):
		return errors.New(p.Error())
	case errors.Is(p, fault.Auth):
		return p
	}
	return fmt.Errorf("%w: %w", fault.Refused, p)
}
