package link

import "github.com/weft/weft/internal/mem"

// FileStreamer is a Conn that may be able to send a file's bytes with no copy through this process.
type FileStreamer interface {
	// StreamFile is Conn.Stream from a file, or does nothing and returns errors.ErrUnsupported.
	// The kernel refers to the file's pages until they have arrived, so the peer may get what is
	// written to them meanwhile. After any other error, the peer may get zeros for that piece.
	StreamFile(id uint64, from mem.FileSpan) (int, error)
}
