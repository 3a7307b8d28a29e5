package admit

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// protocol numbers every format that peers share. Peers whose numbers differ refuse each
// other.
const protocol = 3

// A connection opens with the control header of libfabric's tcp provider, so
// that one port can serve both. Weft's mark lies in bytes that libfabric ignores.
const (
	controlSize    = 32
	controlVersion = 3
	maxControlData = 256

	typeRequest = 0
	typeAccept  = 1
	typeReject  = 6

	magic = "WEFT\r\n\x1a\n"
)

// control is a control header and the data after it.
type control struct {
	kind     uint8
	weft     bool  // it has the magic number
	protocol uint8 // with weft
	data     []byte
	raw      []byte // as it arrived
}

func (c control) encode() []byte {
	b := make([]byte, controlSize, controlSize+len(c.data))
	b[0], b[1] = controlVersion, c.kind
	binary.BigEndian.PutUint16(b[2:], uint16(len(c.data)))
	copy(b[4:], magic)
	b[12], b[13] = c.protocol, c.protocol
	if c.kind != typeReject {
		binary.NativeEndian.PutUint64(b[24:], 1)
	}
	return append(b, c.data...)
}

func readControl(r io.Reader) (control, error) {
	b := make([]byte, controlSize)
	n, err := io.ReadAtLeast(r, b, 1)
	if err != nil {
		return control{}, err
	}
	if b[0] != controlVersion {
		return control{}, fmt.Errorf("%w: the peer is not a Weft endpoint: it began with %+q", fault.Protocol, b[:min(n, 16)])
	}
	if _, err := io.ReadFull(r, b[n:]); err != nil {
		return control{}, err
	}
	size := int(binary.BigEndian.Uint16(b[2:]))
	if size > maxControlData {
		return control{}, fmt.Errorf("%w: %d bytes of control data, and the limit is %d", fault.Protocol, size, maxControlData)
	}
	b = append(b, make([]byte, size)...)
	if _, err := io.ReadFull(r, b[controlSize:]); err != nil {
		return control{}, err
	}
	return control{
		kind:     b[1],
		weft:     string(b[4:12]) == magic,
		protocol: b[12],
		data:     b[controlSize:],
		raw:      b,
	}, nil
}

// takeForeign takes the opening of a libfabric endpoint, if this side may.
func (h *handshake) takeForeign(c control) error {
	// libfabric closes as soon as it has rejected, so there may be no owner left to ask for. A
	// rejection needs none, since it lets nobody in, unless its data goes to the application.
	needsOwner := c.kind != typeReject || h.cfg.Hello.Purpose != link.Reliable
	if !h.identified {
		if err := h.identify(); err != nil && needsOwner && !h.cfg.Insecure {
			return err
		}
	}
	if err := h.admitForeign(needsOwner || h.identified); err != nil {
		return err
	}
	if h.cfg.Foreign == nil {
		return fmt.Errorf("%w: the peer speaks libfabric's protocol, not Weft's; that needs the tcp provider, the first context of an endpoint and, in package weft, Config.Libfabric", fault.Protocol)
	}
	if err := h.ask(); err != nil {
		return err
	}
	h.Foreign = &Foreign{Data: c.data, Rejected: c.kind == typeReject, Swapped: binary.NativeEndian.Uint64(c.raw[24:]) != 1}
	return nil
}

// Answer returns what accepts or rejects the request of a Foreign dialler.
func Answer(accept bool, data []byte) []byte {
	if accept {
		return control{kind: typeAccept, data: data}.encode()
	}
	return control{kind: typeReject, data: data}.encode()
}

// foreignData returns what the request carries in case the listener is libfabric.
func (h *handshake) foreignData() ([]byte, error) {
	if h.cfg.Foreign == nil || h.cfg.TLS != nil || len(h.secrets) > 0 {
		return nil, nil
	}
	// The data of a connected endpoint is the application's, and is not for a stranger.
	if h.cfg.Hello.Purpose == link.Connected && !h.cfg.Insecure {
		if err := h.awaitOwner(); err != nil || !h.ownUser() {
			return nil, err
		}
	}
	return h.cfg.Foreign.Data, nil
}

// request is the dialler's opening. It ends with the terms, unless the peer is libfabric.
func (h *handshake) request() error {
	data, err := h.foreignData()
	if err != nil {
		return err
	}
	request := control{kind: typeRequest, protocol: protocol, data: data}.encode()
	_, writeErr := h.Conn.Write(request)
	answer, err := readControl(h.Conn) // a refusal may have come first
	switch {
	case err != nil && writeErr != nil:
		return writeErr
	case err != nil:
		return h.explain(err)
	case !answer.weft && answer.kind != typeAccept && answer.kind != typeReject:
		return fmt.Errorf("%w: a control header of type %d in place of an answer", fault.Protocol, answer.kind)
	case !answer.weft:
		return h.takeForeign(answer)
	case answer.kind == typeRequest:
		// TCP lets a socket that is given the port it dials connect to itself.
		return &net.OpError{Op: "dial", Net: "tcp", Err: io.ErrClosedPipe}
	}
	if h.cfg.Answered != nil {
		if err := h.cfg.Answered(); err != nil {
			return err
		}
	}
	if answer.kind != typeAccept {
		return decodeRefusal(answer.data)
	}
	if err := sameProtocol(protocol, answer.protocol); err != nil {
		return err
	}
	theirs, err := decodeOffer(answer.data)
	if err == nil && !h.identified {
		err = h.identify()
	}
	if err != nil {
		return err
	}

	if h.cfg.Local && theirs.flags&hasTLS == 0 {
		h.cfg.TLS = nil
	}
	ours := h.offer()
	if theirs.route != h.route() {
		ours.flags &^= direct
	}
	h.transcript = append(request, answer.raw...)
	// The offer is sent even if there are no terms, so that the listener learns why.
	writeErr = h.send(h.message(nil, kindOffer, ours.encode()))
	h.terms, err = h.agree(ours.flags, theirs.flags)
	return cmp.Or(err, writeErr)
}

// answer is the acceptor's opening. It ends with the terms, unless the peer is libfabric.
func (h *handshake) answer() error {
	request, err := readControl(h.Conn)
	if err != nil {
		return err
	}
	if request.weft && request.kind == typeInquiry {
		return h.answerInquiry()
	}
	noteRequest(h.ctx)
	switch {
	case request.kind != typeRequest:
		err = fmt.Errorf("%w: a control header of type %d in place of a request", fault.Protocol, request.kind)
	case !request.weft:
		err = h.takeForeign(request)
	default:
		err = cmp.Or(sameProtocol(request.protocol, protocol), h.identify())
	}
	// A dialler takes a rejection as final, so a failure that may pass gets none.
	if errors.Is(err, fault.Auth) || errors.Is(err, fault.Protocol) || errors.Is(err, fault.Refused) {
		Reject(h.Conn, err)
	}
	if err != nil || h.Foreign != nil {
		return err
	}

	ours := h.offer()
	if ours.flags&direct != 0 {
		ours.route = h.route()
	}
	answer := control{kind: typeAccept, protocol: protocol, data: ours.encode()}.encode()
	if err := h.send(answer); err != nil {
		return err
	}
	h.transcript = append(request.raw, answer...)
	body, err := h.receive(kindOffer)
	if err != nil {
		return err
	}
	theirs, err := decodeOffer(body)
	if err == nil {
		h.terms, err = h.agree(theirs.flags, ours.flags)
	}
	return err
}

// Reject tells the dialler on c why it is turned away, in place of Accept.
func Reject(c net.Conn, why error) {
	_, _ = c.Write(control{kind: typeReject, protocol: protocol, data: encodeRefusal(why, maxControlData)}.encode())
}

func sameProtocol(ofDialler, ofAcceptor uint8) error {
	if ofDialler != ofAcceptor {
		return fmt.Errorf("%w: the dialler speaks protocol %d of Weft, and the listener protocol %d: run the same release at both", fault.Refused, ofDialler, ofAcceptor)
	}
	return nil
}
