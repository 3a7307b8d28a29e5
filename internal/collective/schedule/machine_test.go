package schedule_test

import (
	"fmt"
	"slices"

	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/testing/reference"
)

// machine runs every rank's plan under the harshest rules that an engine may
// apply: no send ends before it is received, and a buffer in transit may be
// read or written at any moment until it is waited for.
type machine struct {
	c         *reference.Case
	ranks     []*rank
	unmatched map[[2]int][]*transfer // by sender and receiver
	runnable  []*rank
	layouts   []schedule.Layout
}

type rank struct {
	id, next  int
	plan      schedule.Plan
	buffers   [][]byte
	transfers []*transfer
	waited    int
	sentTo    []int
	meeting   bool // it waits at a Local step
}

type transfer struct {
	owner      *rank
	data       []byte
	recv, done bool
}

func run(table *schedule.Table, c *reference.Case, hosts []int) (*machine, error) {
	return runLaidOut(table, c, func(rank int) schedule.Layout { return schedule.Layout{Rank: rank, Size: c.Size, Hosts: hosts} })
}

func runLaidOut(table *schedule.Table, c *reference.Case, layout func(rank int) schedule.Layout) (*machine, error) {
	m := &machine{c: c, unmatched: map[[2]int][]*transfer{}}
	for id := range c.Size {
		r := &rank{id: id, buffers: slices.Clone(c.Buffers[id])}
		var lengths []int64
		for i := 0; c.Kind.Parted() && i < len(r.buffers); i++ {
			lengths = append(lengths, int64(len(r.buffers[i])))
		}
		m.layouts = append(m.layouts, layout(id))
		table.Build(&r.plan, m.layouts[id], c.Shape, lengths)
		r.buffers[schedule.Scratch] = make([]byte, r.plan.Scratch)
		m.ranks = append(m.ranks, r)
	}
	for m.runnable = slices.Clone(m.ranks); len(m.runnable) > 0; {
		r := m.runnable[0]
		m.runnable = m.runnable[1:]
		if err := m.advance(r); err != nil {
			return nil, fmt.Errorf("%+v: rank %d, step %+v: %w", c.Params, r.id, r.plan.Steps[r.next], err)
		}
	}
	for _, r := range m.ranks {
		if r.next < len(r.plan.Steps) || r.waited != r.plan.Transfers {
			return nil, fmt.Errorf("%+v: rank %d stops at step %d of %d", c.Params, r.id, r.next, len(r.plan.Steps))
		}
	}
	return m, c.Check()
}

func (m *machine) advance(r *rank) error {
	for ; r.next < len(r.plan.Steps); r.next++ {
		s := r.plan.Steps[r.next]
		dst, a, b := r.bytes(s.Dst), r.bytes(s.A), []byte(nil)
		if s.Action == schedule.Combine {
			b = r.bytes(s.B)
		}
		if s.Action == schedule.Copy && reduce.Address(dst) == reduce.Address(a) {
			continue
		}
		written := dst
		if s.Action == schedule.Local && s.Kind == schedule.Broadcast && m.team(r, s.Team)[s.Peer] == r {
			written, a = nil, dst
		}
		for _, t := range r.transfers[r.waited:] {
			if overlap(t.data, written) || t.recv && (overlap(t.data, a) || overlap(t.data, b)) {
				return fmt.Errorf("it touches a buffer in transit")
			}
		}
		var err error
		switch s.Action {
		case schedule.Send:
			r.sentTo = append(r.sentTo, s.Peer)
			err = m.post([2]int{r.id, s.Peer}, &transfer{owner: r, data: a})
		case schedule.Recv:
			err = m.post([2]int{s.Peer, r.id}, &transfer{owner: r, data: dst, recv: true})
		case schedule.Wait:
			for ; r.waited < s.Count; r.waited++ {
				if !r.transfers[r.waited].done {
					return nil
				}
			}
		case schedule.Copy:
			copy(dst, a)
		case schedule.Combine:
			m.c.Combine(dst, a, b)
		case schedule.Local:
			r.meeting = true
			return m.meet(r, s)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// team returns the ranks of one of r's teams.
func (m *machine) team(r *rank, which schedule.Team) (ranks []*rank) {
	l := m.layouts[r.id]
	neighbours := l.Neighbours()
	for i, id := range neighbours {
		if which == schedule.HostTeam || which == schedule.LeaderTeam && l.Caches[i] == i ||
			which == schedule.CacheTeam && l.Caches[i] == l.Caches[slices.Index(neighbours, r.id)] {
			ranks = append(ranks, m.ranks[id])
		}
	}
	return ranks
}

// meet takes a Local step once its whole team has come to it, which is the latest that it can end.
func (m *machine) meet(r *rank, s schedule.Step) error {
	team := m.team(r, s.Team)
	var ins, outs [][]byte
	for _, other := range team {
		if !other.meeting || other.plan.Steps[other.next].Team != s.Team {
			return nil
		}
		theirs := other.plan.Steps[other.next]
		if theirs.Kind != s.Kind || theirs.Peer != s.Peer || theirs.B.Len != s.B.Len {
			return fmt.Errorf("rank %d is at step %+v", other.id, theirs)
		}
		ins, outs = append(ins, slices.Clone(other.bytes(theirs.A))), append(outs, other.bytes(theirs.Dst))
	}
	n := int(s.B.Len)
	for i, other := range team {
		var result []byte
		switch s.Kind {
		case schedule.Broadcast:
			result = outs[s.Peer]
		case schedule.Scatter:
			result = ins[s.Peer][i*n:][:n]
		case schedule.Gather:
			result = slices.Concat(ins...)
		case schedule.Reduce, schedule.Allreduce:
			result = slices.Clone(ins[0])
			for _, in := range ins[1:] {
				m.c.Combine(result, result, in)
			}
		}
		if (i == s.Peer || s.Kind != schedule.Gather && s.Kind != schedule.Reduce) && len(result) != len(outs[i]) {
			return fmt.Errorf("rank %d has room for %d bytes of %d", other.id, len(outs[i]), len(result))
		}
		copy(outs[i], result)
		other.meeting, other.next = false, other.next+1
		m.runnable = append(m.runnable, other)
	}
	return nil
}

func (m *machine) post(pair [2]int, t *transfer) error {
	t.owner.transfers = append(t.owner.transfers, t)
	queue := m.unmatched[pair]
	if len(queue) == 0 || queue[0].recv == t.recv {
		m.unmatched[pair] = append(queue, t)
		return nil
	}
	m.unmatched[pair] = queue[1:]
	if len(queue) == 1 {
		delete(m.unmatched, pair)
	}
	m.runnable = append(m.runnable, queue[0].owner)
	send, recv := queue[0], t
	if send.recv {
		send, recv = recv, send
	}
	if len(send.data) != len(recv.data) {
		return fmt.Errorf("%d bytes were sent for a receive of %d", len(send.data), len(recv.data))
	}
	copy(recv.data, send.data)
	send.done, recv.done = true, true
	return nil
}

func (r *rank) bytes(s schedule.Span) []byte {
	return slices.Clip(r.buffers[s.Buf])[s.Off : s.Off+s.Len]
}

func overlap(a, b []byte) bool {
	x, y := reduce.Address(a), reduce.Address(b)
	return max(x, y) < min(x+uintptr(len(a)), y+uintptr(len(b)))
}
