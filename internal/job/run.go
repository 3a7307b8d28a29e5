package job

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/weft/weft/internal/collective"
	"github.com/weft/weft/internal/connect/tcpport"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/param"
)

// The variables in which `weft run` gives a job its identity, the address of its Monitor,
// how often it restarts a rank, and the size and the port that it gave.
const (
	runID       = "WEFT_RUN_ID"
	runMonitor  = "WEFT_RUN_MONITOR"
	runRestarts = "WEFT_RUN_RESTARTS"
	runShape    = "WEFT_RUN_SHAPE"
)

// monitorAddress returns where the Monitor is. A script may make a job of only some of the
// ranks, with another size or port. What the Monitor says is then not about that job.
func monitorAddress() string {
	if getenv(runShape) != getenv("WORLD_SIZE")+":"+getenv("MASTER_PORT") {
		return ""
	}
	return getenv(runMonitor)
}

// Environ returns the environment that `weft run` gives to all its ranks, when
// rank 0 is to listen on a port of loopback. Each also needs RANK and LOCAL_RANK.
func Environ(size int, port uint16) []string {
	// These would tell the ranks that some other launcher had started them.
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "TORCHELASTIC_") || strings.HasPrefix(entry, param.Launcher.Name()+"=")
	})
	return append(env, "WORLD_SIZE="+strconv.Itoa(size), "LOCAL_WORLD_SIZE="+strconv.Itoa(size),
		"MASTER_ADDR="+loopback, "MASTER_PORT="+strconv.Itoa(int(port)), runID+"="+rand.Text()+"-"+outerLaunchers(),
		fmt.Sprintf("%s=%d:%d", runShape, size, port))
}

// outerLaunchers is a digest of what the launchers other than `weft run` say. An
// environment does not show which of two launchers started the other, so `weft run`
// records this. If it is still the same in a rank, no launcher has come between them.
func outerLaunchers() string {
	var all strings.Builder
	for _, l := range launchers[1:] {
		c, _ := l.claim() // Join reports a bad value
		all.WriteString(c.source)
	}
	return digest(all.String())
}

// ReservePort returns a loopback port for a child to listen on.
func ReservePort() (uint16, error) {
	at, err := tcpport.Reserve(netip.MustParseAddr(loopback))
	return at.Port(), err
}

// Monitor tells the ranks of `weft run` that one of them has ended for good. A rank that
// ends before it joins has no connection whose loss would say so, and the others would wait
// for it. To each connection, it writes one line about the first such rank.
type Monitor struct {
	listener net.Listener
	once     sync.Once
	ended    chan struct{}
	line     string
}

// NewMonitor starts a Monitor on loopback.
func NewMonitor() (*Monitor, error) {
	l, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		return nil, err
	}
	m := &Monitor{listener: l, ended: make(chan struct{})}
	go func() {
		// Until then, connections wait in the kernel's backlog, and take no descriptors.
		<-m.ended
		for {
			c, err := l.Accept()
			if err != nil {
				return
			}
			fmt.Fprintln(c, m.line)
			c.Close()
		}
	}()
	return m, nil
}

// Environ returns the further variables of a job whose ranks are restarted so many times.
func (m *Monitor) Environ(restarts int) []string {
	return []string{runMonitor + "=" + m.listener.Addr().String(), runRestarts + "=" + strconv.Itoa(restarts)}
}

// Ended says that a rank will not be started again.
func (m *Monitor) Ended(rank int, how string) {
	m.once.Do(func() {
		m.line = fmt.Sprint(rank, " ", how)
		close(m.ended)
	})
}

// Close stops the Monitor.
func (m *Monitor) Close() {
	m.listener.Close()
	m.Ended(0, "")
}

var errEnded = fault.Errorf(fault.PeerLost, "it has ended, and will not be started again")

// monitorDelay is how long a rank waits before it asks the Monitor, which spares most jobs that.
const monitorDelay = 500 * time.Millisecond

// watchLauncher calls ended if the launcher says that a rank has, before stop is called.
func (m *member) watchLauncher(ended func(error)) (stop func()) {
	if host, _, _ := net.SplitHostPort(m.monitor); host != loopback {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		pause(ctx, monitorDelay)
		c, err := new(net.Dialer).DialContext(ctx, "tcp", m.monitor)
		if err != nil {
			return // the rank may be in a network namespace of its own
		}
		defer c.Close()
		defer context.AfterFunc(ctx, func() { c.Close() })()
		lines := bufio.NewScanner(c)
		lines.Scan()
		number, how, _ := strings.Cut(lines.Text(), " ")
		if rank, err := strconv.Atoi(number); err == nil && rank >= 0 && rank < m.size && how != "" {
			ended(&collective.Failure{Rank: rank, Err: fmt.Errorf("%w: weft run says %.100q", errEnded, how)})
		}
	})
	return func() {
		cancel()
		watcher.Wait()
	}
}
