package core

import (
	"errors"
	"slices"
	"strings"

	"github.com/weft/weft/internal/collective"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
)

// Membership is a Context's part in a group whose collectives are posted, and end
// in the Context's transmit queue.
type Membership struct {
	context *Context
	names   []string // by rank

	bootstrap *collective.Bootstrap // nil once it has left
	inner     *collective.Group     // nil until the join has succeeded
	posted    []*postedCollective   // oldest first
	spare     []*postedCollective
}

type postedCollective struct {
	collective.Call
	name    string
	context uint64
	note    uint32
}

// JoinConfig describes a join.
type JoinConfig struct {
	Members []Addr // by rank; this endpoint is one
	Place   string // names this host
	Table   *schedule.Table
	// Done is called under the lock with the outcome, and the member to blame.
	Done func(peer string, err error)
}

// JoinGroup starts to form a group. c is bound to an address vector and an event queue.
func (c *Context) JoinGroup(cfg JoinConfig) (*Membership, error) {
	e := c.endpoint
	own := e.Name()
	c.shard.Lock()
	defer c.shard.Unlock()
	if c.state == closed {
		return nil, errContextClosed
	}
	m := &Membership{context: c}
	var peers []*engine.Peer
	for _, addr := range cfg.Members {
		p, err := e.lookup(addr)
		if err != nil {
			return nil, err
		}
		m.names, peers = append(m.names, p.Name), append(peers, p)
	}
	// The set may have this endpoint at another of its host's addresses, which the join finds out.
	port := own[strings.LastIndexByte(own, ':')+1:]
	if !slices.ContainsFunc(m.names, func(name string) bool { return name == own || strings.HasSuffix(name, ":"+port) }) {
		return nil, fault.Errorf(fault.Invalid, "the endpoint's own address, %s, is not in the set", own)
	}
	if c.groups == nil {
		c.groups = make(map[*Membership]struct{})
		c.watch(Bindings{Events: c.bound.Events}, 1)
	}
	c.groups[m] = struct{}{}
	m.bootstrap = collective.StartBootstrap(e.groupConfig(peers, cfg.Table), cfg.Place, func(inner *collective.Group, err error) {
		m.inner = inner
		cfg.Done(m.blamed(err), err)
	})
	return m, nil
}

// blamed returns the name of the member that err began with, or "".
func (m *Membership) blamed(err error) string {
	if f, ok := errors.AsType[*collective.Failure](err); ok {
		return m.names[f.Rank]
	}
	return ""
}

var errLeft = closedError("collective group")

// Submit starts a collective whose Kind, Root, Type, Op, In and Out are call's.
// name is for its failure, and flags may have FlagCompletion.
func (m *Membership) Submit(call *collective.Call, name string, flags Flags, context uint64) error {
	c, o := m.context, Operation{Flags: flags}
	c.shard.Lock()
	defer c.shard.Unlock()
	switch {
	case m.bootstrap == nil:
		return errLeft
	case m.inner == nil:
		return fault.Errorf(ErrState, "the join has not completed, or has failed")
	case c.busy(&o):
		c.shard.poll()
		return ErrAgain
	}
	p := m.newCollective()
	p.name, p.context, p.note = name, context, o.note()
	p.Kind, p.Root, p.Type, p.Op, p.In, p.Out = call.Kind, call.Root, call.Type, call.Op, call.In, call.Out
	if err := m.prepare(&p.Call); err != nil {
		return err
	}
	m.posted = append(m.posted, p)
	c.tx.load.ops++
	m.inner.Start(&p.Call)
	return nil
}

// prepare releases the lock if it may have a long input to copy.
func (m *Membership) prepare(call *collective.Call) error {
	inner, s := m.inner, m.context.shard
	if len(call.In) <= collective.LightBytes {
		return inner.Prepare(call)
	}
	s.Unlock()
	err := inner.Prepare(call)
	s.Lock()
	if m.inner == nil {
		return errLeft
	}
	return err
}

// spareCollectives is how many a Membership keeps for the next burst.
const spareCollectives = 16

func (m *Membership) newCollective() *postedCollective {
	if last := len(m.spare) - 1; last >= 0 {
		p := m.spare[last]
		m.spare = m.spare[:last]
		return p
	}
	return &postedCollective{Call: collective.Call{Done: m.finish}}
}

// finish reports the oldest collective, which has ended.
func (m *Membership) finish(*collective.Call) {
	p, t := m.posted[0], &m.context.tx
	m.posted[0] = nil
	if len(m.posted) == 1 {
		m.posted = m.posted[:0]
	} else {
		m.posted = m.posted[1:]
	}
	t.load.ops--
	if len(m.spare) < spareCollectives {
		m.spare = append(m.spare, p)
	}
	switch {
	case m.context.state == closed:
		return
	case p.Err != nil:
		entry := Completion{Context: p.context, Flags: FlagCollective, Source: NoAddr}
		t.fail(Failure{Completion: entry, Op: p.name, Peer: m.blamed(p.Err), Err: p.Err}, nil)
	case t.tells(p.note):
		t.ring.push().transmitted(p.context, FlagCollective)
	}
	t.sends.count(p.Err, m.context.shard)
}

// Close leaves the group. Collectives that are outstanding fail.
func (m *Membership) Close() error {
	m.context.shard.Lock()
	defer m.context.shard.Unlock()
	if m.bootstrap == nil {
		return errLeft
	}
	m.leave()
	return nil
}

func (m *Membership) leave() {
	m.bootstrap.Cancel()
	if m.inner != nil {
		m.inner.Close()
	}
	m.bootstrap, m.inner = nil, nil
	delete(m.context.groups, m)
}

// cancelCollective breaks the group that has a collective with that context, if any does.
func (c *Context) cancelCollective(context uint64) bool {
	for m := range c.groups {
		if slices.ContainsFunc(m.posted, func(p *postedCollective) bool { return p.context == context }) {
			m.inner.Fail(&collective.Failure{Rank: m.inner.Rank(), Err: errCancelled})
			return true
		}
	}
	return false
}
