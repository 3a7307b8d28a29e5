package faulttest

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/testing/testenv"
	"github.com/weft/weft/internal/testing/testnet"
)

// isolated runs test with network and mount namespaces of its own.
func isolated(t *testing.T, suits func(provider) bool, test func(stage)) {
	on(t, suits, func(s stage) {
		if s.isolate() {
			test(s)
		}
	})
}

func (s stage) isolate() bool {
	if host != "" {
		s.Skip("a namespace would not have the address " + host)
	}
	if strings.HasPrefix(s.provider.name, "verbs") {
		s.Skip("a namespace would have no RDMA port")
	}
	return testnet.Isolate(s.T)
}

// exchange has two processes send each other enough for every way of copying to
// be tried.
func exchange(a, b *process) {
	a.tb.Helper()
	a.must("Connect", Order{Addr: b.addr})
	b.must("Accept", Order{})
	for i, p := range []*process{a, b} {
		o := Order{Batch: Batch{Tag: uint64(i), Size: 2 << 20, Count: 4}}
		sent := p.begin("Send", o)
		[]*process{b, a}[i].must("Recv", o)
		p.finish(sent)
	}
}

func TestKilledProcessesLeaveNothingAndNeedNoDevShm(t *testing.T) {
	isolated(t, anyProvider, func(s stage) {
		flags, size := uintptr(unix.MS_RDONLY), "size=4k"
		if s.provider.name == "libfabric:shm" { // it needs files there, if only while it connects
			flags, size = 0, ""
		}
		if err := unix.Mount("none", "/dev/shm", "tmpfs", flags, size); err != nil {
			testenv.Missing(s, "cannot mount over /dev/shm: "+err.Error())
		}
		dir := s.TempDir()
		env := []string{"TMPDIR=" + dir, "XDG_RUNTIME_DIR=" + dir, "HOME=" + dir}
		a, b := s.spawn(Options{}, env...), s.spawn(Options{}, env...)
		a.must("Expose", Order{Batch: Batch{Size: 1 << 20}, Mapped: true})
		exchange(a, b)
		a.kill()
		b.kill()
		files, err := os.ReadDir(dir)
		s.check(err)
		shared, err := os.ReadDir("/dev/shm")
		s.check(err)
		files = append(files, shared...)
		sockets, err := os.ReadFile("/proc/net/unix")
		if s.check(err); len(files) > 0 || strings.Contains(string(sockets), "@") {
			s.Errorf("left behind: %v\n%s", files, sockets)
		}
	})
}

// Forbid makes system call Number fail in every thread, as a container's filter does.
func (p *Puppet) Forbid(o Order, _ *Report) error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: uint32(o.Number), Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread() // the privilege is dropped by the thread that then asks
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}

func TestSharedMemoryWorksWithoutReadingAnotherProcess(t *testing.T) {
	on(t, local, func(s stage) {
		a, b := s.spawn(Options{}), s.spawn(Options{})
		forbid := Order{Number: unix.SYS_PROCESS_VM_READV}
		a.must("Forbid", forbid)
		exchange(a, b)
		if s.provider.name != "shm" { // libfabric's asks only once
			return
		}
		b.must("Forbid", forbid) // after it has been found to work
		o := Order{Batch: Batch{Size: 8 << 20, Count: 40}}
		if testing.Short() {
			o.Count = 2
		}
		sent := a.begin("Send", o)
		b.must("Recv", o)
		a.finish(sent)
	})
}

func TestWithoutSharedMemoryALocalPeerIsReachedAnotherWay(t *testing.T) {
	on(t, local, func(s stage) {
		o := Options{Provider: s.provider.name + ",tcp"}
		a, b := s.spawn(o), s.spawn(o)
		a.must("Forbid", Order{Number: unix.SYS_MEMFD_CREATE})
		exchange(a, b)
	})
}

// Each process is number 1 in its own namespace, so a pid that one states names
// the other itself.
func TestPeersMayBeInDifferentPIDNamespaces(t *testing.T) {
	isolated(t, local, func(s stage) {
		var o Options
		inner := func() *process { return s.openIn(launch(s.ctx, s, syscall.CLONE_NEWPID), o) }
		if s.provider.name != "shm" { // libfabric's trusts a peer's number, so it must give way
			_, err := s.open(o).connect(s.ctx, inner().addr)
			if err == nil || !strings.Contains(err.Error(), "another PID namespace") {
				s.Errorf("connecting gave %v", err)
			}
			o.Provider = s.provider.name + ",tcp"
		}
		exchange(inner(), inner())
		exchange(inner(), s.spawn(o))
	})
}

// cost returns the share of a core that p uses while the test waits.
func (p *process) cost(wait time.Duration) float64 {
	began, before := time.Now(), p.must("Progress", Order{}).CPU
	time.Sleep(wait)
	return float64(p.must("Progress", Order{}).CPU-before) / float64(time.Since(began))
}

func TestAWaitingEndpointUsesNoProcessor(t *testing.T) {
	everywhere(t, func(s stage) {
		e, p := s.open(Options{}), s.spawn(Options{PeerTimeout: 10 * time.Second})
		near := s.meet(e, p)
		p.talks(near)
		waiting := p.begin("Recv", Order{})
		s.eventually(func() error { // a collection, or a busy host, may spoil one reading
			if share := p.cost(time.Second); share > 0.005 {
				return fmt.Errorf("it uses %.2f%% of a core", 100*share)
			}
			return nil
		})
		s.check(near.send(Batch{}))
		p.finish(waiting)
	})
}

// A rank that spun through its time slice would cost milliseconds for each hop.
func TestMoreRanksThanProcessorsPassAToken(t *testing.T) {
	everywhere(t, func(s stage) {
		const ranks, laps, mostPerHop = 6, 200, time.Millisecond
		ring := make([]*process, ranks)
		for i := range ring {
			ring[i] = launch(s.ctx, s, 0, fmt.Sprint("GOMAXPROCS=", 1+i%2))
			ring[i].must("Pin", Order{})
			s.openIn(ring[i], Options{})
		}
		token := Order{Batch: Batch{Size: 8, Count: laps}}
		var waits []func() (Report, error)
		var spent time.Duration
		for i, p := range ring {
			p.must("Connect", Order{Addr: ring[(i+1)%ranks].addr})
			spent -= p.must("Progress", Order{}).CPU
			waits = append(waits, p.begin("Echo", token))
		}
		ring[0].must("Send", Order{Batch: Batch{Size: 8}})
		for i, p := range ring {
			p.finish(waits[i])
			spent += p.must("Progress", Order{}).CPU
		}
		if s.Log(spent/(ranks*laps), "of processor time for each hop"); spent > ranks*laps*mostPerHop {
			s.Fail()
		}
	})
}

// Pin moves every thread to one processor: that Number of those that it may use.
func (p *Puppet) Pin(o Order, _ *Report) error {
	var allowed, one unix.CPUSet
	err := unix.SchedGetaffinity(0, &allowed)
	for cpu, seen := 0, 0; one.Count() == 0 && err == nil; cpu++ {
		if allowed.IsSet(cpu) {
			if seen++; seen > o.Number%allowed.Count() {
				one.Set(cpu)
			}
		}
	}
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		err = errors.Join(err, unix.SchedSetaffinity(id, &one))
	}
	return err
}

// Handlers reports the action of every signal. The program itself takes SIGUSR1,
// and watches for SIGPIPE.
func (p *Puppet) Handlers(_ Order, r *Report) error {
	if p.signals == nil {
		p.signals = make(chan os.Signal, 1)
		signal.Notify(make(chan os.Signal, 1), syscall.SIGUSR1)
		signal.Notify(p.signals, syscall.SIGPIPE)
	}
	for sig := uintptr(1); sig <= 64; sig++ {
		var action [4]uint64 // the kernel's struct sigaction
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, sig, 0, uintptr(unsafe.Pointer(&action)), 8, 0, 0)
		r.Text += fmt.Sprintln(sig, action)
	}
	if len(p.signals) > 0 {
		return errors.New("SIGPIPE was raised")
	}
	return nil
}

func TestSignalsAndChildrenStayTheProgramsOwn(t *testing.T) {
	everywhere(t, func(s stage) {
		p := launch(s.ctx, s, 0)
		listFiles := Order{Command: []string{"ls", "/proc/self/fd"}}
		handlers, inherited := p.must("Handlers", Order{}).Text, p.must("Run", listFiles).Text
		s.openIn(p, Options{PeerTimeout: 2 * time.Second})
		p.must("Expose", Order{Batch: Batch{Size: 4096}, Mapped: true})

		stop := make(chan struct{})
		storm := meanwhile(func() error {
			for {
				select {
				case <-stop:
					return nil
				case <-time.After(100 * time.Microsecond):
					_ = p.cmd.Process.Signal(syscall.SIGUSR1)
				}
			}
		})
		in, out := s.spawn(Options{}), s.spawn(Options{})
		exchange(in, p)
		exchange(p, out)
		close(stop)
		s.check(storm())

		if now := p.must("Run", listFiles).Text; now != inherited {
			s.Errorf("a child has descriptors %q, not %q", now, inherited)
		}
		out.kill()
		if _, err := p.begin("Send", Order{Batch: Batch{Size: 100, Count: 1 << 30}})(); err == nil {
			s.Error("sends to a dead peer went on")
		}
		if now := p.must("Handlers", Order{}).Text; now != handlers {
			s.Errorf("the actions were\n%s\nand are\n%s", handlers, now)
		}
	})
}

// LimitFiles lets the process open Number more descriptors, or any number if that
// is negative.
func (p *Puppet) LimitFiles(o Order, _ *Report) error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	limit.Cur = limit.Max
	for fd, free := 0, 0; o.Number >= 0 && limit.Cur == limit.Max; fd++ {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil {
			if free++; free > o.Number {
				limit.Cur = uint64(fd)
			}
		}
	}
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}

func TestRunningOutOfDescriptorsNamesTheLimitAndHarmsNoPeer(t *testing.T) {
	everywhere(t, func(s stage) {
		e, p := s.open(Options{}), s.spawn(Options{})
		near := s.meet(e, p)
		p.talks(near)

		p.must("LimitFiles", Order{Number: 0})
		newcomer := s.open(Options{})
		admitted := meanwhile(func() error { _, err := newcomer.connect(s.ctx, p.addr); return err })
		s.eventually(func() error { // the link over libfabric may still be opening its RMA endpoint
			if share := p.cost(500 * time.Millisecond); share > 0.1 {
				return fmt.Errorf("it uses %.0f%% of a core", 100*share)
			}
			return nil
		})
		p.talks(near)
		p.must("LimitFiles", Order{Number: -1})
		s.check(admitted())
		p.must("Accept", Order{})

		// Each step that needs a descriptor fails in turn.
		dialler := s.spawn(Options{})
		for spare := 0; ; spare++ {
			dialler.must("LimitFiles", Order{Number: spare})
			_, err := dialler.begin("Connect", Order{Addr: e.Addr()})()
			if err == nil && spare > 0 {
				break
			}
			if err == nil || !strings.Contains(err.Error(), "RLIMIT_NOFILE") {
				s.Fatalf("with %d to spare: %v", spare, err)
			}
		}
	})
}
