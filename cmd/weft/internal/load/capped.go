package load

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// Capped is two network namespaces with a cable between them, on which each flow from the
// near one is capped. It needs Linux, util-linux, iproute2, and root or user namespaces.
type Capped struct{ near, far *Process }

// FarHost is the far namespace's address.
const FarHost = "10.0.0.2"

// Each flow gets a class of its own, by the low byte of its source port.
const (
	firstPort = 160 << 8
	ports     = 256
)

// NewCapped builds one. rate is in tc's syntax.
func NewCapped(rate string) (c *Capped, err error) {
	c = new(Capped)
	if c.far, err = Start("unshare", "-rn"); err != nil {
		return nil, fmt.Errorf("making a network namespace: %w", err)
	}
	if c.near, err = Start(append(within(c.far), "unshare", "-n")...); err != nil {
		return nil, errors.Join(err, c.far.Close())
	}
	shaping := "qdisc add dev near root handle 1: htb\n" +
		"filter add dev near parent 1: prio 1 handle 2: protocol ip u32 divisor 256\n" +
		"filter add dev near parent 1: prio 1 protocol ip u32 match ip protocol 6 0xff hashkey mask 0x00ff0000 at 20 link 2:\n"
	for i := range ports {
		shaping += fmt.Sprintf("class add dev near parent 1: classid 1:%x htb rate %s burst 256k cburst 256k quantum 65536\n", i+1, rate) +
			fmt.Sprintf("filter add dev near parent 1: prio 1 protocol ip u32 ht 2:%x: match u32 0 0 flowid 1:%x\n", i, i+1)
	}
	err = errors.Join(
		feed(c.near, fmt.Sprintf("link add near type veth peer name far netns %d\naddr add 10.0.0.1/24 dev near\nlink set near txqueuelen 1000 up\n", c.far.PID), "ip", "-batch", "-"),
		feed(c.far, "addr add "+FarHost+"/24 dev far\nlink set far up\n", "ip", "-batch", "-"),
		feed(c.near, fmt.Sprintln(firstPort, firstPort+ports-1), "tee", "/proc/sys/net/ipv4/ip_local_port_range"),
		feed(c.near, shaping, "tc", "-batch", "-"))
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// within returns the prefix that runs a program in p's namespaces.
func within(p *Process) []string {
	return []string{"nsenter", "-t", strconv.Itoa(p.PID), "-U", "-n", "--preserve-credentials"}
}

func command(p *Process, args ...string) *exec.Cmd {
	args = append(within(p), args...)
	return exec.Command(args[0], args[1:]...)
}

func feed(p *Process, input string, args ...string) error {
	cmd := command(p, args...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", args[0], err, out)
	}
	return nil
}

// Close removes the namespaces.
func (c *Capped) Close() error { return errors.Join(c.near.Close(), c.far.Close()) }

// Measure makes a run of one client across the cable.
func (c *Capped) Measure(r Run) (Result, error) {
	server, err := Start(within(c.far)...)
	if err != nil {
		return Result{}, err
	}
	defer server.Close()
	client, err := Start(within(c.near)...)
	if err != nil {
		return Result{}, err
	}
	defer client.Close()
	r.Listen = FarHost + ":0"
	return r.MeasureOn(server, []*Process{client})
}

// Iperf returns the bytes a second that iperf3 gets across with so many streams, after warmUp.
func (c *Capped) Iperf(streams int, warmUp, span time.Duration) (float64, error) {
	server := command(c.far, "iperf3", "--server", "--one-off", "--forceflush", "--interval", "0")
	listening, err := server.StdoutPipe()
	if err == nil {
		err = server.Start()
	}
	if err != nil {
		return 0, err
	}
	defer func() {
		_ = server.Process.Kill() // it has mostly ended
		_ = server.Wait()
	}()
	if _, err := listening.Read(make([]byte, 1)); err != nil {
		return 0, fmt.Errorf("iperf3 did not start; is it installed? (%w)", err)
	}
	seconds := func(d time.Duration) string { return strconv.Itoa(int((d + time.Second - 1) / time.Second)) }
	out, err := command(c.near, "iperf3", "--client", FarHost, "--json", "--parallel", strconv.Itoa(streams), "--omit", seconds(warmUp), "--time", seconds(span)).Output()
	var report struct {
		Error string
		End   struct {
			Received struct {
				Bits float64 `json:"bits_per_second"`
			} `json:"sum_received"`
		}
	}
	if err = errors.Join(err, json.Unmarshal(out, &report)); err != nil || report.Error != "" {
		return 0, errors.Join(fmt.Errorf("iperf3 failed: %q", report.Error), err)
	}
	return report.End.Received.Bits / 8, nil
}
