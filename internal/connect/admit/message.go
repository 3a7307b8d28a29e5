package admit

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// After the opening, a message is its kind, a 16-bit length and a body.
const (
	kindOffer     = 1
	kindProof     = 2
	kindHello     = 3
	kindSignature = 4
	kindRefusal   = 5

	messageHeader = 3
	maxBody       = 4 << 10
)

// message appends a message to flight and to the transcript.
func (h *handshake) message(flight []byte, kind byte, body []byte) []byte {
	m := binary.LittleEndian.AppendUint16([]byte{kind}, uint16(len(body)))
	m = append(m, body...)
	h.transcript = append(h.transcript, m...)
	return append(flight, m...)
}

func (h *handshake) send(flight []byte) error {
	_, err := h.wire.Write(flight)
	if err == nil {
		return nil
	}
	// The peer may have closed after saying why, as TLS does for a bad certificate.
	if _, why := h.receive(kindRefusal); !broke(why) {
		return why
	}
	return h.explain(err)
}

// refuse tells the peer why the handshake ends, and returns that reason.
func (h *handshake) refuse(why error) error {
	if _, theirs := errors.AsType[*refusal](why); !theirs && !broke(why) {
		_, _ = h.wire.Write(h.message(nil, kindRefusal, encodeRefusal(why, maxReason)))
	}
	return why
}

// receive reads exactly one message, of the kind given, into the transcript.
func (h *handshake) receive(kind byte) ([]byte, error) {
	var header [messageHeader]byte
	if _, err := io.ReadFull(h.wire, header[:]); err != nil {
		return nil, h.explain(err)
	}
	size := int(binary.LittleEndian.Uint16(header[1:]))
	if header[0] != kind && header[0] != kindRefusal || size > maxBody {
		return nil, fmt.Errorf("%w: a handshake message of kind %d and %d bytes, in place of kind %d and at most %d",
			fault.Protocol, header[0], size, kind, maxBody)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(h.wire, body); err != nil {
		return nil, h.explain(err)
	}
	if header[0] == kindRefusal {
		return nil, decodeRefusal(body)
	}
	h.message(nil, kind, body)
	return body, nil
}

// broke reports whether err is the connection's doing, and so no verdict on the
// peer.
func broke(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op != "remote error" && op.Op != "local error" // TLS alerts
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, io.ErrClosedPipe) || errors.Is(err, os.ErrDeadlineExceeded)
}

// explain gives an error of reading or writing its kind.
func (h *handshake) explain(err error) error {
	switch {
	case h.cfg.TLS != nil && h.TLS != nil && !broke(err):
		return fmt.Errorf("%w: %w (in Config.TLS, each side's RootCAs and ClientCAs must vouch for the other's Certificates)", fault.Auth, err)
	case h.TLS != nil && !broke(err):
		return fmt.Errorf("%w: %w", fault.Auth, err)
	case errors.Is(err, io.EOF):
		return fmt.Errorf("the peer hung up during the handshake: %w", io.ErrUnexpectedEOF)
	}
	return err
}

// greeting is the body of a hello message.
type greeting struct {
	link.Hello
	provider string
	extra    []byte
}

const (
	greetingFixed = len(link.ID{}) + 1 + 2 + 2 + 8
	maxProvider   = 64
)

func (g *greeting) check() error {
	switch {
	case g.Name == "" || len(g.Name) > link.MaxName || !printable(g.Name):
		return fmt.Errorf("a name must be 1 to %d bytes of printable ASCII", link.MaxName)
	case len(g.provider) > maxProvider || !printable(g.provider):
		return fmt.Errorf("a provider's name must be at most %d bytes of printable ASCII", maxProvider)
	case len(g.Data) > link.MaxData:
		return fmt.Errorf("%d bytes of connection data, and the limit is %d", len(g.Data), link.MaxData)
	case len(g.extra) > MaxExtra:
		return fmt.Errorf("%d bytes of a provider's data, and the limit is %d", len(g.extra), MaxExtra)
	case int(g.Purpose) >= len(purposes):
		return fmt.Errorf("unknown kind of endpoint %d", g.Purpose)
	}
	return nil
}

func unprintable(r rune) bool { return r < ' ' || r > '~' }
func printable(s string) bool { return !strings.ContainsFunc(s, unprintable) }

func (g *greeting) encode() ([]byte, error) {
	if err := g.check(); err != nil {
		return nil, fmt.Errorf("%w: %w", fault.Invalid, err)
	}
	b := append(g.ID[:], byte(g.Purpose))
	b = binary.LittleEndian.AppendUint16(b, g.From)
	b = binary.LittleEndian.AppendUint16(b, g.To)
	b = binary.LittleEndian.AppendUint64(b, g.Host)
	for _, field := range [][]byte{[]byte(g.Name), g.Data, []byte(g.provider), g.extra} {
		b = binary.LittleEndian.AppendUint16(b, uint16(len(field)))
		b = append(b, field...)
	}
	return b, nil
}

func decodeGreeting(b []byte) (greeting, error) {
	errShort := fmt.Errorf("%w: the peer's hello is cut short", fault.Protocol)
	if len(b) < greetingFixed {
		return greeting{}, errShort
	}
	var g greeting
	b = b[copy(g.ID[:], b):]
	g.Purpose, g.From, g.To = link.Purpose(b[0]), binary.LittleEndian.Uint16(b[1:]), binary.LittleEndian.Uint16(b[3:])
	g.Host, b = binary.LittleEndian.Uint64(b[5:]), b[13:]
	var fields [4][]byte
	for i := range fields {
		if len(b) < 2 || len(b)-2 < int(binary.LittleEndian.Uint16(b)) {
			return greeting{}, errShort
		}
		end := 2 + int(binary.LittleEndian.Uint16(b))
		fields[i], b = append([]byte(nil), b[2:end]...), b[end:]
	}
	g.Name, g.Data, g.provider, g.extra = string(fields[0]), fields[1], string(fields[2]), fields[3]
	if err := g.check(); err != nil {
		return greeting{}, fmt.Errorf("%w: the peer's hello: %w", fault.Protocol, err)
	}
	return g, nil
}

// refusals gives each kind of refusal its code on the wire, which is its index.
var refusals = [...]error{fault.Refused, fault.Auth, fault.Protocol, ErrUnserved}

// maxReason bounds the body of a refusal message.
const maxReason = 1024

func encodeRefusal(why error, limit int) []byte {
	code := 0
	for i, kind := range refusals {
		if errors.Is(why, kind) {
			code = i
		}
	}
	text := strings.TrimPrefix(why.Error(), refusals[code].Error()+": ")
	return append([]byte{byte(code)}, text[:min(len(text), limit-1)]...)
}

func decodeRefusal(b []byte) error {
	if len(b) == 0 {
		return fault.Refused
	}
	kind := fault.Refused
	if int(b[0]) < len(refusals) {
		kind = refusals[b[0]]
	}
	return &refusal{kind, string(b[1:min(len(b), maxReason)])}
}

// refusal is the peer's reason for ending the handshake.
type refusal struct {
	kind error
	text string
}

func (r *refusal) Error() string { return fmt.Sprintf("%v: the peer says %+q", r.kind, r.text) }
func (r *refusal) Unwrap() error { return r.kind }
