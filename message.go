package weft

import (
	"context"
	"errors"

	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/mem"
)

// Tag labels a message. All 64 bits are the user's.
type Tag uint64

// Match accepts a message when (its tag ^ Tag) &^ Ignore == 0.
type Match struct {
	Tag, Ignore Tag
	From        *Peer // nil means anyone
}

// Status describes a message.
type Status struct {
	From *Peer
	Tag  Tag
	Len  int // the length that was sent, even if the buffer was shorter
}

// Send sends data to p. For an eager message, of up to 64 KiB on most providers, it
// returns once the message has left this process. For a larger one it waits until p has
// received it. Any send may wait while p holds too many messages that it has not received.
func (p *Peer) Send(ctx context.Context, tag Tag, data []byte) error {
	err := ctx.Err()
	if err == nil {
		err = p.core().Send(ctx, uint64(tag), data)
	}
	return failure("send", p, err)
}

// Recv receives p's next message with that tag, and returns how many bytes it
// put in buf. If the message was longer, the error is [ErrTruncated].
func (p *Peer) Recv(ctx context.Context, tag Tag, buf []byte) (int, error) {
	if err := ctx.Err(); err != nil {
		return 0, failure("recv", p, err)
	}
	_, _, n, err := p.core().Endpoint().Recv(ctx, p.core(), uint64(tag), 0, buf)
	switch {
	case err == nil:
		return int(n), nil
	case errors.Is(err, ErrTruncated):
		return len(buf), failure("recv", p, err)
	}
	return 0, failure("recv", p, err)
}

// Recv receives the next message that m accepts. If it was longer than buf, the
// Status is valid and the error is [ErrTruncated]. A receive for anyone outlives
// the loss of any peer, and leaves a sender that stalls in a large message for another
// peer's message. So buf may have been written to beyond the length in the Status.
func (e *Endpoint) Recv(ctx context.Context, m Match, buf []byte) (Status, error) {
	if err := e.check(ctx, m.From); err != nil {
		return Status{}, failure("recv", m.From, err)
	}
	from, tag, n, err := e.core().Recv(ctx, m.From.core(), uint64(m.Tag), uint64(m.Ignore), buf)
	if err != nil {
		return received("recv", core.Result{Peer: from, Tag: tag, Len: n, Err: err})
	}
	return Status{From: (*Peer)(from), Tag: Tag(tag), Len: int(n)}, nil
}

// check refuses a call whose context has ended, or whose peer is a stranger.
func (e *Endpoint) check(ctx context.Context, p *Peer) error {
	if err := e.checkPeer(p); err != nil {
		return err
	}
	return ctx.Err()
}

var errStranger = invalid("that peer belongs to another endpoint")

func (e *Endpoint) checkPeer(p *Peer) error {
	if p != nil && p.core().Endpoint() != e.core() {
		return errStranger
	}
	return nil
}

func (m Match) transfer(buf mem.Buffer) core.Transfer {
	return core.Transfer{Kind: core.Recv, Peer: m.From.core(), Tag: uint64(m.Tag), Ignore: uint64(m.Ignore), Buffer: buf}
}

// received is the outcome of a receive that has ended.
func received(name string, r core.Result) (Status, error) {
	err := failure(name, (*Peer)(r.Peer), r.Err)
	if err != nil && !errors.Is(r.Err, ErrTruncated) {
		return Status{}, err
	}
	return Status{From: (*Peer)(r.Peer), Tag: Tag(r.Tag), Len: int(r.Len)}, err
}

// Drop discards p's next message with that tag, whether it has arrived or is
// yet to. Use it for the reply to a call that has timed out, and give each call
// a tag of its own: if the reply never comes, a Drop on a shared tag takes the
// next call's.
//
// At most 4,096 Drops wait for one peer. Past that the oldest is forgotten, and
// its message is kept like any other if it comes. If that could mislead a later
// call, because the tag was dropped again, or if such messages come to fill the
// peer's share of the budget, the peer is given up with [ErrPeerLost].
func (p *Peer) Drop(tag Tag) { p.core().Drop(uint64(tag)) }
