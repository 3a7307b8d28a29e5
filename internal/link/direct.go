package link

import "github.com/weft/weft/internal/mem"

// Puller is a Conn whose receiver can fetch a large message straight from the
// sender's memory. No peer ever writes into private memory.
type Puller interface {
	// Offer appends to ticket what the peer needs to pull src, at most
	// MaxTicket bytes, or nothing if it cannot be pulled.
	Offer(ticket []byte, src mem.Buffer) []byte
	// Retract spoils every ticket so far. Once it returns, no Pull that read
	// bytes written after the call succeeds.
	Retract()
	// Pull copies a bounded piece of the offered bytes [off, end) to the same
	// offset of dst, and returns its length. It returns 0 if the ticket is
	// spoilt, the copy failed or streaming is faster; the message is then
	// streamed from its start.
	Pull(dst mem.Buffer, off, end int64, ticket []byte) int64
}

// MaxTicket bounds what Puller.Offer appends.
const MaxTicket = 128

// Sharer is a Conn that can pass descriptors, so that the peer maps a region.
type Sharer interface {
	// SendFile passes a copy of fd, and reports whether it could.
	SendFile(fd int) bool
	// TakeFile returns the oldest descriptor passed before the frame now being
	// delivered, which the caller then owns, or -1 if it was lost on the way.
	TakeFile() int
}
