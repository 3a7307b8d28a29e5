package link

import "github.com/weft/weft/internal/mem"

// Direct is a Conn that can copy between the two sides' memory without sending the
// bytes as pieces: by a system call, a device or an RDMA adapter. It alone keeps
// references to a caller's memory past a call. A Reserve on it need not be committed.
//
// Either method may decline, and the bytes then go as pieces.
type Direct interface {
	// Expose opens b to the peer, and appends to rkey at most MaxRKey bytes that name
	// it. It appends nothing if it cannot now, or if pieces are cheaper, and may then
	// still return a Window, to learn when the transfer ends.
	Expose(rkey []byte, b mem.Buffer, terms Terms) ([]byte, Window)
	// Copy either copies a bounded part from the start of c, and returns its length, or
	// with Traits.RDMA or Striped starts all of it, to leave with the next Flush. A later
	// Poll then calls c.Done, unless stop is called first. Once stop has returned nothing touches
	// the local memory, and other copies may fail for it. If Copy returns neither, the
	// remote key is invalid, the copy failed, or pieces are faster.
	Copy(c Copy) (n int64, stop func())
}

// MaxRKey bounds a remote key.
const MaxRKey = 128

// Terms are those of a Window. The zero value opens bytes to be read once, and only a
// link with Traits.RDMA is asked for one that is Standing or Writable.
type Terms struct {
	Standing bool // for any number of accesses
	Writable bool
	Stable   bool // the memory is sure to stay mapped
	// Access says that the bytes are a write's or a read's. No copy may then follow an abrupt Close,
	// even one that fails: it would store later bytes in a region, or show those of one that has closed.
	Access   bool
	MayFault bool // as in Copy
}

// Window is memory that the peer can reach.
type Window interface {
	// Valid reports whether the remote key of a standing Window still works.
	Valid() bool
	// Close shuts the memory, and reports whether it is now out of the peer's reach. If
	// not, the caller polls the Conn and calls Close again. abrupt says that the peer may
	// still be reading, and must then fail. That may invalidate other Windows too, and
	// takes one call, unless the memory is a device's.
	Close(abrupt bool) (closed bool)
}

// Copy moves the bytes [Off, End) of Local from a Window of the peer's, or to it.
type Copy struct {
	Local    mem.Buffer
	Off, End int64
	RKey     []byte
	Remote   int64 // where in the Window the start of Local belongs
	Write    bool
	MayFault bool // Local is a region's, and a link that would not survive its fault declines
	// Done says whether all the bytes are in place, and visible there. If not, some may
	// be. It may do what a Receiver does.
	Done func(ok bool)
}

// Reader is a Direct with Traits.RDMA that can wait for a small read, for a few microseconds.
type Reader interface {
	// ReadNow fills buf from off in a standing Window of the peer's, and reports whether it did.
	ReadNow(buf, rkey []byte, off int64) bool
}

// Sharer is a Conn that can pass descriptors, so that the peer maps a region.
type Sharer interface {
	// SendFile passes a copy of fd, and reports whether it could.
	SendFile(fd int) bool
	// TakeFile returns the oldest descriptor passed before the frame now being
	// delivered, which the caller then owns, or -1 if it was lost on the way.
	TakeFile() int
}
