package udp

import (
	"fmt"
	"net/netip"
	"strconv"

	"golang.org/x/sys/unix"
)

// Join opens a socket that receives what is sent to a multicast group through
// the interface with the given index, or the routing table's choice if that is
// 0. Any number of sockets may join one group. Closing it leaves the group.
func Join(group netip.AddrPort, nic int) (*Socket, error) {
	ip := group.Addr().Unmap()
	if ip.Is6() && ip.Zone() == "" && nic != 0 {
		ip = ip.WithZone(strconv.Itoa(nic)) // a link-local group cannot be bound without
	}
	s, err := open(netip.AddrPortFrom(ip, group.Port()), true)
	if err != nil {
		return nil, err
	}
	if err := s.Subscribe(ip, nic, true); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Subscribe makes s join or leave a group, on the interface with the given index.
func (s *Socket) Subscribe(group netip.Addr, nic int, member bool) (err error) {
	verb, option4, option6 := "join", unix.IP_ADD_MEMBERSHIP, unix.IPV6_JOIN_GROUP
	if !member {
		verb, option4, option6 = "leave", unix.IP_DROP_MEMBERSHIP, unix.IPV6_LEAVE_GROUP
	}
	// By default a socket also gets the group from interfaces that others joined it on.
	if group.Is4() {
		_ = unix.SetsockoptInt(s.fd, unix.SOL_IP, unix.IP_MULTICAST_ALL, 0)
		err = unix.SetsockoptIPMreqn(s.fd, unix.SOL_IP, option4, &unix.IPMreqn{Multiaddr: group.As4(), Ifindex: int32(nic)})
	} else {
		_ = unix.SetsockoptInt(s.fd, unix.SOL_IPV6, unix.IPV6_MULTICAST_ALL, 0)
		err = unix.SetsockoptIPv6Mreq(s.fd, unix.SOL_IPV6, option6, &unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(nic)})
	}
	if err != nil {
		return fmt.Errorf("%s multicast group %v: %w", verb, group, err)
	}
	return nil
}

// MulticastVia sends s's multicast datagrams through the interface with the
// given index.
func (s *Socket) MulticastVia(nic int) (err error) {
	if s.local.Addr().Is4() {
		err = unix.SetsockoptIPMreqn(s.fd, unix.SOL_IP, unix.IP_MULTICAST_IF, &unix.IPMreqn{Ifindex: int32(nic)})
	} else {
		err = unix.SetsockoptInt(s.fd, unix.SOL_IPV6, unix.IPV6_MULTICAST_IF, nic)
	}
	if err != nil {
		return fmt.Errorf("send multicast through interface %d: %w", nic, err)
	}
	return nil
}
