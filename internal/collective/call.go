package collective

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/fault"
)

// Call is one rank's part in one collective. It can be used again once it is done.
type Call struct {
	Kind    schedule.Kind
	Root    int
	Type    *reduce.Type
	Op      reduce.Op
	In, Out []byte
	// InParts and OutParts stand in for In or Out where a v kind has a block for
	// each rank.
	InParts, OutParts [][]byte
	// Types, if not empty, gives each of InParts and then OutParts a type of its own.
	Types []*reduce.Type

	Channel int
	// Done is called once, under the lock, when Err is set and nothing touches
	// the buffers any more. It must not call the Group.
	Done func(*Call)
	Err  error
	// Shortcut may be set once the call has succeeded.
	Shortcut *Shortcut

	bytes  int64  // as in schedule.Shape
	counts uint64 // a hash of the block lengths that every rank knows
	staged []byte // a copy of an input that the output overlaps
	runs   []run
	next   *Call
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: "+format, append([]any{fault.Invalid}, args...)...)
}

// Prepare checks the call's arguments, and copies its input if the output would
// overwrite it too soon. It needs no lock.
func (g *Group) Prepare(c *Call) error {
	rank, size := g.layout.Rank, g.layout.Size
	if c.Root < 0 || c.Root >= size {
		return invalid("the root is %d, and the ranks are 0 to %d", c.Root, size-1)
	}
	if c.Kind.Parted() {
		return c.prepareParts(rank, size)
	}
	in, out := len(c.In), len(c.Out)
	block, wantIn, wantOut := in, in, in
	shared := reduce.Address(c.Out) // where an input that is in place starts
	switch c.Kind {
	case schedule.Barrier, schedule.Broadcast:
		c.bytes, c.counts = int64(out), 0
		return nil
	case schedule.Gather, schedule.Allgather:
		wantOut, shared = size*in, shared+uintptr(rank*in)
	case schedule.Scatter:
		block, wantIn, wantOut, shared = out, size*out, out, shared-uintptr(rank*out)
	case schedule.ReduceScatter:
		block, wantIn, wantOut, shared = out, size*out, out, 0
	case schedule.Alltoall:
		block, shared = in/size, 0
		if in%(size*c.Type.Size) != 0 {
			return invalid("the input has %d elements, which %d ranks cannot share equally", in/c.Type.Size, size)
		}
	}
	c.bytes, c.counts = int64(block), 0
	switch {
	case rank != c.Root && (c.Kind == schedule.Reduce || c.Kind == schedule.Gather), rank == 0 && c.Kind == schedule.Exscan:
		c.Out = nil
	case rank != c.Root && c.Kind == schedule.Scatter:
		c.In = nil
	case in != wantIn:
		return invalid("the input has %d elements, and must have %d", in/c.Type.Size, wantIn/c.Type.Size)
	case out != wantOut:
		return invalid("the output has %d elements, and must have %d", out/c.Type.Size, wantOut/c.Type.Size)
	case overlap(c.In, c.Out) && reduce.Address(c.In) != shared:
		c.staged = append(c.staged[:0], c.In...)
		c.In = c.staged
	}
	return nil
}

func (c *Call) prepareParts(rank, size int) error {
	c.bytes, c.counts = 0, 0
	scatters := c.Kind != schedule.Gatherv && c.Kind != schedule.Allgatherv
	gathers := !scatters || c.Kind == schedule.Alltoallv
	if rank != c.Root && (c.Kind == schedule.Gatherv || c.Kind == schedule.Scatterv) {
		clear(c.InParts)
		clear(c.OutParts)
		return nil
	}
	in, out, known := c.In, c.Out, c.InParts
	if scatters {
		if len(c.InParts) != size {
			return invalid("the input has %d blocks for %d ranks", len(c.InParts), size)
		}
		in = c.InParts[rank]
	}
	if gathers {
		if len(c.OutParts) != size {
			return invalid("the output has %d blocks for %d ranks", len(c.OutParts), size)
		}
		out, known = c.OutParts[rank], c.OutParts
	}
	if len(in) != len(out) || len(c.Types) > 0 && c.Types[rank].ID != c.Types[size+rank].ID {
		return invalid("this rank's own block differs in length or type: %d bytes in the input, %d in the output", len(in), len(out))
	}
	if c.Kind == schedule.Allgatherv || c.Kind == schedule.ReduceScatterv {
		for _, part := range known {
			c.bytes, c.counts = c.bytes+int64(len(part)), mix(c.counts, uint64(len(part)))
		}
		c.bytes /= int64(size)
	}
	inPlace := reduce.Address(in) == reduce.Address(out) && c.Kind != schedule.ReduceScatterv
	if c.partsOverlap(rank, inPlace) {
		c.stageParts()
	}
	return nil
}

// run is where one buffer lies.
type run struct {
	from, to uintptr
	side     int // 0 for the input, 1 for the output
}

// partsOverlap reports whether any input overlaps any output. If this rank's own
// block is in place it is never written, so it counts as input alone.
func (c *Call) partsOverlap(rank int, inPlace bool) bool {
	c.runs = c.runs[:0]
	add := func(side int, b []byte) {
		if len(b) > 0 {
			c.runs = append(c.runs, run{reduce.Address(b), reduce.Address(b) + uintptr(len(b)), side})
		}
	}
	add(0, c.In)
	for _, part := range c.InParts {
		add(0, part)
	}
	if !inPlace {
		add(1, c.Out)
	}
	for i, part := range c.OutParts {
		if i != rank || !inPlace {
			add(1, part)
		}
	}
	slices.SortFunc(c.runs, func(a, b run) int { return cmp.Compare(a.from, b.from) })
	var reach [2]uintptr
	for _, r := range c.runs {
		if r.from < reach[1-r.side] {
			return true
		}
		reach[r.side] = max(reach[r.side], r.to)
	}
	return false
}

func (c *Call) stageParts() {
	c.staged = append(c.staged[:0], c.In...)
	for _, part := range c.InParts {
		c.staged = append(c.staged, part...)
	}
	rest := c.staged
	c.In, rest = rest[:len(c.In)], rest[len(c.In):]
	for i, part := range c.InParts {
		c.InParts[i], rest = rest[:len(part)], rest[len(part):]
	}
}

func overlap(a, b []byte) bool {
	x, y := reduce.Address(a), reduce.Address(b)
	return max(x, y) < min(x+uintptr(len(a)), y+uintptr(len(b)))
}

// Release lets go of the caller's memory, and of a large copy of it. A call that
// was started does so itself.
func (c *Call) Release() {
	c.In, c.Out = nil, nil
	if c.Kind.Parted() {
		clear(c.InParts)
		clear(c.OutParts)
	}
	if cap(c.staged) > keptBytes {
		c.staged = nil
	}
}
