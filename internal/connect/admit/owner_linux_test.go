package admit

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/connect/sockaddr"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/testing/testenv"
)

func TestOnlyASocketThatAProcessHoldsHasAnOwner(t *testing.T) {
	for _, ip := range []string{"127.0.0.1", "127.0.0.9", "::1"} {
		t.Run(ip, func(t *testing.T) {
			l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(ip)})
			if err != nil {
				t.Skip(err)
			}
			defer l.Close()
			a, err := net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr))
			if err != nil {
				t.Fatal(err)
			}
			defer a.Close()
			if uid, err := socketOwner(a); errors.Is(err, errOwnerUnknown) {
				testenv.Missing(t, "the kernel lacks tcp_diag")
			} else if !errors.Is(err, errNoOwner) {
				t.Errorf("before it was accepted: %d, %v", uid, err)
			}
			b, err := l.AcceptTCP()
			if err != nil {
				t.Fatal(err)
			}
			defer b.Close()
			for _, end := range []*net.TCPConn{a, b} {
				if uid, err := socketOwner(end); uid != os.Geteuid() || err != nil {
					t.Errorf("while it was open: %d, %v", uid, err)
				}
			}
			at := sockaddr.Of(l.Addr())
			if found, err := findSocket(at, netip.AddrPortFrom(at.Addr(), 1)); !errors.Is(err, unix.ENOENT) {
				t.Errorf("the listener passed for a connection: %+v, %v", found, err)
			}

			a.Close()
			_, _ = io.ReadAll(b)
			if uid, err := socketOwner(b); !errors.Is(err, errNoOwner) {
				t.Errorf("once it was closed: %d, %v", uid, err)
			}
		})
	}
}

func TestAConnectionThatWasResetHasNoOwner(t *testing.T) {
	a, b := sockets(t)
	_ = a.(*net.TCPConn).SetLinger(0)
	a.Close()
	_, _ = io.ReadAll(b)
	if uid, err := socketOwner(b.(*net.TCPConn)); !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("%d, %v", uid, err)
	}
}

func unixSockets(t *testing.T) (ends [2]net.Conn) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	for i, fd := range pair {
		file := os.NewFile(uintptr(fd), "")
		ends[i], err = net.FileConn(file)
		file.Close()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { ends[i].Close() })
	}
	return ends
}

func TestAKernelThatNamesTheCallerAsEveryPeerIsNotBelieved(t *testing.T) {
	if uid, pid, err := Process(unixSockets(t)[0].(*net.UnixConn)); uid != os.Geteuid() || pid != os.Getpid() || err != nil || OwnersUnknown() {
		t.Fatalf("on this kernel: %d, %d, %v", uid, pid, err)
	}
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	truthful := peerCredentials
	defer func() { peerCredentials = truthful }()
	peerCredentials = func(int) (*unix.Ucred, error) {
		return &unix.Ucred{Pid: int32(os.Getpid()), Uid: uint32(os.Geteuid())}, nil
	}
	ends := unixSockets(t)
	if uid, pid, err := Process(ends[0].(*net.UnixConn)); uid != link.NoUser || pid != 0 || err != nil || !OwnersUnknown() {
		t.Errorf("on gVisor: %d, %d, %v", uid, pid, err)
	}
	if d, l := meetOn(t, ends[0], ends[1], Config{Local: true}, Config{Local: true}); d.err != nil || l.err != nil {
		t.Errorf("with the user's key: %v, %v", d.err, l.err)
	}

	ends = unixSockets(t)
	go func() { // another user's process, which cannot read that key
		h := handshake{Session: Session{Conn: ends[0]}, ctx: t.Context(), cfg: Config{Insecure: true, Local: true}, role: dialler, wire: ends[0]}
		if h.request() == nil && h.startTLS() == nil {
			_ = h.sendProof(long("a guess"))
		}
	}()
	_, err := Accept(t.Context(), ends[1], named(Config{Local: true}))
	wantRefusal(t, err, "not one user's processes")
}
