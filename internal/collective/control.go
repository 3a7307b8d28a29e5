package collective

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/weft/weft/internal/fault"
)

// control is a message about the group itself. On the wire it is a kind, and
// then that kind's fields, with numbers in 8 bytes, least first.
type control struct {
	kind controlKind

	channel int // a probe or a roll call
	probe   probe
	round   uint64
	absent  []absentee

	calls   [Channels]uint64 // a stop or a loss: how many calls can succeed on each channel
	last    bool             // the sender has closed the group
	orderly bool             // the reason is only that some rank has closed it
	rank    int              // who is to blame, or which coordinator made a decision
	reason  int              // an index into reasons
	text    string

	ranks  []byte // a vote or a decision: a bit for each rank to leave out
	answer bool   // the decision answers the receiver's vote
}

type controlKind uint8

const (
	controlProbe controlKind = iota
	controlStop
	controlVote
	controlDecision
	controlLoss
	controlIntroduction
	controlRollCall
)

const (
	stopWords = Channels + 3
	maxText   = 200
	// maxNotice bounds every control message but a vote or a decision.
	maxNotice = 1 + max(8*stopWords+maxText, 16+16*maxAbsent)
)

func maxBallot(size int) int { return 1 + 16 + (size+7)/8 }

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// reasons are the kinds of failure that keep their identity on other ranks.
// Whatever else stops a rank, such as its context, means nothing to them.
var reasons = []error{ErrAbandoned, fault.PeerLost, ErrMismatch}

// ErrAbandoned says that another rank gave up a call or closed the group.
var ErrAbandoned = error(&reworded{fault.Canceled, "abandoned"})

func (n control) bytes() []byte {
	b := []byte{byte(n.kind)}
	var words []uint64
	switch n.kind {
	case controlProbe:
		words = []uint64{uint64(n.channel), n.probe.call, uint64(n.probe.signature)}
	case controlStop, controlLoss:
		words = append(n.calls[:], uint64(n.rank), uint64(n.reason), bit(n.last)|bit(n.orderly)<<1)
	case controlVote, controlDecision:
		words = []uint64{uint64(n.rank), bit(n.answer)}
	case controlRollCall:
		words = []uint64{uint64(n.channel), n.round}
		for _, a := range n.absent {
			words = append(words, uint64(a.rank)<<1|bit(a.silent), a.finished)
		}
	}
	for _, w := range words {
		b = binary.LittleEndian.AppendUint64(b, w)
	}
	return append(append(b, n.text[:min(len(n.text), maxText)]...), n.ranks...)
}

func parseControl(b []byte, size int) (n control, err error) {
	bad := func() (control, error) {
		return control{}, fmt.Errorf("%w: a malformed control message about the group", fault.Protocol)
	}
	if len(b) == 0 {
		return bad()
	}
	n.kind, b = controlKind(b[0]), b[1:]
	word := func(i int) uint64 { return binary.LittleEndian.Uint64(b[8*i:]) }
	switch {
	case n.kind == controlProbe && len(b) == 24 && word(0) < Channels:
		n.channel, n.probe = int(word(0)), probe{word(1), signature(word(2))}
	case (n.kind == controlStop || n.kind == controlLoss) && len(b) >= 8*stopWords && word(Channels) < uint64(size) && word(Channels+1) < uint64(len(reasons)):
		for i := range n.calls {
			n.calls[i] = word(i)
		}
		n.rank, n.reason = int(word(Channels)), int(word(Channels+1))
		n.last, n.orderly = word(Channels+2)&1 != 0, word(Channels+2)&2 != 0
		n.text = strings.Map(printable, string(b[8*stopWords:]))
	case (n.kind == controlVote || n.kind == controlDecision) && len(b) == maxBallot(size)-1 && word(0) < uint64(size):
		n.rank, n.answer, n.ranks = int(word(0)), word(1) != 0, append(n.ranks, b[16:]...)
	case n.kind == controlIntroduction && len(b) == 0:
	case n.kind == controlRollCall && len(b) >= 16 && len(b)%16 == 0 && word(0) < Channels:
		n.channel, n.round = int(word(0)), word(1)
		for i := 2; 8*i < len(b); i += 2 {
			if word(i)>>1 >= uint64(size) {
				return bad()
			}
			n.absent = append(n.absent, absentee{int(word(i) >> 1), word(i)&1 != 0, word(i + 1)})
		}
	default:
		return bad()
	}
	return n, nil
}

func printable(r rune) rune {
	if r < ' ' || r > '~' {
		return '?'
	}
	return r
}

// reworded is a kind of failure in other words, such as another rank's.
type reworded struct {
	kind error
	text string
}

func (r *reworded) Error() string { return r.text }
func (r *reworded) Unwrap() error { return r.kind }
