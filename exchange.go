package weft

import (
	"context"
	"errors"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/core"
)

// Outgoing is one send of an [Endpoint.Exchange].
type Outgoing struct {
	To     *Peer
	Tag    Tag
	Data   []byte
	Device hmem.Buffer // unless empty, it is sent in place of Data

	Err error // set by Exchange
}

// Incoming is one receive of an [Endpoint.Exchange].
type Incoming struct {
	Match  Match
	Buf    []byte
	Device hmem.Buffer // unless empty, it is filled in place of Buf

	Status Status // set by Exchange
	Err    error  // likewise
}

// Exchange posts the receives and then the sends, each in order, and waits for
// them all. So peers that swap large messages cannot deadlock, and need no
// goroutines. One failure does not stop the others: each entry gets its own
// outcome. Exchange returns the first error in the order of sends and then recvs, but
// prefers any other to that of the context, which the other may have caused.
func (e *Endpoint) Exchange(ctx context.Context, sends []Outgoing, recvs []Incoming) error {
	if err := e.checkExchange(ctx, sends, recvs); err != nil {
		err = failure("exchange", nil, err)
		for i := range sends {
			sends[i].Err = err
		}
		for i := range recvs {
			recvs[i].Status, recvs[i].Err = Status{}, err
		}
		return err
	}
	r := e.core().NewRequest()
	defer r.Free()
	for i := range recvs {
		in, t := &recvs[i], r.Add()
		t.Kind, t.Peer, t.Tag, t.Ignore, t.Buffer.Bytes = core.Recv, in.Match.From.core(), uint64(in.Match.Tag), uint64(in.Match.Ignore), in.Buf
		if in.Device.Len() > 0 {
			t.Buffer = bufferOf(nil, in.Device)
		}
	}
	for i := range sends {
		out, t := &sends[i], r.Add()
		t.Kind, t.Peer, t.Tag, t.Buffer.Bytes = core.Send, out.To.core(), uint64(out.Tag), out.Data
		if out.Device.Len() > 0 {
			t.Buffer = bufferOf(nil, out.Device)
		}
	}
	r.Submit(ctx)
	results := r.Wait(ctx)
	var first error
	for i := range sends {
		sends[i].Err = nil
		if err := results[len(recvs)+i].Err; err != nil {
			sends[i].Err = failure("send", sends[i].To, err)
			first = moreTelling(ctx, first, sends[i].Err)
		}
	}
	for i := range recvs {
		in, result := &recvs[i], &results[i]
		in.Status.From, in.Status.Tag, in.Status.Len, in.Err = (*Peer)(result.Peer), Tag(result.Tag), int(result.Len), nil
		if result.Err != nil {
			in.Status, in.Err = received("recv", *result)
			first = moreTelling(ctx, first, in.Err)
		}
	}
	return first
}

// moreTelling returns first, unless that is nil or says only that ctx has ended.
func moreTelling(ctx context.Context, first, next error) error {
	if first == nil || errors.Is(first, ctx.Err()) && !errors.Is(next, ctx.Err()) {
		return next
	}
	return first
}

func (e *Endpoint) checkExchange(ctx context.Context, sends []Outgoing, recvs []Incoming) error {
	for i := range sends {
		if sends[i].To == nil {
			return invalid("send %d has no peer", i)
		}
		if err := e.checkPeer(sends[i].To); err != nil {
			return err
		}
	}
	for i := range recvs {
		if err := e.checkPeer(recvs[i].Match.From); err != nil {
			return err
		}
	}
	return ctx.Err()
}
