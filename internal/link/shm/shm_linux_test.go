package shm

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/testing/linktest"
	"github.com/weft/weft/internal/testing/testenv"
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func sockets(tb testing.TB) (ends [2]*net.UnixConn) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	check(tb, err)
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "socket")
		c, err := net.FileConn(file)
		check(tb, errors.Join(err, file.Close()))
		ends[i] = c.(*net.UnixConn)
		check(tb, c.SetDeadline(time.Now().Add(time.Minute)))
		tb.Cleanup(func() { c.Close() })
	}
	return ends
}

func pair(tb testing.TB) (a, b *conn) {
	ends := sockets(tb)
	accepted := make(chan link.Conn)
	go func() {
		c, err := Establish(ends[1], false)
		if err != nil {
			tb.Error(err)
		}
		accepted <- c
	}()
	dialled, err := Establish(ends[0], true)
	other := <-accepted
	if check(tb, err); other == nil {
		tb.FailNow()
	}
	tb.Cleanup(func() { dialled.Close(); other.Close() })
	return dialled.(*conn), other.(*conn)
}

func TestTheRulesOfALink(t *testing.T) {
	linktest.Run(t, func(t *testing.T) (a, b link.Conn) { return pair(t) })
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

// offered returns a message that a has offered, and that b would rather pull.
func offered(t *testing.T) (a, b *conn, message, rkey []byte) {
	a, b = pair(t)
	if b.pid == 0 {
		testenv.Missing(t, "process_vm_readv is forbidden")
	}
	b.streamed.Cost, message = 1e9, noise(2*pullPiece+5)
	rkey, _ = a.Expose(nil, mem.Buffer{Bytes: message}, link.Terms{})
	return a, b, message, rkey
}

// pull returns the bytes that c got before it was done or gave up.
func pull(c *conn, dst, rkey []byte) []byte {
	var off int64
	for n := int64(1); n > 0 && off < int64(len(dst)); off += n {
		n = c.pull(mem.Buffer{Bytes: dst}, off, int64(len(dst)), rkey)
	}
	return dst[:off]
}

func TestAPullCopiesWhatWasOffered(t *testing.T) {
	_, b, message, rkey := offered(t)
	if got := pull(b, make([]byte, len(message)), rkey); !bytes.Equal(got, message) {
		t.Errorf("got %d of %d bytes, or wrong ones", len(got), len(message))
	}
}

func TestARetractionOrACloseStopsAPullPartWay(t *testing.T) {
	for _, stop := range []func(*conn){func(c *conn) { (*hostWindow)(c).Close(true) }, func(c *conn) { c.Close() }} {
		a, b, message, rkey := offered(t)
		dst, end := mem.Buffer{Bytes: make([]byte, len(message))}, int64(len(message))
		first := b.pull(dst, 0, end, rkey)
		stop(a)
		if second := b.pull(dst, first, end, rkey); first == 0 || second != 0 {
			t.Errorf("pulled %d bytes, and then %d", first, second)
		}
	}
}

func TestADeviceWindowStaysOpenUntilThePieceUnderWayHasEnded(t *testing.T) {
	a, b := pair(t)
	w := (*deviceWindow)(a)
	b.me.pulling.Add(1)
	if w.Close(true) || w.Close(false) {
		t.Error("it closed in the middle of a piece")
	}
	b.me.pulling.Add(2) // the next piece checks its remote key first
	if !w.Close(false) {
		t.Error("it waits for a later piece")
	}
	w.Close(true)
	a.closing.since -= pullTimeout
	if !w.Close(false) || !w.Close(true) {
		t.Error("it waits for ever for a peer that is stopped")
	}
}

func TestAPullFromAnotherProcessLeavesNoneOfItsBytes(t *testing.T) {
	a, b, message, rkey := offered(t)
	a.me.cookie.Add(2) // as if its pid were a stranger's here
	dst := make([]byte, len(message))
	if got := pull(b, dst, rkey); len(got) != 0 || b.pid != 0 || bytes.Count(dst, []byte{0}) != len(dst) {
		t.Errorf("got %d bytes, and it would pull again from %d", len(got), b.pid)
	}
}

func TestABadRKeyFailsOnlyItsOwnPull(t *testing.T) {
	_, b, message, rkey := offered(t)
	dst := make([]byte, len(message))
	for _, bad := range [][]byte{nil, rkey[1:], make([]byte, rkeySize), make([]byte, deviceRKeySize), noise(link.MaxRKey)} {
		if got := pull(b, dst, bad); len(got) != 0 {
			t.Errorf("remote key %x gave %d bytes", bad, len(got))
		}
	}
	if !bytes.Equal(pull(b, dst, rkey), message) {
		t.Error("a good remote key failed afterwards")
	}
}

// forbidPulls does to this goroutine's thread what a container's filter does. The
// thread ends with the goroutine.
func forbidPulls(t *testing.T) {
	runtime.LockOSThread()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_PROCESS_VM_READV, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	check(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
		testenv.Missing(t, "seccomp: "+errno.Error())
	}
}

func TestALinkThatMayNotPullStreams(t *testing.T) {
	_, before, message, rkey := offered(t)
	forbidPulls(t)
	after, peer := pair(t)
	if after.pid != 0 {
		t.Error("a new link did not find out that it may not pull")
	}
	if got := pull(before, make([]byte, len(message)), rkey); len(got) != 0 || before.pid != 0 {
		t.Errorf("an old link got %d bytes, and would pull again from %d", len(got), before.pid)
	}
	var got collector
	for rest := message; len(rest) > 0; {
		rest = rest[peer.Stream(1, rest):]
		_, err := after.Poll(&got, false)
		check(t, err)
	}
	if !bytes.Equal(got.landed, message) {
		t.Errorf("%d of %d bytes were streamed", len(got.landed), len(message))
	}
}

func TestAPassedDescriptorMapsTheSameMemory(t *testing.T) {
	a, b := pair(t)
	for i := range byte(3) {
		own, err := mem.NewSegment(1, false)
		check(t, err)
		defer own.Close()
		if own.Bytes[0] = i; !a.SendFile(own.Fd()) {
			t.Fatal("it was not passed")
		}
		b.Arm(false)
		a.ring() // a bell between descriptors
	}
	for i := range byte(3) {
		mapped, err := mem.MapSegment(b.TakeFile(), 1, false)
		check(t, err)
		defer mapped.Close()
		if mapped.Bytes[0] != i {
			t.Errorf("descriptor %d came in place of %d", mapped.Bytes[0], i)
		}
	}
	if fd := b.TakeFile(); fd != -1 {
		t.Errorf("a further descriptor, %d", fd)
	}
}

func TestMemoryThatCouldShrinkOrIsShortIsRefused(t *testing.T) {
	unsealed, err := unix.MemfdCreate("unsealed", unix.MFD_CLOEXEC)
	check(t, err)
	defer unix.Close(unsealed)
	check(t, unix.Ftruncate(unsealed, int64(os.Getpagesize()+sharedSize)))
	short, err := mem.NewSegment(sharedSize-1, true)
	check(t, err)
	defer short.Close()
	for want, rights := range map[string][]byte{
		"not sealed": unix.UnixRights(unsealed), "bytes, not": unix.UnixRights(short.Fd()), "no descriptor": nil,
	} {
		ends := sockets(t)
		_, _, err := ends[0].WriteMsgUnix([]byte{fileByte}, rights, nil)
		check(t, err)
		if _, err := Establish(ends[1], false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
