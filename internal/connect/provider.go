package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// Provider is one row of the provider table.
type Provider struct {
	Name    string   // in lower case, as Traits.Path gives it
	Aliases []string // other names that select it, in lower case
	Rank    int      // the lowest is tried first: shm is 10 and tcp is 50
	Default bool     // it is used even when it is not named, if it is usable
	Local   bool     // it reaches this host alone
	TLS     bool     // it honours Config.TLS

	// Preferred says that a node that has it tries it before the other providers
	// that leave the host, whatever its Rank.
	Preferred bool

	// Configure, which may be nil, is for a provider that other fields of a Config
	// can ask for. It is told whether Config.Provider selects it, returns whether
	// they do, and may fill in defaults.
	Configure func(cfg *Config, selected bool) (wanted bool, err error)

	// Usable says why the provider cannot work on this host. It may be nil.
	Usable func() error

	// Open starts the provider for a node, whose port is already reserved. If
	// the port was the kernel's choice and the error wraps EADDRINUSE, the node
	// tries another.
	Open func(*Node) (Driver, error)

	// Find and Present are for a link over another library, whose providers are
	// known only at run time. Find returns the row for a name that the table lacks,
	// usable or not. Present lists the names that discovery shows unasked.
	Find    func(name string) (Provider, bool)
	Present func() []string
}

// Driver is a Provider at work for one Node. To be dialled, it is also an Acceptor,
// or has a listener of its own under Node.Serve.
type Driver interface {
	// Dial makes one attempt, which ends with ctx. An error that wraps ErrAbsent
	// or ErrUnsuited passes the turn to the next provider. One that wraps
	// fault.Auth, Invalid, Refused or Protocol is final. After any other, the
	// node backs off and starts again from its first provider.
	Dial(ctx context.Context, to Target) (link.Conn, link.Hello, error)
	// Close frees what the Driver holds. Conns that were handed out live on.
	Close() error
}

// Target is what a Driver dials.
type Target struct {
	Addr  netip.AddrPort
	File  string     // a socket file in place of Addr, for a Local provider
	Host  string     // as the user wrote it, for checking a certificate
	Hello link.Hello // the dialler's own, complete
	// Answered is for admit.Config. It may be nil.
	Answered func() error
	attempt  *Attempt // may be nil
}

// Why a Driver passes its turn.
var (
	// ErrAbsent says that nobody listens there on this provider, so far.
	ErrAbsent = errors.New("nobody is listening")
	// ErrUnsuited says that this provider will never reach that peer.
	ErrUnsuited = errors.New("unsuited to this peer")
)

var table struct {
	sync.Mutex
	rows []Provider
}

// Register adds rows to the provider table. It is called from init.
func Register(rows ...Provider) {
	table.Lock()
	defer table.Unlock()
	table.rows = append(table.rows, rows...)
	slices.SortStableFunc(table.rows, byRank)
}

// Providers returns the provider table, best first.
func Providers() []Provider {
	table.Lock()
	defer table.Unlock()
	return slices.Clone(table.rows)
}

// Discover returns the table with the rows that are found at run time: those that
// f asks for, or else those that are present.
func Discover(f Filter) []Provider { return discover(f, true) }

func discover(f Filter, unasked bool) []Provider {
	rows := Providers()
	for _, p := range Providers() {
		var names []string
		switch {
		case p.Find == nil:
		case len(f.Names) > 0 && !f.Exclude:
			names = f.Names
		case unasked && f.Allows(p.Name):
			names = p.Present()
		}
		for _, name := range names {
			if found, ok := p.Find(name); ok && !slices.ContainsFunc(rows, func(r Provider) bool { return r.Name == found.Name }) {
				rows = append(rows, found)
			}
		}
	}
	slices.SortStableFunc(rows, byRank)
	return rows
}

func byRank(a, b Provider) int { return cmp.Compare(a.Rank, b.Rank) }

// Filter is a parsed value of FI_PROVIDER. The zero Filter allows everything.
type Filter struct {
	Names   []string // in lower case, without spaces
	Exclude bool     // the list began with ^
}

// ParseFilter parses a list of names, joined by commas, that a leading ^ turns
// into a list to exclude. Case and spaces do not matter. It does not look the
// names up.
func ParseFilter(s string) (Filter, error) {
	var f Filter
	list := strings.ToLower(strings.Join(strings.Fields(s), ""))
	list, f.Exclude = strings.CutPrefix(list, "^")
	for name := range strings.SplitSeq(list, ",") {
		name, negated := strings.CutPrefix(name, "^")
		if negated && !f.Exclude {
			return Filter{}, fmt.Errorf("%w: provider list %q: ^ goes at the start, and excludes the whole list", fault.Invalid, s)
		}
		if name != "" {
			f.Names = append(f.Names, name)
		}
	}
	return f, nil
}

// Allows reports whether the filter lets through a provider that goes by these
// names.
func (f Filter) Allows(name string, aliases ...string) bool {
	listed := slices.ContainsFunc(f.Names, func(n string) bool { return n == name || slices.Contains(aliases, n) })
	return len(f.Names) == 0 || listed != f.Exclude
}

// Select returns the rows that a value of FI_PROVIDER chooses, best first. A
// list may hold names of libfabric's that this program lacks, since libfabric reads the
// same variable, as long as one row is left.
func Select(s string) ([]Provider, error) {
	f, err := ParseFilter(s)
	if err != nil {
		return nil, err
	}
	named := len(f.Names) > 0 && !f.Exclude
	var chosen []Provider
	var known, aliases []string
	for _, p := range discover(f, false) {
		known, aliases = append(known, p.Name), append(aliases, p.Aliases...)
		if f.Allows(p.Name, p.Aliases...) && (named || p.Default && (p.Usable == nil || p.Usable() == nil)) {
			chosen = append(chosen, p)
		}
	}
	for _, name := range f.Names {
		if len(chosen) > 0 && !slices.Contains(known, name) && !slices.Contains(aliases, name) && !isLibfabrics(name) {
			return nil, fmt.Errorf("%w: provider %q names %q, which is neither libfabric's nor one of %s", fault.Invalid, s, name, strings.Join(known, ", "))
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("%w: provider %q selects none of %s", fault.Invalid, s, strings.Join(known, ", "))
	}
	return chosen, nil
}

// libfabrics is the providers that libfabric has or has had, with Weft's own plug-in. Its
// utility providers and hooks are left out, since their names all start alike.
var libfabrics = strings.Fields("bgq cxi efa efa-direct gni libfabric lnx lpp mlx mrail net netdir opx psm psm2 psm3 rstream " +
	"rxd rxm shm sm2 sockets tcp ucx udp usnic verbs weft")

func isLibfabrics(name string) bool {
	for layer := range strings.SplitSeq(name, ";") {
		if !slices.Contains(libfabrics, layer) && !strings.HasPrefix(layer, "ofi_") && !strings.HasPrefix(layer, "off_") {
			return false
		}
	}
	return true
}

// selectProviders returns a node's providers, in the order in which it tries them.
func (cfg *Config) selectProviders() ([]Provider, error) {
	chosen, err := Select(cfg.Provider)
	if err != nil {
		return nil, err
	}
	for _, p := range Providers() {
		if p.Configure == nil {
			continue
		}
		selected := slices.ContainsFunc(chosen, func(c Provider) bool { return c.Name == p.Name })
		wanted, err := p.Configure(cfg, selected)
		if err != nil {
			return nil, err
		}
		if wanted && !selected {
			chosen = append(chosen, p)
		}
	}
	tier := func(p Provider) int { return slices.Index([]bool{p.Local, p.Preferred, true}, true) }
	slices.SortStableFunc(chosen, func(a, b Provider) int { return tier(a) - tier(b) })
	return chosen, nil
}
