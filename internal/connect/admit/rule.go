package admit

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"

	"github.com/weft/weft/internal/connect/sockaddr"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// This file is the rule for who gets in. It binds the dialler as it does the listener,
// because either end of a connection can reach the other's memory.
//
//	A side that has            admits
//	a secret                   those who prove it
//	TLS that verifies peers    those whose certificate verifies
//	Insecure                   anyone
//	none of these              its own user's processes on its host
//
// Each side states its part in an offer, and both work out the terms from the two offers.
// So both know why a connection was refused, and neither takes the other's word for it.

// flags are what a side has and wants.
type flags uint8

const (
	hasTLS       flags = 1 << iota
	hasSecret          // and so demands one
	satisfied          // it has no secret, and admits this peer without one
	wantsUserKey       // its kernel cannot tell whose the peer is
	cleartext          // it does without the cipher if the peer does
	direct             // the peer is its own user's, on its host, with no relay between
)

const nonceSize = 32

// offer is one side's flags, a nonce that makes every proof fresh and, from a listener
// that offers direct, the connection's addresses.
type offer struct {
	flags flags
	nonce [nonceSize]byte
	route string
}

func (o offer) encode() []byte {
	return append(append([]byte{byte(o.flags)}, o.nonce[:]...), o.route...)
}

func decodeOffer(b []byte) (offer, error) {
	if len(b) < 1+nonceSize {
		return offer{}, fmt.Errorf("%w: an offer of %d bytes", fault.Protocol, len(b))
	}
	return offer{flags(b[0]), [nonceSize]byte(b[1:]), string(b[1+nonceSize:])}, nil
}

// offer returns this side's, for the peer that identify found.
func (h *handshake) offer() offer {
	var o offer
	rand.Read(o.nonce[:])
	if h.cfg.TLS != nil {
		o.flags |= hasTLS
	}
	if h.cfg.Cleartext {
		o.flags |= cleartext
	}
	verifies := VerifiesClients(h.cfg.TLS)
	if h.role == dialler {
		verifies = verifiesServers(h.cfg.TLS)
	}
	switch {
	case len(h.secrets) > 0:
		o.flags |= hasSecret
	case h.cfg.Insecure || verifies || h.ownUser():
		o.flags |= satisfied
	case h.ownerUnknown:
		o.flags |= wantsUserKey
	}
	if h.ownUser() || o.flags&wantsUserKey != 0 {
		o.flags |= direct
	}
	return o
}

func (h *handshake) ownUser() bool {
	return h.identity.UID != link.NoUser && h.identity.UID == os.Geteuid()
}

// route names the two ends of a TCP connection, the dialler's first. A peer that seems
// to be on this host may be a relay to another, such as a tunnel or a proxy. The two
// sides then see different routes, and encrypt.
func (h *handshake) route() string {
	c, ok := h.Conn.(*net.TCPConn)
	if !ok {
		return ""
	}
	from, to := sockaddr.Of(c.LocalAddr()), sockaddr.Of(c.RemoteAddr())
	if h.role == acceptor {
		from, to = to, from
	}
	return from.String() + " " + to.String()
}

// terms are what the two offers come to.
type terms struct {
	secret  bool // each side proves a secret
	userKey bool // each side proves the user's key
	direct  bool
	encrypt bool // with a session of Weft's own, since there is no Config.TLS
}

const (
	sameSecret = "give both the same secret (`weft secret`, WEFT_SECRET or WEFT_SECRET_FILE)"
	orInsecure = "set WEFT_INSECURE=1 to admit anyone"
)

// agree returns the terms, or why there are none, in words that suit both sides.
func (h *handshake) agree(ofDialler, ofAcceptor flags) (terms, error) {
	both, either := ofDialler&ofAcceptor, ofDialler|ofAcceptor
	for _, side := range []struct {
		role  role
		flags flags
	}{{acceptor, ofAcceptor}, {dialler, ofDialler}} {
		switch alone := side.flags &^ both; {
		case alone&hasTLS != 0:
			return terms{}, fmt.Errorf("%w: the %s has TLS and the %s has none: set Config.TLS at both", fault.Auth, side.role, side.role.other())
		case alone&hasSecret != 0:
			return terms{}, fmt.Errorf("%w: the %s has a secret%s and the %s has none: %s", fault.Auth, side.role, h.source(side.role), side.role.other(), sameSecret)
		case either&hasSecret == 0 && side.flags&(satisfied|wantsUserKey) == 0:
			return terms{}, fmt.Errorf("%w: the %s admits only its own user's processes on its host, and the %s is not one%s: %s, or %s",
				fault.Auth, side.role, side.role.other(), h.whose(), sameSecret, orInsecure)
		}
	}
	t := terms{secret: both&hasSecret != 0, direct: both&direct != 0}
	t.userKey = !t.secret && either&wantsUserKey != 0
	t.encrypt = !t.direct && (t.userKey || t.secret && both&cleartext == 0)
	return t, nil
}

// source says where this side's secret came from, in a sentence about side r. The user may
// not know that there is one.
func (h *handshake) source(r role) string {
	if r != h.role || h.cfg.Keys.Source() == "" {
		return ""
	}
	return " (from " + h.cfg.Keys.Source() + ")"
}

// whose says what this side knows of a peer that is not its own user's.
func (h *handshake) whose() string {
	if h.identity.UID == link.NoUser || h.ownUser() {
		return ""
	}
	return fmt.Sprintf(" (this is user %d, and the peer is user %d)", os.Geteuid(), h.identity.UID)
}

// admitForeign applies the rule to an endpoint of libfabric, which can prove nothing. Without
// byOwner, it does not matter whose that is.
func (h *handshake) admitForeign(byOwner bool) error {
	switch ours := h.offer().flags; {
	case ours&(hasTLS|hasSecret) != 0:
		return fmt.Errorf("%w: the peer speaks libfabric's protocol, which has neither secrets nor TLS: give the Weft endpoint neither "+
			"(WEFT_SECRET_FILE=none leaves the user's secret file unread)", fault.Auth)
	case byOwner && ours&satisfied == 0:
		return fmt.Errorf("%w: the peer speaks libfabric's protocol, and is not known to be this user's process on this host%s: at the Weft endpoint, %s",
			fault.Auth, h.whose(), orInsecure)
	}
	return nil
}

// ask lets the application refuse a dialler that the rule has admitted.
func (h *handshake) ask() error {
	if h.cfg.Admit == nil {
		return nil
	}
	if err := h.cfg.Admit(h.ctx, h.identity); err != nil {
		// Only its text is kept: an io.EOF in it must not pass for the connection's.
		return fmt.Errorf("%w: the listener's Admit refused: %s", fault.Auth, err.Error())
	}
	return nil
}
