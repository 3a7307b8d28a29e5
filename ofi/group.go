package ofi

import (
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/job"
	"github.com/weft/weft/internal/param"
)

// Group is an endpoint's membership of a collective group (the struct fid_mc of
// fi_join_collective). A member's rank is its index in the set that was joined.
//
// Every member posts the same collectives in the same order, and they run in that
// order. Each ends in the transmit queue with [FlagCollective], and counts as a
// send. When a member is lost, closes the group, cancels a collective, or
// disagrees on an argument, that collective and all later ones fail on the others,
// with an error whose Peer is that member. The survivors can then join a smaller set.
type Group struct {
	ep    *Endpoint
	ranks map[Addr]int
	core  *core.Membership
}

// JoinCollective joins the group of a set's members, of which this endpoint is one
// (fi_join_collective). It needs [CapCollective] and an event queue, which gets an
// [EventJoinComplete] with context once every member has joined the same members in
// the same order; or else an error. Only then can the group be used.
//
// Several joins may be outstanding. Two endpoints make those that they share in
// the same order. No parent group is needed, so fi_av_set_addr has no counterpart.
func (ep *Endpoint) JoinCollective(set *AVSet, context uint64) (*Group, error) {
	const op = "join_collective"
	table, err := schedule.NewTable(param.Collectives.Get())
	if err != nil {
		return nil, wrapError(op, "", err)
	}
	switch err := ep.checkEnabled(op); {
	case err != nil:
		return nil, err
	case (CapCollective|CapSend)&^ep.caps != 0 || ep.bound.av == nil || ep.info.EP.Type == EPMsg:
		return nil, missingCap(op, CapCollective|CapSend)
	case ep.bound.eq == nil:
		return nil, errorf(op, ENOEQ, "a join is reported to an event queue: call BindEQ")
	}
	members, err := set.membersIn(op, ep.bound.av)
	if err != nil {
		return nil, err
	}
	if len(members) > job.MaxMembers {
		return nil, errorf(op, EINVAL, "the set has %d members, and the limit is %d", len(members), job.MaxMembers)
	}
	g := &Group{ep: ep, ranks: make(map[Addr]int)}
	for rank, addr := range members {
		g.ranks[addr] = rank
	}
	g.core, err = ep.core.JoinGroup(core.JoinConfig{Members: numbersOf(members), Place: job.Place(), Table: table, Done: func(peer string, err error) {
		event := Event{Kind: EventJoinComplete, Endpoint: ep, Context: context}
		if err != nil {
			event.Err = wrapError(op, peer, err)
		}
		ep.bound.eq.push(event)
	}})
	if err != nil {
		return nil, wrapError(op, "", err)
	}
	return g, nil
}

// Close leaves the group (fi_close); so does closing the endpoint. Collectives that
// are outstanding fail. Other members can finish those that this one has finished.
func (g *Group) Close() error { return outcome("close", g.core.Close()) }
