package main

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/testing/testenv"
	"github.com/weft/weft/internal/testing/testprog"
)

// site is an authority, and a server that trusts it.
type site struct {
	*testing.T
	root                  *x509.Certificate
	key                   ed25519.PrivateKey
	serial                int64 // of the latest certificate
	ca, store, revocation string

	server  *testprog.Process
	address string
}

func newSite(t *testing.T) *site {
	s := &site{T: t, store: t.TempDir(), serial: 0xa0, address: "127.0.0.1:0"}
	s.root = &x509.Certificate{Subject: pkix.Name{CommonName: "ca"}, IsCA: true, BasicConstraintsValid: true}
	_, s.key, _ = ed25519.GenerateKey(nil)
	s.ca, s.revocation = s.write("ca", s.sign(s.root, s.key)), s.write("revoked", nil)
	return s
}

func (s *site) write(name string, data []byte) string {
	path := filepath.Join(s.TempDir(), name)
	check(s.T, os.WriteFile(path, data, 0o600))
	return path
}

func (s *site) sign(cert *x509.Certificate, key ed25519.PrivateKey) []byte {
	s.serial++
	cert.SerialNumber, cert.NotBefore, cert.NotAfter = big.NewInt(s.serial), time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, cert, s.root, key.Public(), s.key)
	check(s.T, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func (s *site) issue(name string, rights ...string) credentials {
	_, key, _ := ed25519.GenerateKey(nil)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	check(s.T, err)
	cert := s.sign(&x509.Certificate{Subject: pkix.Name{CommonName: name, OrganizationalUnit: rights}, IPAddresses: []net.IP{{127, 0, 0, 1}}}, key)
	return credentials{s.write(name, append(cert, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})...)), s.ca}
}

func (s *site) run(command string, as credentials, args ...string) *testprog.Process {
	return testprog.Start(s.T, append([]string{command, "-cert", as.cert, "-ca", as.ca}, args...)...)
}

func (s *site) serve(flags ...string) *site {
	s.server = s.run("serve", s.issue("server"), append(flags, "-revoked", s.revocation, "-listen", s.address, s.store)...)
	s.address = s.server.Expect("listening on ")
	return s
}

func (s *site) connect(as credentials) *weft.Peer {
	e, peer, err := dial(s.Context(), as, s.address)
	check(s.T, err)
	s.Cleanup(func() { e.Close() })
	return peer
}

// begin leaves a client in the middle of storing four bytes.
func (s *site) begin(as credentials, name string) *weft.Peer {
	peer := s.connect(as)
	check(s.T, peer.Send(s.Context(), tagOffer, append(binary.LittleEndian.AppendUint64(nil, 4), name...)))
	s.server.Expect("starts to write")
	return peer
}

func (s *site) finish(peer *weft.Peer) error {
	digest := sha256.Sum256([]byte("data"))
	return errors.Join(sendData(s.Context(), peer, digest[:]), awaitVerdict(s.Context(), peer))
}

func fails(p *testprog.Process, text string) {
	p.Expect(text)
	p.Exits(1)
}

func TestAClientHasTheRightsOfItsCertificate(t *testing.T) {
	for _, provider := range []string{"", "tcp"} {
		t.Setenv("FI_PROVIDER", provider)
		s, copies, data := newSite(t).serve(), t.TempDir(), bytes.Repeat([]byte("0123456"), chunk/6)
		reader, writer, file := s.issue("rita", "read"), s.issue("walt", "write"), s.write("file", data)
		fails(s.run("send", reader, file, s.address), "no right to write")
		fails(s.run("send", s.issue("nick"), file, s.address), "grants no right")
		fails(s.run("send", credentials{newSite(t).issue("walt", "write").cert, s.ca}, file, s.address), "authentication failed")
		fails(testprog.Start(t, "send", file, s.address), "authentication failed")
		holds(t, s.store, 0)

		s.run("send", writer, file, s.address).Exits(0)
		fails(s.run("fetch", writer, "-into", copies, "file", s.address), "no right to read")
		fails(s.run("fetch", reader, "-into", copies, "../file", s.address), "not a plain name")
		fails(s.run("fetch", reader, "-into", copies, "absent", s.address), "absent")
		holds(t, copies, 0)
		s.run("fetch", reader, "-into", t.TempDir(), "file", s.address).Exits(0) // the next has a known digest
		s.run("fetch", reader, "-into", copies, "file", s.address).Exits(0)
		if got, err := os.ReadFile(filepath.Join(copies, "file")); err != nil || !bytes.Equal(got, data) {
			t.Fatalf("the copy has %d bytes of %d, or other ones: %v", len(got), len(data), err)
		}
	}
}

func TestWithNoCertificatesTheKernelServesTheFile(t *testing.T) {
	t.Setenv("FI_PROVIDER", "tcp")
	t.Setenv("WEFT_SECRET", "a secret that both ends have")
	t.Setenv("WEFT_CLEARTEXT", "1")
	store, copies, data := t.TempDir(), t.TempDir(), bytes.Repeat([]byte("0123456"), chunk/2)
	check(t, os.WriteFile(filepath.Join(store, "file"), data, 0o600))
	server := testprog.Start(t, "serve", "-listen", "127.0.0.1:0", store)
	address := server.Expect("listening on ")
	testprog.Start(t, "fetch", "-into", copies, "file", address).Exits(0)
	if got, err := os.ReadFile(filepath.Join(copies, "file")); err != nil || !bytes.Equal(got, data) {
		t.Fatalf("the copy has %d bytes of %d, or other ones: %v", len(got), len(data), err)
	}
	// Of the calls that a link sends with, Linux counts only sendfile here.
	if text, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", server.Process.Pid)); err == nil {
		var read, written int
		if _, err := fmt.Sscanf(string(text), "rchar: %d\nwchar: %d", &read, &written); err != nil || written < len(data)/16 {
			t.Errorf("sendfile took %d bytes of %d: %v", written, len(data), err)
		}
	}
	t.Setenv("WEFT_SECRET", "a secret that the server lacks")
	fails(testprog.Start(t, "fetch", "-into", t.TempDir(), "file", address), "authentication failed")
}

func TestARevokedClientIsCutOffAndNoOther(t *testing.T) {
	s := newSite(t).serve()
	good, bad := s.issue("good", "write"), s.issue("bad", "write")
	kept, cut := s.begin(good, "kept"), s.begin(bad, "cut")
	check(t, os.WriteFile(s.revocation, fmt.Appendf(nil, "01:02\n00%X\n", s.serial), 0o600))
	s.server.Expect(`"bad" is revoked`)
	if err := s.finish(cut); !errors.Is(err, weft.ErrPeerLost) {
		t.Errorf("its transfer ended with %v", err)
	}
	fails(s.run("send", bad, s.ca, s.address), "is revoked")
	check(t, s.finish(kept))
	if _, err := os.Stat(filepath.Join(s.store, "cut")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("its file: %v", err)
	}

	check(t, os.WriteFile(s.revocation, []byte("nonsense"), 0o600))
	fails(s.run("send", good, s.ca, s.address), "cannot read its list")
}

func TestClientsPastTheLimitAreRefused(t *testing.T) {
	s := newSite(t).serve("-max-clients", "1")
	client := s.issue("walt", "write")
	first := s.begin(client, "first")
	if _, _, err := dial(t.Context(), client, s.address); !errors.Is(err, weft.ErrRefused) {
		t.Errorf("the second client got %v", err)
	}
	check(t, s.finish(first))
}

func TestAnIdleClientLosesItsPlace(t *testing.T) {
	s := newSite(t).serve("-idle", "1ms")
	peer := s.connect(s.issue("walt", "write"))
	s.server.Expect("it was idle")
	<-peer.Done()
}

func TestAFloodingClientIsHeldToItsShare(t *testing.T) {
	s := newSite(t).serve()
	client := s.issue("walt", "write")
	flooder := s.connect(client)
	go func() {
		for junk := make([]byte, 4000); flooder.Send(t.Context(), tagChunk, junk) == nil; {
			continue
		}
	}()
	for last := uint64(0); last == 0 || flooder.Stats().SentBytes != last; time.Sleep(50 * time.Millisecond) {
		last = flooder.Stats().SentBytes
	}
	check(t, s.finish(s.begin(client, "file")))
	if sent := flooder.Stats().SentBytes; sent > clientBudget {
		t.Errorf("the server took %d bytes that it had not asked for", sent)
	}
}

func TestASuccessorTakesThePortWhileTheServerDrains(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("it needs SIGTERM")
	}
	s := newSite(t)
	s.address = "127.0.0.1:" + testenv.FreePort(t)
	client, old := s.issue("walt", "write"), s.serve().server
	slow := s.begin(client, "slow")
	check(t, old.Process.Signal(syscall.SIGTERM))
	old.Expect("no longer listening")
	s.serve().run("send", client, s.write("quick", []byte("new")), s.address).Exits(0)
	if stored := s.server.Expect("stored "); !strings.HasPrefix(stored, `"quick"`) {
		t.Errorf("the successor stored %s", stored)
	}
	check(t, s.finish(slow))
	old.Exits(0)
	holds(t, s.store, 2)
}
