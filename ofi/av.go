package ofi

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/weft/weft/internal/connect"
	table "github.com/weft/weft/internal/connect/av"
	"github.com/weft/weft/internal/core"
)

// Addr is a peer's number in an address vector (fi_addr_t).
type Addr uint64

// The addresses that are no peer's.
const (
	AddrUnspec   Addr = 1<<64 - 1 // FI_ADDR_UNSPEC: any source
	AddrNotAvail Addr = 1<<64 - 1 // FI_ADDR_NOTAVAIL: the source is unknown
)

// RxAddr returns the address of one receive context of a scalable endpoint
// (fi_rx_addr). bits is the address vector's RxCtxBits.
func RxAddr(addr Addr, index, bits int) Addr {
	return Addr(index)<<uint(64-bits) | addr
}

// AVAttr describes an address vector (struct fi_av_attr).
type AVAttr struct {
	_ [0]func() // not comparable, so that it may gain any field

	Type      AVType // both types number their peers from zero
	RxCtxBits int    // the top bits of an Addr that name a receive context, up to 16
	// Name shares the vector with this user's other processes that give the same
	// name. It lasts while any of them has it open, and needs [CapSharedAV].
	Name string
	// FlagRead opens a shared vector that exists, to read alone. With FlagAVUserID a completion's
	// source is [AddrNotAvail] until [AV.SetUserID]. FlagSymmetric is accepted.
	Flags Flags
}

// AV is an address vector: the peers that endpoints may name (struct fid_av).
type AV struct {
	life   lifetime
	domain *Domain
	attr   AVAttr
	table  *table.Table

	changing  sync.Mutex                  // guards endpoints
	endpoints map[*core.Endpoint]struct{} // nil once it is closed
}

// OpenAV opens an address vector (fi_av_open).
func (d *Domain) OpenAV(attr AVAttr) (*AV, error) {
	const op = "av_open"
	if err := checkFlags(op, attr.Flags, FlagRead|FlagSymmetric|FlagAVUserID); err != nil {
		return nil, err
	}
	switch {
	case attr.Type > AVTable:
		return nil, errorf(op, EINVAL, "%v is no type of address vector", attr.Type)
	case attr.RxCtxBits < 0 || attr.RxCtxBits > 16:
		return nil, errorf(op, EINVAL, "RxCtxBits is %d, and must be from 0 to 16", attr.RxCtxBits)
	case attr.Name == "" && attr.Flags&FlagRead != 0:
		return nil, errorf(op, EINVAL, "only a named vector can be opened to read alone")
	case attr.Name != "" && d.info.Caps&CapSharedAV == 0:
		return nil, errorf(op, EOPNOTSUPP, "a named vector needs FI_SHARED_AV, which the domain was opened without")
	}
	err := d.life.hold(op)
	if err != nil {
		return nil, err
	}
	t, err := table.Open(attr.RxCtxBits, attr.Name, attr.Flags&FlagRead == 0)
	if err != nil {
		d.life.release()
		return nil, wrapError(op, "", fmt.Errorf("shared vector %q: %w", attr.Name, err))
	}
	if attr.Flags&FlagAVUserID != 0 {
		t.UseIDs()
	}
	return &AV{life: d.newLife("address vector"), domain: d, attr: attr, table: t, endpoints: make(map[*core.Endpoint]struct{})}, nil
}

// Insert adds a peer, at the lowest number that is free (fi_av_insert,
// fi_av_insertsvc). name is an [Endpoint.Name], any "host:port", or the form of
// [AV.StrAddr]. A host's name is looked up now; nothing is sent until first use.
// A peer that is inserted again keeps its number, and takes as many removals.
func (av *AV) Insert(name string) (Addr, error) { return av.InsertWith(name, 0, 0) }

// InsertWith is [AV.Insert] with flags. With FlagAVUserID, completions give id as the peer's
// source. With FlagFirewallAddr the peer is never dialled: operations use a connection that it
// has opened, and fail with [EFIREWALLADDR] if there is none.
func (av *AV) InsertWith(name string, flags Flags, id Addr) (Addr, error) {
	const op = "av_insert"
	if err := checkFlags(op, flags, FlagAVUserID|FlagFirewallAddr); err != nil {
		return AddrNotAvail, err
	}
	note := table.Note{Firewalled: flags&FlagFirewallAddr != 0}
	if flags&FlagAVUserID != 0 {
		note.ID, note.HasID = table.Addr(id), true
	}
	addrs, err := av.insert(op, []string{name}, note)
	if err != nil {
		return AddrNotAvail, err
	}
	return addrs[0], nil
}

// SetUserID has completions give id as a peer's source (fi_av_set_user_id). Bare datagrams
// keep the peer's number.
func (av *AV) SetUserID(addr, id Addr) error {
	return outcome("av_set_user_id", av.table.SetID(table.Addr(addr), table.Addr(id)))
}

// maxSymmetric bounds what one InsertSym adds.
const maxSymmetric = 1 << 24

// InsertSym adds ports port to port+ports-1 of each of nodes consecutive hosts
// (fi_av_insertsym). The first is node: an IP address, or a name that ends in a
// number. If a host cannot be looked up, none is added.
func (av *AV) InsertSym(node string, nodes, port, ports int) ([]Addr, error) {
	const op = "av_insertsym"
	switch {
	case nodes < 0 || ports < 0 || ports > 0 && nodes > maxSymmetric/ports:
		return nil, errorf(op, EINVAL, "%d hosts with %d ports each: want from 0 to %d peers", nodes, ports, maxSymmetric)
	case port < 1 || port > 1<<16-ports:
		return nil, errorf(op, EINVAL, "%d ports from %d are not all from 1 to 65535", ports, port)
	}
	names := make([]string, 0, nodes*ports)
	for i := 0; i < nodes && ports > 0; i++ {
		var err error
		if i > 0 {
			node, err = nextHost(node)
		}
		var first netip.AddrPort
		if err == nil {
			first, err = av.domain.resolve(node, strconv.Itoa(port))
		}
		if err != nil {
			return nil, &Error{Op: op, Code: EINVAL, Err: err}
		}
		for j := range ports {
			names = append(names, netip.AddrPortFrom(first.Addr(), uint16(port+j)).String())
		}
	}
	return av.insert(op, names, table.Note{})
}

// nextHost counts an IP address, or the number that ends a name, up by one.
func nextHost(host string) (string, error) {
	host = strings.TrimSpace(host)
	if ip, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		if !ip.Next().IsValid() {
			return "", fmt.Errorf("no address follows %s", ip)
		}
		return ip.Next().String(), nil
	}
	stem := strings.TrimRight(host, "0123456789")
	n, err := strconv.ParseUint(host[len(stem):], 10, 63)
	if err != nil {
		return "", fmt.Errorf("host %q does not end in a number to count from", host)
	}
	return fmt.Sprintf("%s%0*d", stem, len(host)-len(stem), n+1), nil
}

// resolve prefers the family of the domain's own address.
func (d *Domain) resolve(node, service string) (netip.AddrPort, error) {
	_, at, err := resolveEnds(node, service, 0, &Info{})
	if err != nil {
		return netip.AddrPort{}, err
	}
	if at.port == 0 {
		return netip.AddrPort{}, fmt.Errorf("address %.300q has no port", node)
	}
	six := strings.HasPrefix(d.info.SrcAddr, "[")
	i := slices.IndexFunc(at.ips, func(ip netip.Addr) bool { return ip.Is6() == six })
	return netip.AddrPortFrom(at.ips[max(i, 0)], at.port), nil
}

// plain gives an address its one spelling.
func (d *Domain) plain(name string) (string, error) {
	if at, err := netip.ParseAddrPort(name); err == nil && at.Addr().Is4() && !at.Addr().IsUnspecified() && at.Port() != 0 {
		return at.String(), nil
	}
	if instance, ok := connect.ParseInstanceName(strings.TrimPrefix(name, "fi_sockaddr_in://")); ok {
		return connect.InstanceNameOf(instance), nil
	}
	at, err := d.resolve(name, "")
	return at.String(), err
}

func (av *AV) insert(op string, names []string, note table.Note) (addrs []Addr, err error) {
	for i, name := range names {
		if names[i], err = av.domain.plain(name); err != nil {
			return nil, &Error{Op: op, Code: EINVAL, Err: err}
		}
	}
	av.changing.Lock()
	defer av.changing.Unlock()
	if err := av.checkWritable(op); err != nil {
		return nil, err
	}
	addrs = make([]Addr, len(names))
	for i, name := range names {
		number, err := av.table.InsertNoted(name, note)
		if err != nil {
			return nil, wrapError(op, name, err)
		}
		addrs[i] = Addr(number)
	}
	return addrs, nil
}

func (av *AV) checkWritable(op string) error {
	switch {
	case av.endpoints == nil:
		return closedError(op, av.life.kind)
	case av.attr.Flags&FlagRead != 0:
		return errorf(op, EPERM, "the vector was opened to read alone")
	}
	return nil
}

// Remove takes peers out, and frees their numbers (fi_av_remove). What was
// already posted to them carries on.
func (av *AV) Remove(addrs ...Addr) error {
	const op = "av_remove"
	av.changing.Lock()
	defer av.changing.Unlock()
	if err := av.checkWritable(op); err != nil {
		return err
	}
	var errs []error
	for _, addr := range addrs {
		name, err := av.lookup(op, addr)
		if err == nil {
			if err = av.table.Remove(name); err != nil {
				err = wrapError(op, name, err)
			}
		}
		errs = append(errs, err)
	}
	for e := range av.endpoints {
		e.Forget(numbersOf(addrs)...)
	}
	return errors.Join(errs...)
}

// Lookup returns a peer's address (fi_av_lookup).
func (av *AV) Lookup(addr Addr) (string, error) { return av.lookup("av_lookup", addr) }

func (av *AV) lookup(op string, addr Addr) (string, error) {
	name, err := av.table.Lookup(core.Addr(addr))
	return name, outcome(op, err)
}

// StrAddr returns an address as libfabric prints it, such as
// "fi_sockaddr_in://10.0.0.1:4000" (fi_av_straddr).
func (*AV) StrAddr(name string) string {
	text, _ := addrText(name)
	return text
}

// hold adds a user of the vector, which may be nil.
func (av *AV) hold(op string, d *Domain) error {
	if av == nil {
		return nilError(op, "address vector")
	}
	if err := d.owns(op, "address vector", av.domain); err != nil {
		return err
	}
	return av.life.hold(op)
}

// serve notes that e keeps peers by their numbers here, or no longer does.
func (av *AV) serve(e *core.Endpoint, serves bool) {
	av.changing.Lock()
	defer av.changing.Unlock()
	if serves {
		av.endpoints[e] = struct{}{}
	} else {
		delete(av.endpoints, e)
	}
}

// Close closes the address vector (fi_close).
func (av *AV) Close() error {
	if err := av.life.end(); err != nil {
		return err
	}
	av.changing.Lock()
	defer av.changing.Unlock()
	av.endpoints = nil
	av.domain.life.release()
	if err := av.table.Close(); err != nil {
		return wrapError("close", "", err)
	}
	return nil
}
