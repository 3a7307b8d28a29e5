package mrail

import (
	"cmp"
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/retransmit"
)

const (
	// window bounds the bytes that either side keeps for one direction.
	window = 8 << 20

	never = link.Forever
)

// pipe is a stream.Pipe over rails. Only the caller's own calls touch the rails.
// The lock is for the goroutines that bring new ones, and for Stats.
type pipe struct {
	cfg      Config
	epoch    time.Time
	pollSet  pollSet
	buffered bool
	ctx      context.Context // ends with the pipe
	cancel   context.CancelFunc
	first    chan struct{} // closed when a rail has joined

	mu        sync.Mutex
	wake      func()
	rails     []*rail
	joining   []Rail
	slots     [MaxRails + 1]*slot
	joins     int
	out       retransmit.Sender
	handOffAt uint64 // the offset that Reached is asked about, or 0
	in        inbound
	polledAt  time.Duration
	discard   []byte
	retired   link.Health // the counts of rails that are closed
	cause     error       // why a rail last failed
	ended     error       // why nothing more will come
	direct
}

func newPipe(cfg Config) (*pipe, error) {
	p := &pipe{cfg: cfg, epoch: time.Now(), first: make(chan struct{}), wake: func() {}, pollSet: pollSet{-1}}
	// A listener's end takes no descriptor until its first rail joins. Near the limit, ends
	// that wait would otherwise hold all that their rails need in order to be accepted.
	if len(cfg.Routes) > 0 {
		if err := p.pollSet.open(); err != nil {
			return nil, err
		}
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.out, p.in.Receiver = retransmit.NewSender(window), retransmit.NewReceiver(window, maxGaps)
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, route := range cfg.Routes {
		p.slots[i] = &slot{Stats: Stats{Provider: route.Provider, Local: route.Local, Remote: route.Remote}, dial: route.Dial}
		p.redial(p.slots[i])
	}
	return p, nil
}

func (p *pipe) now() time.Duration { return time.Since(p.epoch) }

func (p *pipe) Start(wake func()) link.Traits {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wake = wake
	p.startJoined()
	return link.Traits{Fd: p.pollSet.fd}
}

func (p *pipe) Write(a, b []byte) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended != nil {
		return len(a) + len(b)
	}
	total := len(a) + len(b)
	for len(a)+len(b) > 0 && p.out.Room() > 0 {
		a = a[p.out.Write(a):]
		if len(a) == 0 {
			b = b[p.out.Write(b):]
		}
		p.send(p.now())
	}
	return total - len(a) - len(b)
}

func (p *pipe) Read(a, b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.in.Delivered
	p.in.dst, p.in.then = a, b
	p.in.advance(0)
	if !p.buffered && p.ended == nil {
		p.poll()
	}
	p.in.dst, p.in.then = nil, nil
	if p.in.WindowUpdateDue() {
		for _, r := range p.rails { // on all, since any one may be dead
			r.ackAt = 0
		}
	}
	if p.in.whole() {
		p.end(io.EOF)
	}
	if p.ended == nil {
		p.send(p.polledAt)
	}
	n := int(p.in.Delivered - before)
	p.buffered = p.in.Readable() || p.ended != nil
	if n == 0 {
		return 0, p.ended
	}
	return n, nil
}

func (p *pipe) poll() {
	p.polledAt = p.now()
	p.startJoined()
	for i := 0; i < len(p.rails) && p.ended == nil; {
		r := p.rails[i]
		p.pollSet.forWriting(r, false)
		if _, err := r.Poll(r, true); err != nil {
			p.fail(r, err)
		} else {
			i++
		}
	}
}

func (p *pipe) Buffered() bool { return p.buffered }

func (p *pipe) Arm(room bool) link.Wait {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended != nil || p.in.Readable() || len(p.joining) > 0 {
		return link.Wait{}
	}
	for _, r := range p.rails {
		if r.ackAt != never {
			r.ackAt = 0 // cheaper than waking up to do it
		}
	}
	now := p.now()
	p.send(now)
	if room && p.out.Room() > 0 {
		return link.Wait{}
	}
	after := p.directWait()
	for _, r := range p.rails {
		w := r.Arm(r.refused)
		p.pollSet.forWriting(r, w.Writable)
		after = min(after, w.After)
		if at := r.stallAt(); at != never {
			after = min(after, max(at-now, 0))
		}
	}
	return link.Wait{After: after}
}

func (p *pipe) Reached(stage link.Stage) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if stage == link.HandedOff {
		return p.handedOff()
	}
	if p.out.Drained() {
		return true
	}
	reached := p.out.Sent == p.out.Written && p.out.Next().Len() == 0
	for _, r := range p.rails {
		if len(r.pieces) > 0 && !r.Reached(stage) {
			reached = false
		}
	}
	return reached
}

func (p *pipe) handedOff() bool {
	p.handOffAt = cmp.Or(p.handOffAt, p.out.Written)
	at := p.handOffAt
	if p.ended != nil || p.out.Next().Start < at {
		return false
	}
	for _, r := range p.rails {
		if p.out.Acked < at && len(r.pieces) > 0 && !r.handoff.Covers(r.Conn, at, p.out.Sent) {
			return false
		}
	}
	p.handOffAt = 0
	return true
}

func (p *pipe) Close() error {
	p.mu.Lock()
	p.end(net.ErrClosed)
	p.startJoined()
	for _, r := range p.rails {
		// If this is not heard, the peer learns when it finds nothing to dial.
		if p.frame(r, goodbye, retransmit.Range{Start: p.out.Sent, End: p.out.Sent}) {
			r.Flush()
		}
		p.retire(r)
	}
	for _, w := range p.abandoned {
		w.Close(true)
	}
	p.rails, p.copied, p.abandoned = nil, nil, nil
	p.out.Free()
	p.in.Free()
	p.mu.Unlock()
	if p.cfg.Closed != nil {
		p.cfg.Closed()
	}
	return p.pollSet.close()
}

func (p *pipe) retire(r *rail) {
	r.failStripes()
	r.Close()
	r.slot.rail = nil
	h := r.Health()
	p.retired.Resent += h.Resent
	p.retired.Discarded += h.Discarded
}

func (p *pipe) end(why error) {
	if p.ended == nil {
		p.ended = why
		p.cancel()
	}
}
