package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/weft/weft/internal/collective"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// A round is one attempt to form the job. Rank 0's is the only address that the others
// know, but a connection to each would cost it memory in proportion to the job. So it
// arranges them in a tree, in the order in which they come.
//
//  1. Each rank sends rank 0 a hello, with its address.
//  2. Rank 0 keeps the first fanOut as its children. It sends any later one to wait at an
//     earlier one, and hangs up.
//  3. When all have come, the table of addresses goes down the tree.
//  4. Each rank makes the group, connects to its neighbours, and reports up the tree.
//  5. The word to start goes down. No rank returns before that, so the group of one that
//     does has every member, and a member that then fails can tell it through that group.
//
// A failure, or the loss of a parent or a child, spreads along the tree.
type round struct {
	*member
	net      network
	vantage  vantage
	id       uint64 // from rank 0's status; it tells this round's messages from a failed one's
	survivor bool
	healing  bool          // some rank is a survivor
	timeout  time.Duration // the endpoint's peer timeout
	cancel   context.CancelCauseFunc

	position int // in the tree
	parent   relative
	children []relative
	ready    int      // how many of them have reported
	news     *message // for a child that attaches: the table, or which ranks are awaited
	table    table
}

// relative is a parent or a child.
type relative struct {
	peer peer
	rank int
}

// fanOut trades the connections of a rank against the depth of the tree.
const fanOut = 16

// network is what a round needs of an endpoint.
type network interface {
	reach(ctx context.Context, id link.ID, routes []string) (peer, error)
	// next returns the next message, or nil for one that is too long. The limit is maxMessage,
	// but for the messages of parent. It returns those that are there even if ctx has ended.
	next(ctx context.Context, parent peer, limit int64) (peer, []byte, error)
	// form makes the group, and connects to the neighbours.
	form(ctx context.Context, id uint64, d directory) error
	// turnAway deals with a peer that has no part in the job.
	turnAway(p peer, why string)
	// waiting hears what the round is waiting for.
	waiting(what string)
	// dropStrangers turns away those that are no ranks and have sent the program a message,
	// or with all, which needs form, every one. It returns why the last one was turned away.
	dropStrangers(all bool) (refusal string)
}

// peer is what a round needs of a connection. A *core.Peer is one.
type peer interface {
	SendSetup(ctx context.Context, data []byte) error
	Identity() link.Identity
	IsRank() bool
	Done() <-chan struct{}
	Err() error
	Close()
}

// run takes part in the round: as rank 0 if root is nil.
func (r *round) run(ctx context.Context, root peer) (err error) {
	ctx, r.cancel = context.WithCancelCause(ctx)
	defer r.cancel(nil)
	r.healing = r.survivor
	if root == nil {
		err = r.gather(ctx)
	} else {
		err = r.enter(ctx, root)
	}
	if err == nil {
		err = r.connect(ctx)
	}
	if err != nil {
		for _, to := range append(r.children, r.parent) {
			r.tell(ctx, to.peer, r.failure(err))
		}
	}
	return err
}

// failure returns the message that passes err on.
func (r *round) failure(err error) message {
	m := message{Kind: kindFailure, Rank: r.rank, Survivor: r.healing, Text: err.Error()}
	if f, ok := errors.AsType[*collective.Failure](err); ok {
		m.Rank, m.Text, m.Lost = f.Rank, f.Err.Error(), errors.Is(f, fault.PeerLost)
	}
	if heard, ok := errors.AsType[hearsay](err); ok {
		m.Text = string(heard)
	}
	return m
}

// tooLate returns the answer to a rank that must wait for another round than id.
func (r *round) tooLate(id uint64) message {
	return message{Kind: kindFailure, Round: id, Rank: r.rank, Lost: true, Survivor: true, Text: "that attempt to form the job is over"}
}

func twoProcesses(rank int) string {
	return fmt.Sprintf("two processes say that they are rank %d, and another came first", rank)
}

// hearsay is another rank's words.
type hearsay string

func (h hearsay) Error() string { return fmt.Sprintf("another rank reports %.*q", maxText, string(h)) }

func (r *round) failureOf(m message) error {
	kind := collective.ErrAbandoned
	if m.Lost {
		kind = fault.PeerLost
	}
	return &collective.Failure{Rank: min(max(m.Rank, 0), r.size-1), Err: fmt.Errorf("%w: %w", kind, hearsay(m.Text))}
}

// tell sends a message even if ctx has ended. If that fails, the peer's loss says so.
func (r *round) tell(ctx context.Context, p peer, m message) {
	if p == nil {
		return
	}
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), r.timeout)
	defer stop()
	m.Round = cmp.Or(m.Round, r.id)
	_ = p.SendSetup(ctx, m.encode())
}

func (r *round) tellChildren(ctx context.Context, m message) {
	r.news = &m
	for _, child := range r.children {
		r.tell(ctx, child.peer, m)
	}
}

// watch ends the round if a relative is lost before ctx ends.
func (r *round) watch(ctx context.Context, kin relative) {
	go func() {
		select {
		case <-kin.peer.Done():
			r.cancel(&collective.Failure{Rank: kin.rank, Err: kin.peer.Err()})
		case <-ctx.Done():
		}
	}()
}

func (r *round) adopt(ctx context.Context, child relative) {
	r.children = append(r.children, child)
	r.watch(ctx, child)
	if r.news != nil {
		r.tell(ctx, child.peer, *r.news)
	}
}

func (r *round) childCount() int { return min(max(r.size-(fanOut*r.position+1), 0), fanOut) }

// step deals with one message. It returns a hello, or a message of the parent's, for the
// caller to deal with, and otherwise one of no kind. limited may end before ctx does.
func (r *round) step(ctx, limited context.Context) (from peer, m message, err error) {
	from, text, err := r.net.next(limited, r.parent.peer, maxMessage*int64(r.size))
	if err != nil {
		return nil, m, cmp.Or(context.Cause(ctx), err)
	}
	m, err = decode(text)
	kin, isChild := r.parent, false
	if i := slices.IndexFunc(r.children, func(c relative) bool { return c.peer == from }); i >= 0 {
		kin, isChild = r.children[i], true
	}
	switch known := kin.peer == from; {
	case err != nil && known:
		return nil, m, &collective.Failure{Rank: kin.rank, Err: cmp.Or(from.Err(), err)}
	case err != nil:
		r.net.turnAway(from, "its message is not the bootstrap's")
	case m.Round != r.id && (m.Kind == kindHello || m.Kind == kindAttach):
		r.tell(ctx, from, r.tooLate(m.Round))
	case m.Round != r.id:
	case m.Kind == kindFailure && known:
		r.healing = r.healing || m.Survivor
		return nil, m, r.failureOf(m)
	case m.Kind == kindReady && isChild:
		r.ready++
	case m.Kind == kindWaiting && known && !isChild:
		r.net.waiting(fmt.Sprintf("rank 0 says %.*q", maxText, m.Text))
		r.tellChildren(ctx, m)
	case m.Kind == kindHello && r.rank == 0, known && !isChild:
		return from, m, nil
	case m.Kind == kindAttach && r.rank != 0 && !known && len(r.children) < fanOut && m.Rank > 0 && m.Rank < r.size:
		r.adopt(ctx, relative{from, m.Rank})
	case known:
		return nil, m, &collective.Failure{Rank: kin.rank, Err: fmt.Errorf("%w: it sent %.20q out of turn", fault.Protocol, m.Kind)}
	default:
		r.net.turnAway(from, "it is no rank")
	}
	return from, message{}, nil
}

// await returns the parent's next message, which must be of that kind.
func (r *round) await(ctx context.Context, want kind) (message, error) {
	for {
		_, m, err := r.step(ctx, ctx)
		switch {
		case err != nil || m.Kind == want:
			return m, err
		case m.Kind != "":
			return m, &collective.Failure{Rank: r.parent.rank, Err: fmt.Errorf("%w: it sent %.20q out of turn", fault.Protocol, m.Kind)}
		}
	}
}

// enter takes a rank other than 0 as far as the table.
func (r *round) enter(ctx context.Context, root peer) error {
	self := r.self
	self.Addrs = self.Addrs[:min(len(self.Addrs), maxAddrs)]
	r.parent, r.vantage.root = relative{root, 0}, r.vantage.remote(root)
	r.net.waiting("rank 0 has not answered")
	r.tell(ctx, root, message{Kind: kindHello, Rank: r.rank, Size: r.size, Algorithms: r.algorithms, Address: &self, Survivor: r.survivor})
	welcome, err := r.awaitWelcome(ctx)
	if err != nil {
		return err
	}
	r.position, r.healing = welcome.Position, r.healing || welcome.Survivor
	if welcome.Position < 1 || welcome.Position >= r.size || welcome.Rank < 0 || welcome.Rank >= r.size || welcome.Rank != 0 && welcome.Address == nil {
		return &collective.Failure{Rank: 0, Err: fmt.Errorf("%w: its welcome has no place in the job", fault.Protocol)}
	}
	r.net.waiting("rank 0 has not heard from every rank")
	if welcome.Rank != 0 {
		if welcome.HangUp {
			root.Close()
		}
		id, _ := welcome.Address.instance()
		r.parent = relative{rank: welcome.Rank}
		parent, err := r.net.reach(ctx, id, r.vantage.routes(*welcome.Address, welcome.Near, welcome.WithRoot))
		if err != nil {
			return &collective.Failure{Rank: welcome.Rank, Err: err}
		}
		r.parent.peer = parent
		r.tell(ctx, parent, message{Kind: kindAttach, Rank: r.rank})
	}
	r.watch(ctx, r.parent)
	m, err := r.await(ctx, kindTable)
	if err == nil {
		err = r.takeTable(ctx, m)
	}
	return err
}

// awaitWelcome cannot leave rank 0 to watch, because it may hang up right afterwards.
func (r *round) awaitWelcome(ctx context.Context) (message, error) {
	root := r.parent.peer
	connected, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-root.Done():
			cancel()
		case <-connected.Done():
		}
	}()
	for {
		_, m, err := r.step(ctx, connected)
		switch {
		case errors.Is(err, context.Canceled) && ctx.Err() == nil:
			return m, &collective.Failure{Rank: 0, Err: root.Err()}
		case m.Kind == kindRefusal:
			return m, refused(cmp.Or(cmp.Or(r.root.Addrs...), r.root.Via), fmt.Sprintf("turned this one away: %.*q", maxText, m.Text))
		case err != nil || m.Kind != "":
			return m, err
		}
	}
}

func (r *round) takeTable(ctx context.Context, m message) (err error) {
	r.table, err = parseTable(m.raw[tablePrefix:], r.size)
	if err == nil {
		r.healing = r.healing || len(r.table.replaced()) > 0
		r.tellChildren(ctx, m)
	}
	return err
}

// connect is the rest of the round, once the rank has the table.
func (r *round) connect(ctx context.Context) error {
	r.net.waiting("this rank is connecting to its neighbours")
	if err := r.net.form(ctx, r.id, directory{r.table, r.vantage, r.rank}); err != nil {
		return r.firstFailure(ctx, err)
	}
	r.net.waiting("other ranks are connecting to their neighbours")
	for r.ready < r.childCount() {
		from, m, err := r.step(ctx, ctx)
		if err != nil {
			return err
		}
		if m.Kind == kindHello && (r.healing || r.restarts) {
			r.tell(ctx, from, r.tooLate(r.id))
		} else if m.Kind == kindHello {
			r.refuse(ctx, from, twoProcesses(m.Rank))
		}
	}
	r.net.dropStrangers(true)
	if r.rank != 0 {
		r.tell(ctx, r.parent.peer, message{Kind: kindReady})
		if _, err := r.await(ctx, kindStart); err != nil {
			return err
		}
	}
	r.tellChildren(ctx, message{Kind: kindStart})
	return nil
}

// firstFailure returns the failure that a relative has reported, or else err. A neighbour
// that cannot be reached may have left because of that one.
func (r *round) firstFailure(ctx context.Context, err error) error {
	ended, cancel := context.WithCancel(ctx)
	cancel()
	for {
		_, _, other := r.step(ctx, ended)
		if _, ok := errors.AsType[*collective.Failure](other); ok {
			return other
		}
		if other != nil {
			return err
		}
	}
}

// idlePause trades how soon the other ranks hear who is missing against wake-ups.
const idlePause = 50 * time.Millisecond

// gather takes rank 0 as far as the table.
func (r *round) gather(ctx context.Context) error {
	rows, order := make([]row, r.size), []int{0}
	rows[0] = r.newRow(r.self, netip.Addr{}, r.survivor)
	var said string
	sayWhoIsMissing := func() {
		if text := describeMissing(rows, r.net.dropStrangers(false)); text != said {
			said = text
			r.net.waiting(text)
			r.tellChildren(ctx, message{Kind: kindWaiting, Text: text})
		}
	}
	for len(order) < r.size {
		limited, stop := context.WithTimeout(ctx, idlePause)
		from, hello, err := r.step(ctx, limited)
		stop()
		if _, failed := errors.AsType[*collective.Failure](err); failed || errors.Is(err, fault.Closed) {
			return err
		}
		if err != nil {
			sayWhoIsMissing()
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
		}
		if hello.Kind == "" {
			continue
		}
		admitted, err := r.admit(ctx, from, hello, rows)
		if err != nil {
			return err
		}
		if admitted {
			order = append(order, hello.Rank)
			r.welcome(ctx, from, rows, order)
		}
	}
	return r.takeTable(ctx, tableMessage(r.id, newTable(rows)))
}

// newRow describes a rank whose connection came from source, or from this host.
func (r *round) newRow(a address, source netip.Addr, survivor bool) row {
	a.Via, a.Addrs = cmp.Or(a.Via, a.at(source.WithZone(""))), a.Addrs[:min(len(a.Addrs), maxAddrs)]
	return row{a, a.Place + " " + source.String(), survivor}
}

// admit gives the sender of a hello its row, or turns it away. A rank of the wrong size
// or table ends the job only if an ID has shown that it is the job's own.
func (r *round) admit(ctx context.Context, from peer, hello message, rows []row) (admitted bool, err error) {
	var why string
	var fatal bool
	switch rank := hello.Rank; {
	case hello.Address == nil || !hello.Address.valid() || rank < 1 || rank >= hello.Size:
		r.net.turnAway(from, "its message is no hello")
		return false, nil
	case hello.Size != r.size:
		why, fatal = fmt.Sprintf("rank %d is one of %d, and rank 0 one of %d", rank, hello.Size, r.size), r.identity.ID != ""
	case rows[rank].host != "":
		if err := r.stillWaits(ctx, rows, rank, hello.Address.ID); err != nil {
			r.tell(ctx, from, r.tooLate(r.id))
			return false, &collective.Failure{Rank: rank, Err: err}
		}
		why = twoProcesses(rank)
	case hello.Algorithms != r.algorithms:
		why, fatal = fmt.Sprintf("ranks %d and 0 have different tables of algorithms", rank), r.identity.ID != ""
	default:
		rows[rank] = r.newRow(*hello.Address, r.vantage.remote(from), hello.Survivor)
		r.healing = r.healing || hello.Survivor
		return true, nil
	}
	if fatal {
		r.tell(ctx, from, message{Kind: kindFailure, Text: why})
		return false, fmt.Errorf("%w: %s", collective.ErrMismatch, why)
	}
	r.refuse(ctx, from, why)
	return false, nil
}

// stillWaits follows a second hello for a rank, and returns why the first has left the round, if it has.
func (r *round) stillWaits(ctx context.Context, rows []row, rank int, second string) error {
	first := rows[rank]
	if first.address.ID == second {
		return fmt.Errorf("%w: it has lost its place in the tree", fault.PeerLost)
	}
	id, _ := first.address.instance()
	_, err := r.net.reach(ctx, id, r.vantage.routes(first.address, first.host == rows[0].host, false))
	return err
}

func (r *round) refuse(ctx context.Context, p peer, why string) {
	r.tell(ctx, p, message{Kind: kindRefusal, Text: why})
	r.net.turnAway(p, why)
}

// welcome gives the rank that came last its place in the tree.
func (r *round) welcome(ctx context.Context, p peer, rows []row, order []int) {
	position := len(order) - 1
	rank, parent := order[position], order[(position-1)/fanOut]
	m := message{Kind: kindWelcome, Position: position, Rank: parent, Survivor: r.healing}
	if parent == 0 {
		r.tell(ctx, p, m)
		r.adopt(ctx, relative{p, rank})
		return
	}
	m.Address, m.HangUp = &rows[parent].address, !p.IsRank()
	m.Near, m.WithRoot = rows[parent].host == rows[rank].host, rows[parent].host == rows[0].host
	r.tell(ctx, p, m)
	if m.HangUp {
		p.Close()
	}
}

// describeMissing names the first few ranks that have not come.
func describeMissing(rows []row, refusal string) string {
	var ranks []int
	for rank := range rows {
		if rows[rank].host == "" {
			ranks = append(ranks, rank)
		}
	}
	text := fmt.Sprint("waiting for ranks ", ranks)
	if len(ranks) > 8 {
		text = fmt.Sprintf("waiting for ranks %v and %d more", ranks[:8], len(ranks)-8)
	}
	if refusal != "" {
		text += " (a process was turned away: " + refusal + ")"
	}
	return text
}
