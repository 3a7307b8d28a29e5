package admit

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/testing/testcert"
)

// ownHome gives the test a home directory of its own, and no secret in the environment.
func ownHome(t testing.TB) {
	home := t.TempDir()
	for _, name := range []string{"HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "AppData", "LocalAppData"} {
		t.Setenv(name, home)
	}
	t.Setenv("WEFT_SECRET", "")
	t.Setenv("WEFT_SECRET_FILE", "")
}

// ownedBy has the kernel give this answer about every connection.
func ownedBy(t *testing.T, uid int, err error) {
	tcpOwner = func(*net.TCPConn) (int, error) { return uid, err }
	t.Cleanup(func() { tcpOwner = socketOwner })
}

// relayed returns two ends that a relay on this host joins.
func relayed(t *testing.T) (a, b net.Conn) {
	a, left := sockets(t)
	right, b := sockets(t)
	go func() { _, _ = io.Copy(left, right); left.Close() }()
	go func() { _, _ = io.Copy(right, left); right.Close() }()
	return a, b
}

func wantRefusal(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !errors.Is(err, fault.Auth) || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want a failure of authentication with %q", err, text)
		}
	}
}

func TestEachSideRefusesAStrangerUnlessItIsToldOtherwise(t *testing.T) {
	mutual := testcert.Mutual("ours")
	server, trusting := mutual.Clone(), mutual.Clone()
	server.ClientAuth, trusting.InsecureSkipVerify = 0, true
	anyone := Config{Insecure: true}
	for _, uid := range []int{link.NoUser, os.Geteuid() + 1001} {
		ownedBy(t, uid, nil)
		for name, c := range map[string]struct {
			dialler, acceptor Config
			refuser           role
		}{
			"nothing set":                     {refuser: acceptor},
			"an Insecure dialler":             {anyone, Config{}, acceptor},
			"an Insecure listener":            {Config{}, anyone, dialler},
			"both Insecure":                   {anyone, anyone, ""},
			"certificates":                    {Config{TLS: mutual}, Config{TLS: mutual}, ""},
			"TLS that checks no client":       {Config{TLS: mutual}, Config{TLS: server}, acceptor},
			"the same, and Insecure":          {Config{TLS: mutual}, Config{TLS: server, Insecure: true}, ""},
			"TLS that checks no listener":     {Config{TLS: trusting}, Config{TLS: mutual}, dialler},
			"a secret in place of all checks": {Config{TLS: trusting, Keys: keys("a")}, Config{TLS: server, Keys: keys("a")}, ""},
		} {
			t.Run(name, func(t *testing.T) {
				a, b := sockets(t)
				d, l := meetOn(t, a, b, c.dialler, c.acceptor)
				for _, err := range []error{d.err, l.err} {
					if c.refuser != "" {
						wantRefusal(t, err, "the "+string(c.refuser)+" admits only", "weft secret", "WEFT_INSECURE=1")
					} else if err != nil {
						t.Error(err)
					}
				}
			})
		}
	}
}

func TestInsecureDoesNotWaiveASecret(t *testing.T) {
	a, b := sockets(t)
	_, l := meetOn(t, a, b, Config{Insecure: true}, Config{Insecure: true, Keys: keys("a")})
	wantRefusal(t, l.err, "the listener has a secret")
}

func TestASecretEncryptsAllButADirectConnectionOfOneUser(t *testing.T) {
	plain, clear := Config{Keys: keys("a")}, Config{Keys: keys("a"), Cleartext: true}
	for name, c := range map[string]struct {
		uid               int
		join              func(*testing.T) (a, b net.Conn)
		dialler, acceptor Config
		encrypted         bool
	}{
		"one user":                  {os.Geteuid(), sockets, plain, plain, false},
		"through the user's relay":  {os.Geteuid(), relayed, plain, plain, true},
		"another user":              {os.Geteuid() + 1001, sockets, plain, plain, true},
		"another host":              {link.NoUser, sockets, plain, plain, true},
		"Cleartext at the dialler":  {link.NoUser, sockets, clear, plain, true},
		"Cleartext at the listener": {link.NoUser, sockets, plain, clear, true},
		"Cleartext at both":         {link.NoUser, sockets, clear, clear, false},
	} {
		t.Run(name, func(t *testing.T) {
			if os.Geteuid() == link.NoUser {
				t.Skip("this system does not number its users")
			}
			ownedBy(t, c.uid, nil)
			a, b := c.join(t)
			d, l := meetOn(t, a, b, c.dialler, c.acceptor)
			if d.err != nil || l.err != nil {
				t.Fatal(d.err, l.err)
			}
			if (d.TLS != nil) != c.encrypted || (l.Key != nil) != c.encrypted || l.Peer.Identity.TLS != nil {
				t.Errorf("TLS is %t, the key %x, and the peer %+v", d.TLS != nil, l.Key, l.Peer.Identity)
			}
		})
	}
}

func TestAListenerLearnsNothingOfADiallerUntilItHasProvedTheSecret(t *testing.T) {
	a, b := sockets(t)
	heard := &tap{Conn: a}
	hello := link.Hello{Data: []byte("the application's data")}
	d, _ := meetOn(t, heard, b, Config{Hello: hello, Keys: keys("a"), Cleartext: true}, Config{Keys: keys("b"), Cleartext: true})
	wantRefusal(t, d.err, "different secrets")
	if bytes.Contains(heard.wrote, hello.Data) {
		t.Errorf("it sent %q", heard.wrote)
	}
}

func TestLibfabricIsHeldToTheSameRule(t *testing.T) {
	ownedBy(t, os.Geteuid()+1001, nil)
	data := []byte("the application's data")
	for _, insecure := range []bool{false, true} {
		cfg := named(Config{Hello: link.Hello{Purpose: link.Connected}, Foreign: &Foreign{Data: data}, Insecure: insecure})

		a, b := sockets(t)
		_, _ = a.Write(append([]byte{controlVersion, typeRequest}, make([]byte, 30)...))
		_, atListener := Accept(t.Context(), b, cfg)

		a, b = sockets(t)
		_, _ = b.Write(append([]byte{controlVersion, typeAccept}, make([]byte, 30)...))
		_, atDialler := Dial(t.Context(), a, cfg)
		if request, err := readControl(b); err != nil || bytes.Equal(request.data, data) != insecure {
			t.Errorf("with Insecure %t, the listener got %q, %v", insecure, request.data, err)
		}

		for _, err := range []error{atListener, atDialler} {
			if !insecure {
				wantRefusal(t, err, "libfabric", "WEFT_INSECURE=1")
			} else if err != nil {
				t.Error(err)
			}
		}
	}
}

func TestLibfabricsRejectionIsHeardAfterItHasClosed(t *testing.T) {
	ownedBy(t, link.NoUser, errNoOwner)
	dial := func(answer byte) (*Session, error) {
		a, b := sockets(t)
		_, _ = b.Write(append([]byte{controlVersion, answer}, make([]byte, 30)...))
		return Dial(t.Context(), a, named(Config{Foreign: new(Foreign)}))
	}
	if s, err := dial(typeReject); err != nil || !s.Foreign.Rejected {
		t.Errorf("a rejection gave %+v, %v", s, err)
	}
	if _, err := dial(typeAccept); !errors.Is(err, errNoOwner) {
		t.Errorf("an acceptance with no owner gave %v", err)
	}
}

// This is how macOS and Windows tell users apart.
func TestAKeyFileStandsInForAKernelThatCannotTell(t *testing.T) {
	ownHome(t)
	ownedBy(t, link.NoUser, errOwnerUnknown)
	for encrypted, join := range map[bool]func(*testing.T) (a, b net.Conn){false: sockets, true: relayed} {
		a, b := join(t)
		d, l := meetOn(t, a, b, Config{}, Config{})
		if d.err != nil || l.err != nil || (d.TLS != nil) != encrypted || l.Peer.Identity.Secret {
			t.Fatalf("%+v, %+v", d, l)
		}
	}

	// A process that cannot read the file can only guess.
	a, b := sockets(t)
	go func() {
		h := handshake{Session: Session{Conn: a}, ctx: t.Context(), cfg: Config{Insecure: true}, role: dialler, wire: a}
		if h.request() == nil && h.startTLS() == nil {
			_ = h.sendProof(long("a guess"))
		}
	}()
	_, err := Accept(t.Context(), b, named(Config{}))
	wantRefusal(t, err, "not one user's processes", "WEFT_SECRET")

	cache, _ := os.UserCacheDir()
	if err := errors.Join(os.RemoveAll(filepath.Join(cache, "weft")), os.WriteFile(filepath.Join(cache, "weft"), nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	a, b = sockets(t)
	d, l := meetOn(t, a, b, Config{}, Config{})
	wantRefusal(t, d.err, "no key for its user", "WEFT_SECRET")
	wantRefusal(t, l.err, "no key for its user", "WEFT_SECRET")
}

func TestNobodyCanStateAnothersInstance(t *testing.T) {
	ownedBy(t, link.NoUser, nil)
	honest := Config{Keys: keys("a")}
	liar := Config{Keys: keys("a"), Instance: NewInstance(), Hello: link.Hello{ID: NewInstance().ID}}
	a, b := sockets(t)
	_, l := meetOn(t, a, b, liar, honest)
	wantRefusal(t, l.err, "the dialler states an instance that is not its own")
	a, b = sockets(t)
	d, _ := meetOn(t, a, b, honest, liar)
	wantRefusal(t, d.err, "the listener states an instance that is not its own")

	// Every peer of the victim has its public key too.
	victim := NewInstance()
	liar.Hello.ID = victim.ID
	copy(liar.Instance.key[32:], victim.key[32:])
	a, b = sockets(t)
	_, l = meetOn(t, a, b, liar, honest)
	wantRefusal(t, l.err, "not its own")
}

func TestAdmitIsAskedLastAndItsErrorReachesTheDialler(t *testing.T) {
	asked := 0
	acceptor := Config{Keys: keys("a"), Admit: func(context.Context, link.Identity) error {
		asked++
		return errors.Join(errors.New("not today"), io.EOF)
	}}
	for secret, why := range map[string]string{"a": "not today", "b": "different secrets"} {
		a, b := sockets(t)
		d, l := meetOn(t, a, b, Config{Keys: keys(secret)}, acceptor)
		wantRefusal(t, d.err, why)
		wantRefusal(t, l.err, why)
	}
	if asked != 1 {
		t.Errorf("it was asked %d times", asked)
	}
}
