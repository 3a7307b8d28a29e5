package link

import "github.com/weft/weft/internal/mem"

// Gatherer is a Conn whose kernel may be able to take a piece from where its bytes lie, with no
// copy through this process. Each method is Conn.Stream, or does nothing and returns
// errors.ErrUnsupported. After any other error, the peer may get zeros for that piece.
type Gatherer interface {
	// StreamRuns takes a piece from at most MaxRuns runs of memory, which may fault.
	StreamRuns(id uint64, runs [][]byte) (int, error)
	// StreamFile takes one from a file. The kernel refers to the file's pages until they have
	// arrived, so the peer may get what is written to them meanwhile.
	StreamFile(id uint64, from mem.FileSpan) (int, error)
}

// MaxRuns bounds the runs of one piece.
const MaxRuns = 512
