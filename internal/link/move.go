package link

import "github.com/weft/weft/internal/mem"

// Mover is a Conn whose adapter copies between the two sides' memory while the
// caller goes on. It alone keeps references past a call, and each of them ends
// within one call, whatever the peer does. A Reserve on it need not be committed.
type Mover interface {
	// Lend opens b to the peer, and appends to ticket at most MaxTicket bytes that
	// name it. It returns no Loan if it cannot now, or if copying is cheaper.
	Lend(ticket []byte, b mem.Buffer, terms Terms) ([]byte, Loan)
	// Move starts to copy the first n > 0 bytes of local from the lent bytes at off,
	// or to them if write is set, and leaves with the next Flush. It returns nil if
	// it cannot. Otherwise a later Poll tells w, unless the Move is stopped first.
	Move(local mem.Buffer, n int64, ticket []byte, off int64, write bool, w Waiter) Move
}

// Terms are those of a Loan. The zero value lends bytes to be read once.
type Terms struct {
	Standing bool // for any number of accesses
	Writable bool
	Stable   bool // the memory is sure to stay mapped
}

// Loan is memory that the peer's adapter can reach.
type Loan interface {
	// Spoilt reports that the ticket has stopped working.
	Spoilt() bool
	// End shuts the memory. abrupt says that the peer may still be reading it, and
	// must then fail.
	End(abrupt bool)
}

// Move is a copy in progress.
type Move interface {
	// Stop returns once nothing touches the local memory. Other Moves may fail for it.
	Stop()
}

// Waiter hears the end of a Move. It may do what a Receiver does.
type Waiter interface {
	// Moved says whether all the bytes are in place, and visible there. If not, some
	// may be.
	Moved(ok bool)
}
