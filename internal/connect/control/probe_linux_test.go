package control

import (
	"errors"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestAKernelThatTellsLittleStillLosesASilentHostAndNoOther(t *testing.T) {
	const timeout = 10 * time.Second
	for name, c := range map[string]struct {
		window      uint32
		alive, lost bool
	}{"flowing": {10, false, false}, "a stopped peer": {1, true, false}, "a silent network": {1, false, true}} {
		m := HostMonitor{Timeout: timeout, active: true}
		probe := func() <-chan bool {
			answer := make(chan bool, 1)
			answer <- c.alive
			return answer
		}
		var err error
		for i := 0; i < 10*checks && err == nil; i++ {
			err = m.judgeByProbe(&unix.TCPInfo{Snd_cwnd: c.window}, time.Unix(1, 0).Add(time.Duration(i)*timeout/checks), probe)
		}
		if errors.Is(err, unix.ETIMEDOUT) != c.lost || !m.active {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAHostThatAcceptsOrRefusesIsAlive(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	dialled, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer dialled.Close()
	accepted, err := l.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer accepted.Close()
	for _, c := range []net.Conn{dialled, accepted} {
		raw, _ := c.(*net.TCPConn).SyscallConn()
		var alive <-chan bool
		if err := raw.Control(func(fd uintptr) { alive = probeHost(int(fd), time.Minute) }); err != nil || !<-alive {
			t.Errorf("%v is taken for dead: %v", c.RemoteAddr(), err)
		}
	}
}
