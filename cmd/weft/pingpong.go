package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weft/weft/cmd/weft/internal/control"
	"github.com/weft/weft/cmd/weft/internal/pingpong"
	"github.com/weft/weft/internal/param"
	"github.com/weft/weft/ofi"
)

func init() {
	subcommands = append(subcommands, func() *cobra.Command { return newPingPong(ofi.EPRDM) })
	standIns["fi_pingpong"] = func() *cobra.Command { return newPingPong(ofi.EPDgram) }
}

const pingPongPort = 47592

type pingPongOptions struct {
	pingpong.Options
	size, iterations, mode, keyFile string
	ownPort, serverPort             uint16

	local, child, ipv6, verbose bool
}

func newPingPong(defaultType ofi.EPType) *cobra.Command {
	var o pingPongOptions
	o.Type = defaultType
	cmd := &cobra.Command{
		Use:   "pingpong [flags] [SERVER]",
		Short: "Bounce messages between two processes",
		Long: `Bounce messages between two processes, as fi_pingpong does. Without SERVER it waits for one
client. Give both ends the same options, or let --local start the other end. The other end may be
libfabric's own fi_pingpong.

Between hosts, start the server first or within 10 s. The first row then includes making the
connection. --local pins each end to a CPU, and first does a tenth as many round trips untimed.
A message is shorter than 2 GiB, and -S all tries 46 sizes from 0 to 6 MiB.`,
		Example: `  weft pingpong --local
  weft pingpong --local -p tcp -e msg -S all -c
  weft pingpong -I 1000          on node1, and then elsewhere:
  weft pingpong -I 1000 node1`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.local && len(args) > 0 {
				return fmt.Errorf("--local starts its own server, so it takes none such as %q", args[0])
			}
			if err := o.complete(cmd.ErrOrStderr()); err != nil {
				return withErrno(err)
			}
			return withErrno(o.run(cmd, args))
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.BoolVar(&o.local, "local", false, "start the other end too, on this host")
	f.StringVarP(&o.Provider, "provider", "p", "", "the providers, as a `LIST` in FI_PROVIDER's syntax (default: the fastest path)")
	f.VarP(hint(&o.Type, "TYPE"), "ep_type", "e", "the type of endpoint: rdm, msg or dgram")
	f.StringVarP(&o.mode, "mode", "m", "msg", "the `KIND` of message: msg or tagged")
	f.StringVarP(&o.size, "size", "S", "", "one size in `BYTES`, or all (default: six, from 64 to 1M)")
	f.StringVarP(&o.iterations, "iterations", "I", "", "the `COUNT` of round trips at each size (default 10; 1000 with --local)")
	f.BoolVarP(&o.Check, "check", "c", false, "check every byte")
	f.StringVarP(&o.Domain, "domain", "d", "", "the `DOMAIN`, which is a network interface")
	f.StringVarP(&o.Fabric, "fabric", "f", "", "the `FABRIC`, which is a subnet")
	f.StringVarP(&o.Source, "src_addr", "s", "", "the local `ADDR` of the endpoint")
	f.Uint16VarP(&o.ownPort, "src_port", "B", 0, "this end's control `PORT` (default: 47592 for the server)")
	f.Uint16VarP(&o.serverPort, "dst_port", "P", pingPongPort, "the server's control `PORT`")
	f.BoolVarP(&o.ipv6, "ipv6", "6", false, "use IPv6")
	f.StringVar(&o.keyFile, "key-file", "", keyFileHelp)
	f.BoolVarP(&o.verbose, "verbose", "v", false, "log in detail")
	f.BoolVar(&o.child, "child", false, "")
	f.Lookup("child").Hidden = true
	complete(cmd, "provider", providerNames()...)
	complete(cmd, "ep_type", "rdm", "msg", "dgram")
	complete(cmd, "mode", "msg", "tagged")
	return cmd
}

// complete reads the options that depend on others, and checks them all.
func (o *pingPongOptions) complete(log io.Writer) (err error) {
	word := func(text string) string { return strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "fi_") }
	o.Tagged = word(o.mode) == "tagged"
	if !o.Tagged && word(o.mode) != "msg" {
		return fmt.Errorf("-m %q: want msg or tagged", o.mode)
	}
	switch word(o.size) {
	case "":
		o.Sizes = pingpong.DefaultSizes
	case "all":
		o.Sizes = pingpong.AllSizes()
	default:
		size, err := belowTwoGiga("-S", o.size, param.ParseSize)
		o.Sizes = []int{size}
		if err != nil {
			return err
		}
	}
	usual := map[bool]string{false: "10", true: "1000"}[o.local]
	if o.Iterations, err = belowTwoGiga("-I", cmp.Or(o.iterations, usual), param.ParseCount); err != nil {
		return err
	}
	if o.Key, err = readKey(o.keyFile); err != nil {
		return err
	}
	if o.verbose {
		o.Logger = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	o.WarmUp = o.local
	if o.local && o.ipv6 {
		o.Source = cmp.Or(o.Source, "::1")
	}
	o.Type = cmp.Or(o.Type, ofi.EPRDM)
	return o.Validate()
}

func belowTwoGiga(flag, text string, parse func(string) (int64, error)) (int, error) {
	n, err := parse(text)
	if err == nil && n > math.MaxInt32 {
		err = fmt.Errorf("the limit is %d", math.MaxInt32)
	}
	if err != nil {
		return 0, fmt.Errorf("%s %q: %w", flag, text, err)
	}
	return int(n), nil
}

func (o *pingPongOptions) run(cmd *cobra.Command, args []string) (err error) {
	var ctl *control.Conn
	table := cmd.OutOrStdout()
	switch {
	case o.child:
		ctl, table = control.Parent(), io.Discard
	case o.local:
		same := []string{"pingpong", "--child", "--ep_type", o.Type.String()}
		cmd.Flags().Visit(func(f *pflag.Flag) { same = append(same, "--"+f.Name+"="+f.Value.String()) })
		ctl, err = control.StartChild(same...)
	case len(args) > 0:
		ctl, err = control.Dial(o.network(args[0]), control.Address(args[0], o.serverPort), o.ownPort, param.PeerTimeout.Get())
	default:
		ctl, err = o.awaitClient()
	}
	if err != nil {
		return err
	}
	if o.local { // or the two may start on one processor, and stay there for the whole of a short run
		if _, err := control.Pin(map[bool]int{false: 1, true: 0}[o.child]); err != nil {
			return errors.Join(err, ctl.Close())
		}
	}
	provider, err := pingpong.Run(ctl, !o.child && (o.local || len(args) > 0), o.Options, table)
	if err = errors.Join(err, ctl.Close()); err == nil && o.local && !o.child {
		fmt.Fprintf(cmd.ErrOrStderr(), "The two processes used %s.\n", provider)
	}
	return err
}

func (o *pingPongOptions) network(host string) string {
	if o.ipv6 || strings.Count(host, ":") > 1 {
		return "tcp6"
	}
	return "tcp4"
}

func (o *pingPongOptions) awaitClient() (*control.Conn, error) {
	host := ""
	if ip, _ := netip.ParseAddr(o.Source); ip.IsLoopback() { // no other host could use the endpoint
		host = o.Source
	}
	l, err := net.Listen(o.network(o.Source), net.JoinHostPort(host, strconv.Itoa(int(cmp.Or(o.ownPort, pingPongPort)))))
	if err != nil {
		return nil, err
	}
	defer l.Close()
	conn, err := l.Accept()
	if err != nil {
		return nil, err
	}
	return control.Over(conn), nil
}
