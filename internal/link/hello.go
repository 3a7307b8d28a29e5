package link

// ID names one incarnation of an endpoint. It is random, so a process that
// restarts on the same address has another.
type ID [16]byte

// Hello is what each side of a new Conn has said of itself, once admitted.
type Hello struct {
	ID ID
	// Name is the address that the endpoint gives out: printable ASCII, at most
	// MaxName bytes.
	Name string
	// Identity is what was proved of the side, which it does not send. It is nil for
	// an endpoint's connection to itself.
	Identity *Identity

	// Standing is what the receiver has found out about Name. It is not sent.
	Standing Standing

	// Host is the same for all processes under one kernel, or 0 if it is not known.
	Host uint64
	// Detour says why the Conn is not of a faster provider. It is not sent.
	Detour string

	// The rest is set by the dialler alone.

	Purpose Purpose
	From    uint16 // the dialler's context, in a scalable endpoint
	To      uint16 // the context that it wants to reach
	Data    []byte // the application's own, at most MaxData bytes
}

// Standing says how far the name in a Hello can be believed.
type Standing uint8

// The standings.
const (
	Stated     Standing = iota // it is only the peer's word
	Unanswered                 // nobody could be reached there
	Observed                   // the link made it from the connection's source
	Confirmed                  // it leads to that instance
)

// Purpose is the kind of endpoint that dials. An acceptor refuses other kinds.
type Purpose uint8

// The purposes.
const (
	Reliable  Purpose = iota // FI_EP_RDM and package weft
	Connected                // FI_EP_MSG
	Datagram                 // FI_EP_DGRAM
)

// Limits of a Hello.
const (
	MaxName = 1024
	MaxData = 256
)
