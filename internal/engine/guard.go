package engine

import (
	"errors"
	"io"
	"syscall"

	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/wire"
)

// A region's memory is the program's, and may fault at any moment, as when its file is
// truncated. That must fail the peer's access, and nothing else. So the engine touches
// such memory only under mem.Guard, and shows it only to a link with Traits.Guarded.
// Other links get a staging buffer, at the cost of a copy.

// mayFault reports whether op is a peer's access to memory that Weft does not control.
func (op *Op) mayFault() bool {
	return op.Region != nil && op.Region.Segment == nil && op.Region.Device == nil
}

// stage comes before op's buffer is shown to the link.
func (s *Session) stage(op *Op) {
	if !s.traits.Guarded && op.mayFault() || op.scattered && !s.traits.Memory {
		if op.isStaged() {
			return
		}
		if op.staged == nil {
			op.staged = new(mem.Staged)
		}
		op.staged.Buffer, op.staged.NonTemporal = op.Buffer, op.Flags&NonTemporal != 0
		op.Buffer = mem.Buffer{Indirect: op.staged}
	}
}

func (op *Op) isStaged() bool { return op.staged != nil && op.Buffer.Indirect == mem.Memory(op.staged) }

// unstage gives back the staging buffer whose bytes the link has all taken. Otherwise each
// transfer that awaits its turn would keep one, and together they would outgrow the cache.
func (op *Op) unstage() {
	if _, file := op.Buffer.Indirect.(*mem.FileView); file || op.isStaged() {
		_ = op.Buffer.Settle() // only a sink fails there
	}
}

// guarded runs an access to a region's memory, and returns its error or its fault.
func guarded(access func() error) (err error) {
	if fault := mem.Guard(func() { err = access() }); fault != nil {
		return fault
	}
	return err
}

// failureOf is the status of an access whose memory failed with err.
func failureOf(err error) wire.Status {
	switch {
	case errors.Is(err, mem.ErrFault):
		return wire.Faulted
	case !errors.Is(err, mem.ErrFile):
		return wire.DeviceFailed
	case errors.Is(err, io.ErrUnexpectedEOF):
		return wire.FileShort
	case errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT):
		return wire.FileFull
	}
	return wire.FileFailed
}
