package collective

import (
	"fmt"

	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/fault"
)

// ErrMismatch says that two ranks were asked for different things.
var ErrMismatch = error(&reworded{fault.Invalid, "ranks disagree"})

// A signature travels with every message of a call, and stands for all that the
// ranks must agree on. Its low bits are a hash of everything. The fields above
// them only serve to say what differs.
type signature uint64

const (
	hashBits  = 36
	callShift = hashBits
	rootShift = callShift + 4
	typeShift = rootShift + 8
	opShift   = typeShift + 8
	kindShift = opShift + 4
	hashMask  = 1<<hashBits - 1
)

// mix adds a word to a hash.
func mix(hash, word uint64) uint64 {
	x := (hash ^ word) + 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31 ^ hash<<1
}

func (k planKey) signature() signature {
	fields := uint64(k.kind)<<kindShift | uint64(k.op)<<opShift | uint64(uint8(k.root))<<rootShift
	hash := mix(mix(mix(fields, uint64(k.root)), uint64(k.bytes)), k.counts)
	return signature(fields | hash&hashMask).withType(k.typeID)
}

func (s signature) withType(id uint64) signature {
	return s ^ signature(uint64(uint8(id))<<typeShift|mix(0, id)&hashMask)
}

// at returns the signature of a call that follows those whose hash is past.
func (s signature) at(past uint64) signature {
	return s ^ signature(past&15<<callShift|past>>4&hashMask)
}

// mismatch describes how another rank's call differs from this one's.
func (g *Group) mismatch(rank int, mine, theirs signature) *Failure {
	kind, what, differ := schedule.Kind(mine>>kindShift), "the number of elements", mine^theirs
	switch {
	case differ>>callShift&15 != 0:
		what = "some argument, of this call or an earlier one, and are out of step"
	case differ>>kindShift != 0:
		what = fmt.Sprintf("the collective, since rank %d called %v", rank, schedule.Kind(theirs>>kindShift))
	case differ>>opShift != 0:
		what = "the operation"
	case differ>>typeShift != 0:
		what = "the type of element"
	case differ>>rootShift != 0:
		what = "the root"
	}
	return &Failure{rank, fmt.Errorf("%w: it and rank %d, in %v, differ on %s", ErrMismatch, g.layout.Rank, kind, what)}
}
