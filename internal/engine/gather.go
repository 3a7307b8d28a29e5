package engine

import (
	"errors"
	"sync"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
)

// gatherSize is the longest piece that is gathered from memory, whose pages must all fit the TLB.
const gatherSize = 1 << 20

// gather has the kernel take the next piece of op from its file or its scattered memory, and
// reports whether that was tried. If not, the piece goes through a staging buffer. It needs no lock.
func gather(to link.Conn, op *Op) (taken int, tried bool, err error) {
	if op.Buffer.Indirect == nil || op.Kind == Send {
		return 0, false, nil
	}
	conn, ok := to.(link.Gatherer)
	switch file, isFile := op.Buffer.Indirect.(*mem.FileView); {
	case ok && op.scattered && op.isStaged():
		taken, err = gatherRuns(conn, op)
	case ok && isFile && (op.Kind == Write || !op.Region.isGrant()): // or its pages would be read after Revoke
		taken, err = conn.StreamFile(op.transfer, mem.FileSpan{File: file.File, Off: file.Off + op.off, Size: op.end - op.off})
	default:
		return 0, false, nil
	}
	if errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, mem.ErrFile) {
		op.scattered = false
		return 0, false, nil
	}
	return taken, true, err
}

var runLists = sync.Pool{New: func() any { return new([link.MaxRuns][]byte) }}

func gatherRuns(conn link.Gatherer, op *Op) (int, error) {
	room := runLists.Get().(*[link.MaxRuns][]byte)
	defer runLists.Put(room)
	defer clear(room[:])
	runs := op.staged.Buffer.AppendRuns(room[:0], op.off, min(op.end-op.off, gatherSize))
	if len(runs) > link.MaxRuns { // the kernel is slower than a copy over so many short runs
		return 0, errors.ErrUnsupported
	}
	return conn.StreamRuns(op.transfer, runs)
}
