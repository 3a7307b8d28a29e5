package local

import (
	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/mem"
)

// Call is one rank's part in a collective of a team. Its buffers may overlap as in a schedule.Plan.
type Call struct {
	Kind      schedule.Kind
	Root      int // a position in the team
	Block     int // as schedule.Shape.Bytes
	Elem      int
	Op        reduce.Op
	In, Out   []byte
	Parts     [][]byte // the output of an Allgatherv, or the input of a ReduceScatterv
	Signature uint64
}

// Mismatch is a rank, as the Arena numbers them, that posted a round of another call.
type Mismatch struct {
	Index     int
	Signature uint64
}

// run is the state of the call that is running.
type run struct {
	Call
	Mismatch *Mismatch
	// Budget is about how many more bytes Advance may move. It goes on for one round in any case.
	Budget int

	team     *team
	phase    phase
	obstacle obstacle
	looks    int // how many more times to look at a word before it is an obstacle
	heard    int // the positions below this one have posted the round that is being taken

	posts    bool // this rank has something for the others
	from, to int  // the positions that it reads
	spread   bool // a slot has a piece for each member, and not one for them all
	sliced   bool // see sliceFrom
	inline   bool // the payload fits in the head
	direct   bool // see direct.go
	streams  bool // the output is too long to stay in the caches

	stride, piece int // the lengths of a block, and of what one round moves of it
	chunks, lag   int // how many pieces a block has, and how far posting runs ahead of taking
	rounds        int
	posted, taken int

	operands [][]byte
	room     []byte
	mapped   []buffers // by position, in a direct call
}

type phase uint8

const (
	describing phase = iota
	mappingBuffers
	agreeing
	moving
)

const (
	// If every rank reduces the whole vector, one round is enough. From sliceFrom bytes in all, each
	// reduces one share instead, and posts that result lag rounds after the operands.
	sliceFrom = 16 << 10
	// A block is cut into about minChunks pieces, so that a reader can start before the writer ends.
	// Under minPiece the rounds would cost more than that gains.
	minChunks = 8
	minPiece  = 8 << 10
	maxLag    = depth / 2
	// streamFrom is the output of all ranks together from which it is written with non-temporal stores.
	streamFrom = 24 << 20
)

// Begin starts the call that the Arena's Call describes, and returns about how many bytes this rank touches in it.
func (a *Arena) Begin(which schedule.Team) int {
	a.team, a.obstacle.word = &a.teams[which], nil
	a.direct, a.posted, a.taken = false, 0, 0
	if a.Block >= directFrom && a.Kind != schedule.Scan && a.Kind != schedule.Exscan && !a.Kind.Parted() {
		a.phase = describing
		return a.Block
	}
	a.cut()
	return a.stride * len(a.team.members)
}

// Readers yields the ranks, as the Arena numbers them, that have yet to read what this one gives in the call that was just begun.
func (a *Arena) Readers(yield func(index int) bool) {
	t := a.team
	from, to := 0, len(t.members)
	switch a.Kind {
	case schedule.Broadcast, schedule.Scatter:
		if t.self != a.Root {
			return
		}
	case schedule.Reduce, schedule.Gather:
		from, to = a.Root, a.Root+1
	case schedule.Scan, schedule.Exscan:
		from = t.self
	}
	for i := from; i < to; i++ {
		// Try may have posted the round already, and the reader may have taken it.
		if m := &t.members[i]; i != t.self && m.taken.Load() <= t.next && !yield(m.index) {
			return
		}
	}
}

// cut decides who posts and reads what, and in how many rounds.
func (a *Arena) cut() {
	size, self := len(a.team.members), a.team.self
	a.phase, a.stride = moving, a.Block
	a.posts, a.from, a.to, a.spread, a.sliced = true, 0, size, false, false
	switch a.Kind {
	case schedule.Broadcast, schedule.Scatter:
		a.posts, a.from, a.to, a.spread = self == a.Root, a.Root, a.Root+1, a.Kind == schedule.Scatter
	case schedule.Allreduce, schedule.Reduce, schedule.Gather:
		if a.Kind != schedule.Gather && size > 2 && a.Block >= sliceFrom/size || a.Kind == schedule.Allreduce && a.direct {
			a.spread, a.sliced, a.stride = true, true, a.roundUp((a.Block+size-1)/size)
		} else if a.Kind != schedule.Allreduce {
			a.posts = self != a.Root
			if a.posts {
				a.to = 0
			}
		}
	case schedule.Scan, schedule.Exscan:
		a.posts, a.to = self < size-1, self
	case schedule.Alltoall, schedule.ReduceScatter:
		a.spread = true
	case schedule.Allgatherv, schedule.ReduceScatterv:
		a.spread, a.stride = a.Kind == schedule.ReduceScatterv, 0
		for _, part := range a.Parts {
			a.stride = max(a.stride, len(part))
		}
	}
	pieces := 1
	if a.spread {
		pieces = size
	}
	a.piece, a.chunks, a.rounds, a.lag, a.streams = a.stride, 1, 1, 1, false
	a.inline = a.stride <= inlineSize && a.stride*pieces <= inlineSize && !a.sliced
	if a.inline {
		return
	}
	if most := min(schedule.SlotSize/pieces, max(minPiece, a.stride/minChunks)); a.stride > most {
		a.piece = a.roundDown(most)
		a.chunks = (a.stride + a.piece - 1) / a.piece
		a.streams = mem.CanCopyNonTemporal && len(a.Out) >= streamFrom/size
	}
	a.rounds, a.lag = a.chunks, min(a.chunks, maxLag)
	if a.sliced {
		a.rounds += a.lag
	}
}

// roundUp and roundDown give a length of whole elements, and if they can of whole lines.
func (a *Arena) roundUp(n int) int {
	unit := a.Elem
	if line%unit == 0 {
		unit = line
	}
	return (n + unit - 1) / unit * unit
}

func (a *Arena) roundDown(n int) int {
	if line%a.Elem == 0 && n >= line {
		return n &^ (line - 1)
	}
	return max(n/a.Elem, 1) * a.Elem
}

func (a *Arena) readsAll() bool {
	return a.from == 0 && a.to == len(a.team.members)
}

// Advance works on the call until it has finished, must wait, meets a Mismatch, or has spent
// its Budget. It looks at a word that it needs up to looks more times before it gives up.
func (a *Arena) Advance(looks int) (finished bool) {
	a.obstacle.word, a.looks = nil, looks
	finished = (a.phase == moving || a.negotiate()) && a.move()
	a.wakeSleepers()
	if finished {
		a.In, a.Out, a.Parts, a.Op.Func = nil, nil, nil, nil
	}
	return finished
}

// Moved returns a count that grows as the Arena's calls make progress.
func (a *Arena) Moved() int64 { return int64(a.team.next) + int64(a.posted+a.taken) }

// Lead returns about how many bytes the team can move before it has to wait for this rank.
func (a *Arena) Lead() int64 {
	size := int64(len(a.team.members))
	round := int64(a.Block)
	if a.Kind != schedule.Broadcast && a.Kind != schedule.Reduce && a.Kind != schedule.Allreduce {
		round *= size
	}
	most := int64(2 * depth * schedule.SlotSize)
	if a.Kind == schedule.Allgather || a.Kind == schedule.Allgatherv {
		most *= size / 2
	}
	const visit = 16 << 10 // a turn visits every rank's slot with cold caches, which costs as much as this copy
	return size * (min(2*round, most) + size*visit)
}

// move posts and takes rounds in a fixed order, so that there is only ever one thing to wait for.
func (a *Arena) move() bool {
	t := a.team
	for a.taken < a.rounds {
		oldest := t.next + uint64(a.taken)
		if a.posted < a.rounds && a.posted <= a.taken+a.lag {
			if round := t.next + uint64(a.posted); a.posts {
				if !a.hasRoom(round) || a.sliced && a.posted >= a.lag && !a.arrived(oldest, a.from, a.to) {
					return false
				}
				a.produce(a.posted)
				a.post(round)
			}
			a.posted++
			continue
		}
		if !a.arrived(oldest, a.from, a.to) {
			return false
		}
		a.consume(a.taken)
		if a.direct && !a.stillOffered() {
			return false
		}
		a.take(oldest)
		a.taken++
		if a.taken < a.rounds {
			a.Budget -= a.piece * len(t.members)
			if a.Budget < 0 {
				return false
			}
			a.wakeKnownSleepers() // a fence would wait for the whole piece to be stored, and Advance ends with one
		}
	}
	if a.direct && a.posts && !a.allHaveTaken(t.next+uint64(a.rounds)) {
		return false // they are still reading this rank's buffers
	}
	if a.readsAll() {
		t.floor = max(t.floor, t.next) // a rank posts only when it has finished its earlier calls
	}
	t.next += uint64(a.rounds)
	return true
}

// chunk returns the k'th piece of a buffer's i'th block, which may be short or empty.
func (a *Arena) chunk(buffer []byte, i, k int) []byte {
	end := min((i+1)*a.stride, len(buffer))
	from := min(i*a.stride+k*a.piece, end)
	return buffer[from:min(from+a.piece, end)]
}

// input returns the k'th piece of what this rank has for a member.
func (a *Arena) input(to, k int) []byte {
	switch {
	case a.Kind == schedule.ReduceScatterv:
		return a.chunk(a.Parts[to], 0, k)
	case a.Kind == schedule.Broadcast:
		return a.chunk(a.Out, 0, k)
	case a.spread:
		return a.chunk(a.In, to, k)
	}
	return a.chunk(a.In, 0, k)
}

// payload returns the place of a piece in a member's slot for the call's k'th round.
func (a *Arena) payload(of, k, place int) []byte {
	return a.team.members[of].payload(a.team.next+uint64(k), a.inline)[place*a.piece:][:a.piece]
}

// operand returns the k'th piece of what a member has for this rank. It may be longer than that.
func (a *Arena) operand(of, k int) []byte {
	place := 0
	if a.spread {
		place = a.team.self
	}
	switch {
	case of == a.team.self:
		return a.input(of, k)
	case a.direct:
		return a.chunk(a.mapped[of].in, place, k)
	}
	return a.payload(of, k, place)
}

// produce fills this rank's slot for the call's k'th round.
func (a *Arena) produce(k int) {
	self := a.team.self
	switch {
	case a.direct || k >= a.chunks:
	case a.spread:
		for to := range a.team.members {
			if to != self {
				a.fill(a.payload(self, k, to), a.input(to, k))
			}
		}
	default:
		a.fill(a.payload(self, k, 0), a.input(0, k))
	}
	if !a.sliced || k < a.lag {
		return
	}
	// The result goes where the piece for this rank itself would be.
	result, size := a.payload(self, k, self), len(a.team.members)
	if a.Kind == schedule.Reduce && self != a.Root {
		a.fold(result[:len(a.input(self, k-a.lag))], k-a.lag, size)
		return
	}
	out := a.chunk(a.Out, self, k-a.lag)
	a.fold(out, k-a.lag, size)
	if a.Kind == schedule.Allreduce && !a.direct {
		a.fill(result, out)
	}
}

// fill copies src to the start of a payload.
func (a *Arena) fill(payload, src []byte) { a.copier.Fill(payload[:len(src)], src) }

// consume does this rank's reading of the call's k'th round.
func (a *Arena) consume(k int) {
	size, self := len(a.team.members), a.team.self
	if (a.Kind == schedule.Reduce || a.Kind == schedule.Gather) && self != a.Root {
		return
	}
	switch a.Kind {
	case schedule.Barrier:
	case schedule.Broadcast, schedule.Scatter:
		a.emit(a.chunk(a.Out, 0, k), a.operand(a.Root, k))
	case schedule.Gather, schedule.Allgather, schedule.Alltoall:
		for of := range size {
			a.emit(a.chunk(a.Out, of, k), a.operand(of, k))
		}
	case schedule.Allgatherv:
		for of, part := range a.Parts {
			a.emit(a.chunk(part, 0, k), a.operand(of, k))
		}
	case schedule.Scan:
		a.fold(a.chunk(a.Out, 0, k), k, self+1)
	case schedule.Exscan:
		a.fold(a.chunk(a.Out, 0, k), k, self)
	default:
		if !a.sliced {
			a.fold(a.chunk(a.Out, 0, k), k, size)
			return
		}
		for of := 0; of < size && k >= a.lag; of++ {
			switch out := a.chunk(a.Out, of, k-a.lag); {
			case of == self:
			case a.direct && a.Kind == schedule.Allreduce:
				a.emit(out, a.chunk(a.mapped[of].out, of, k-a.lag))
			default:
				a.emit(out, a.payload(of, k, of))
			}
		}
	}
}

// emit fills a piece of the output, unless src is that piece.
func (a *Arena) emit(dst, src []byte) {
	switch {
	case mem.Address(dst) == mem.Address(src):
	case a.streams:
		mem.CopyUnordered(dst, src[:len(dst)]) // wakeSleepers has the fence
	default:
		copy(dst, src)
	}
}

// fold reduces the k'th pieces of the first count members. Every rank combines them from first to
// last, so all get the same bits, however the vector is cut.
func (a *Arena) fold(dst []byte, k, count int) {
	if len(dst) == 0 || count == 0 {
		return
	}
	operands := a.operands[:count]
	for of := range operands {
		operands[of] = a.operand(of, k)
	}
	a.Op.Fold(dst, operands, a.roomFor(count, a.Elem))
	if self := a.team.self; self < count {
		operands[self] = nil // the caller's memory
	}
}

// roomFor returns the room that a fold needs.
func (a *Arena) roomFor(operands, elem int) []byte {
	if operands <= 2 {
		return nil
	}
	n := reduce.FoldRoom
	if elem&(elem-1) != 0 || elem > n {
		n = max(n/elem, 1) * elem
	}
	if len(a.room) < n {
		a.room = reduce.Bytes(make([]uint64, (max(n, reduce.FoldRoom)+7)/8))
	}
	return a.room[:n]
}
