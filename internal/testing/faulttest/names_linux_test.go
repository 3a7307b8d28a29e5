package faulttest

import (
	"errors"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/ofi"
)

// in returns s with another API. Only package weft can state an address that it lacks.
func (s stage) in(api string) stage {
	s.api = api
	return s
}

// stating opens an endpoint that gives out name.
func (s stage) stating(name string) endpoint { return s.in("weft").open(Options{Advertise: name}) }

// reach returns e's side of the peer at name. In ofi that sends nothing.
func (s stage) reach(e endpoint, name string) side {
	s.Helper()
	if e, ok := e.(*posted); ok {
		addr, err := e.av.Insert(name)
		s.check(err)
		return side{s, e, inserted{name, addr}}
	}
	p, err := e.(weftEndpoint).Connect(s.ctx, name)
	s.check(err)
	return side{s, e, p}
}

// An address that takes over a second to answer counts as having no holder. Among the parallel
// tests a goroutine can wait that long for its turn, so those that need the answer run alone.
func TestAPeerThatStatesAnothersAddressIsNotTakenForIt(t *testing.T) {
	inTurn(t, anyProvider, func(s stage) {
		s = s.within(patience)
		for _, when := range []string{"unknown", "known", "connected"} { // what the holder is when the other comes
			server, holder := s.open(Options{}), s.open(Options{})
			var toHolder side
			if when != "unknown" {
				toHolder = s.reach(server, holder.Addr())
			}
			if when == "connected" {
				s.chat(toHolder, s.reach(holder, server.Addr()))
			}
			poser := s.reach(s.stating(holder.Addr()), server.Addr())
			s.check(poser.send(Batch{Tag: 5, Size: 7})) // which chat would take for the holder's first
			if when == "unknown" {
				toHolder = s.reach(server, holder.Addr())
			}
			s.check(toHolder.send(Batch{Tag: 1}))
			fromServer := s.reach(holder, server.Addr())
			s.check(fromServer.recv(Batch{Tag: 1}))
			s.chat(fromServer, toHolder)

			s.check(poser.send(Batch{Tag: 5, Size: 7}))
			for range 2 {
				s.check(Batch{Tag: 5, Size: 7}.recv(s.ctx, server, nil))
			}
			if got := poser.endpoint.(weftEndpoint).Stats().Received; got != 0 {
				s.Errorf("the holder was %s, and the other got %d messages", when, got)
			}
		}
	})
}

// answerer is an ofi server that learns its clients from FI_SOURCE_ERR.
type answerer struct {
	stage
	*ofi.Endpoint
	av *ofi.AV
	cq *ofi.CQ
}

func (s stage) answerer() answerer {
	info, err := offerOf(s.provider.name)
	s.check(err)
	info.Caps |= ofi.CapSource | ofi.CapSourceErr
	info.SrcAddr = s.complete(Options{}).Address
	fabric, err := ofi.OpenFabric(info)
	s.check(err)
	domain, err := fabric.OpenDomain(info)
	s.check(err)
	a, errs := answerer{stage: s}, make([]error, 3)
	a.av, errs[0] = domain.OpenAV(ofi.AVAttr{})
	a.cq, errs[1] = domain.OpenCQ(ofi.CQAttr{})
	a.Endpoint, errs[2] = domain.OpenEndpoint(info)
	s.check(errors.Join(errs...))
	s.check(errors.Join(a.BindAV(a.av), a.BindCQ(a.cq, ofi.FlagTransmit|ofi.FlagRecv), a.Enable()))
	s.Cleanup(func() { _ = errors.Join(a.Close(), a.cq.Close(), a.av.Close(), domain.Close(), fabric.Close()) })
	return a
}

// outcome waits for the one operation that has been posted.
func (a answerer) outcome(posting error) ofi.CQErrEntry {
	a.Helper()
	a.check(posting)
	var entries [1]ofi.CQEntry
	_, err := a.cq.SRead(a.ctx, entries[:])
	entry := ofi.CQErrEntry{CQEntry: entries[0]}
	if errors.Is(err, ofi.EAVAIL) {
		entry, err = a.cq.ReadErr()
	}
	a.check(err)
	return entry
}

// client is an endpoint that has sent an answerer a request, and its number there.
type client struct {
	side
	number ofi.Addr
}

func (a answerer) meetClient(e endpoint) client {
	a.Helper()
	var c client
	sent := meanwhile(func() (err error) {
		p, err := e.connect(a.ctx, a.Name())
		c.side = side{a.stage, e, p}
		return err
	})
	entry := a.outcome(a.TRecv(nil, ofi.AddrUnspec, helloTag, 0, 0))
	a.check(sent())
	c.number = entry.Source
	if unknown, ok := errors.AsType[*ofi.Error](entry.Err); ok {
		a.want(unknown, ofi.EADDRNOTAVAIL)
		var err error
		c.number, err = a.av.Insert(unknown.Peer)
		a.check(err)
	}
	return c
}

func (a answerer) answer(to ofi.Addr, size int) error {
	return a.outcome(a.TSendMsg(&ofi.Msg{IOV: [][]byte{fill(make([]byte, size), 0)}, Addr: to}, ofi.FlagDeliveryComplete)).Err
}

// answers checks that each client gets the answer that is meant for it.
func (a answerer) answers(clients ...client) {
	a.Helper()
	for i, c := range clients {
		a.check(a.answer(c.number, 1+i))
	}
	for i, c := range clients {
		a.check(c.recv(Batch{Size: 1 + i}))
	}
}

// inOFI is on, for a test whose server has an address vector.
func inOFI(t *testing.T, suits func(provider) bool, test func(stage)) {
	inAPI(t, "ofi", suits, test)
}

func TestTwoPeersThatStateOneAddressEachGetTheirOwnAnswers(t *testing.T) {
	inOFI(t, anyProvider, func(s stage) {
		server, name := s.answerer(), s.vacant()
		a, b := server.meetClient(s.stating(name)), server.meetClient(s.stating(name))
		server.answers(a, b)

		// A late answer to one that has left goes to nobody else.
		closed := meanwhile(a.Close)
		s.eventually(func() error {
			if server.answer(a.number, 9) == nil {
				return errors.New("it is still answered")
			}
			return nil
		})
		_ = closed() // it may have had answers unread
		c := server.meetClient(s.stating(name))
		s.want(server.answer(a.number, 9), weft.ErrPeerLost, "no address to dial")
		server.answers(b, c)
	})
}

func TestAnAddressThatNobodyAnswersAtStaysWithItsFirstUser(t *testing.T) {
	aloneInAPI(t, "ofi", anyProvider, func(s stage) {
		server, name := s.answerer(), s.vacant()
		number, err := server.av.Insert(name)
		s.check(err)
		first, second := server.meetClient(s.stating(name)), server.meetClient(s.stating(name))
		if first.number != number || second.number == number {
			s.Fatalf("the address is %d, and the two peers are %d and %d", number, first.number, second.number)
		}
		server.answers(first, second)

		// One that does answer there takes it.
		holder := server.meetClient(s.in("weft").open(Options{Address: name}))
		if holder.number != number {
			s.Fatalf("the address is %d, and its holder %d", number, holder.number)
		}
		server.answers(holder, second)
	})
}

// The server inserts these addresses only after their peers have connected, from a host
// that the addresses are not on.
func TestAnAddressThatIsInsertedLateLeadsToThePeerThatStatedIt(t *testing.T) {
	inOFI(t, networked, func(s stage) {
		if !s.isolate() {
			return
		}
		const secret, secondIP = "sixteen bytes or more", "10.9.0.3"
		far := s.otherHost(nearIP+"/24", farIP+"/24")
		far.run("ip addr add " + secondIP + "/24 dev " + farDevice)
		server := s.open(Options{Address: nearIP + ":0", Secret: secret})
		for _, o := range []Options{
			{Address: secondIP + ":0"},                         // it has two addresses, and dials from the other
			{Address: farIP + ":0", Advertise: "172.17.0.2:7"}, // it is behind NAT, and there is no route there
		} {
			o.Secret = secret
			s.in("weft").openIn(far, o)
			far.must("Connect", Order{Addr: server.Addr()})
			far.must("Send", Order{Batch: Batch{Size: 8}})
			near := s.reach(server, far.addr)
			s.check(near.recv(Batch{Size: 8}))
			far.talks(near)
		}
	})
}

func TestAPeerBehindNATNeverInheritsTheAddressOfOneThatLeft(t *testing.T) {
	inOFI(t, anyProvider, func(s stage) {
		if !s.isolate() { // so that there is no route to the address
			return
		}
		const name = "172.17.0.2:7"
		server := s.answerer()
		number, err := server.av.Insert(name)
		s.check(err)
		first := server.meetClient(s.stating(name))
		server.answers(first)
		s.check(first.Close())
		second := server.meetClient(s.stating(name))
		if first.number != number || second.number == number {
			s.Fatalf("the address is %d, and the two peers are %d and %d", number, first.number, second.number)
		}
		server.answers(second)
	})
}
