package faulttest

import (
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/testing/testenv"
	"github.com/weft/weft/internal/testing/testnet"
)

// The ends of the wire to another host.
const (
	nearDevice, nearIP = "near0", "10.9.0.1"
	farDevice, farIP   = "far0", "10.9.0.2"
)

// otherHost starts a process in another network namespace, joined to the test's
// by a wire whose ends have those addresses.
func (s stage) otherHost(near, far string, env ...string) *process {
	s.Helper()
	p := launch(s.ctx, s, syscall.CLONE_NEWNET, env...)
	testnet.Run(s,
		fmt.Sprintf("ip link add %s type veth peer name %s netns %d", nearDevice, farDevice, p.cmd.Process.Pid),
		"ip link set "+nearDevice+" addrgenmode none up", "ip addr add "+near+" dev "+nearDevice+" nodad")
	p.run("ip link set lo up", "ip link set "+farDevice+" addrgenmode none up", "ip addr add "+far+" dev "+farDevice+" nodad")
	s.eventually(func() error {
		ifc, err := net.InterfaceByName(nearDevice)
		if err == nil && (ifc.Flags&net.FlagRunning == 0 || !strings.Contains(p.run("ip link show "+farDevice), "state UP")) {
			err = fmt.Errorf("%s has no carrier", nearDevice)
		}
		return err
	})
	return p
}

// run runs commands in p's namespaces, and returns the last one's output.
func (p *process) run(commands ...string) (out string) {
	p.tb.Helper()
	for _, command := range commands {
		out = p.must("Run", Order{Command: strings.Fields(command)}).Text
	}
	return out
}

// cut silences the wire to p in both directions, even if p is stopped.
func (s stage) cut(p *process) (restore func()) {
	near := testnet.Silence(s, nearDevice)
	far := testnet.Silence(s, farDevice, "nsenter", "--net", "--target", fmt.Sprint(p.cmd.Process.Pid))
	return func() { near(); far() }
}

func TestLongASilentNetworkIsNoticedWithinPeerTimeout(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	const timeout, slack, size = 5 * time.Second, time.Second, 32 << 20
	// Each leaves the connection in a state, and returns what to post once it is cut.
	for name, prepare := range map[string]func(near side, p *process, key uint64) []request{
		"idle": func(side, *process, uint64) []request {
			time.Sleep(timeout / 4)
			return nil
		},
		"sending": func(_ side, _ *process, key uint64) []request {
			return []request{{verb: fetchAdd, key: key}, {verb: write, key: key, buf: make([]byte, size)}}
		},
		"window closed": func(near side, p *process, key uint64) []request {
			p.stop()
			near.start(request{verb: write, key: key, buf: make([]byte, size)})
			time.Sleep(timeout)
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			isolated(t, networked, func(s stage) {
				p := s.otherHost(nearIP+"/24", farIP+"/24")
				s.openIn(p, Options{Address: ":0", Secret: secret, PeerTimeout: timeout})
				near := s.meet(s.open(Options{NoListen: true, Secret: secret, PeerTimeout: timeout}), p)
				key := p.must("Expose", Order{Batch: Batch{Size: size}}).Key
				p.talks(near)
				waits := []func() error{near.start(request{verb: recv, tag: 1})}
				farWait := p.begin("Recv", Order{})
				later := prepare(near, p, key)

				s.cut(p)
				began := time.Now()
				for _, r := range later {
					waits = append(waits, near.start(r))
				}
				for _, wait := range waits {
					s.want(wait(), weft.ErrPeerLost, p.addr)
				}
				took := time.Since(began)
				if s.Log("noticed after", took); took > timeout+slack && (name != "window closed" || boundsBackoff()) {
					s.Errorf("PeerTimeout is %v", timeout)
				}
				p.resume()
				if _, err := farWait(); err == nil || !strings.Contains(err.Error(), "peer lost") {
					s.Errorf("the far side got %v", err)
				}
			})
		})
	}
}

// boundsBackoff reports whether this kernel can keep window probes frequent.
func boundsBackoff() bool {
	_, err := os.Stat("/proc/sys/net/ipv4/tcp_rto_max_ms")
	return err == nil
}

func TestLongAShortOutageLosesNothing(t *testing.T) {
	testenv.Long(t)
	isolated(t, networked, func(s stage) {
		const timeout = 10 * time.Second
		p := s.otherHost(nearIP+"/24", farIP+"/24")
		s.openIn(p, Options{Address: ":0", Insecure: true, PeerTimeout: timeout})
		near := s.meet(s.open(Options{NoListen: true, Insecure: true, PeerTimeout: timeout}), p)
		restore := s.cut(p)
		b := Batch{Size: 10_000, Count: 500}
		sent := meanwhile(func() error { return near.send(b) })
		time.Sleep(timeout / 3)
		restore()
		p.must("Recv", Order{Batch: b})
		s.check(sent())
	})
}

func TestAWildcardListenerIsReachedFromAnotherHost(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ near, far, want string }{
		"IPv4":       {nearIP + "/24", farIP + "/24", farIP},
		"IPv6 alone": {"fd00::1/64", "fd00::2/64", "[fd00::2]"},
		"link-local": {"fe80::1/64", "fe80::2/64", "[fe80::2%" + farDevice + "]"},
	} {
		t.Run(name, func(t *testing.T) {
			isolated(t, networked, func(s stage) {
				p := s.otherHost(c.near, c.far)
				p.run("ip link add docker0 type veth peer name idle0", "ip addr add 172.17.0.1/16 dev docker0", "ip addr add 10.1.1.1/24 dev idle0")
				p.run("ip link set docker0 addrgenmode none up")
				s.openIn(p, Options{Address: ":0", Secret: secret})
				if !strings.HasPrefix(p.addr, c.want+":") {
					s.Fatalf("it gives out %s", p.addr)
				}
				p.addr = strings.Replace(p.addr, farDevice, nearDevice, 1) // a zone is the dialler's own
				p.talks(s.meet(s.open(Options{NoListen: true, Secret: secret}), p))
			})
		})
	}
}

func TestAClientBehindAFirewallIsAnsweredOverItsOwnConnection(t *testing.T) {
	isolated(t, networked, func(s stage) {
		client := s.otherHost(nearIP+"/24", farIP+"/24")
		client.run("nft add table inet wall ; add chain inet wall in { type filter hook input priority 0 ; } ; " +
			"add rule inet wall in tcp flags syn / syn,ack drop")
		s.openIn(client, Options{Address: farIP + ":0", Secret: secret})
		s.serves(s.open(Options{Address: nearIP + ":0", Secret: secret}), client)
	})
}

func TestAHostNameLeadsToThePeer(t *testing.T) {
	everywhere(t, func(s stage) {
		p := s.spawn(Options{Address: "localhost:0"})
		_, port, _ := net.SplitHostPort(p.addr)
		p.addr = "LocalHost:" + port
		p.talks(s.meet(s.open(Options{}), p))
	})
}

func TestAnAdvertisedAddressLeadsToThePeer(t *testing.T) {
	inWeft(t, anyProvider, func(s stage) {
		p := s.spawn(Options{Address: "localhost:0", Advertise: "localhost"})
		if !strings.HasPrefix(p.addr, "localhost:") {
			s.Fatalf("it gives out %s", p.addr)
		}
		p.talks(s.meet(s.open(Options{}), p))
	})
}
