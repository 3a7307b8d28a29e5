//go:build amd64 || arm64

package verbs

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/weft/weft/internal/connect/control"
	"github.com/weft/weft/internal/fault"
)

var le = binary.LittleEndian

// The messages of the control channel. Each body is a 64-bit number, and for two kinds more.
const (
	kindInvite      control.Kind = 1 + iota // connect to me: for frames if the number is 0, else for RMA
	kindRefuse                              // I cannot go on, for this reason
	kindReady                               // my part of the set-up is over
	kindTargetEnded                         // that RMA queue pair to my memory has ended
	kindOriginEnded                         // that RMA queue pair to your memory has ended
	kindGoodbye                             // after that many packets

	numberSize = 8
	maxReason  = 255
)

// channel is the control channel, with the messages of this link.
type channel struct{ *control.Channel }

func (c channel) send(kind control.Kind, number uint64, rest []byte) {
	var body [numberSize]byte
	le.PutUint64(body[:], number)
	c.Send(kind, append(body[:], rest...))
}

// errNoPath says that the peer is there, but RDMA does not reach it.
var errNoPath = errors.New("no RDMA path")

// expect returns what follows the number of the next message in a set-up, which must be of
// that kind.
func (c channel) expect(ctx context.Context, want control.Kind) ([]byte, error) {
	kind, body, err := c.Receive(ctx)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the peer left during the set-up: %w", err)
	case len(body) < numberSize || kind != want && kind != kindRefuse:
		return nil, control.Unexpected(kind, body)
	case kind == kindRefuse:
		return nil, fmt.Errorf("%w: the peer says %.*q", errNoPath, maxReason, body[numberSize:])
	}
	return body[numberSize:], nil
}

// agree runs this end's step of a set-up. It returns once both ends' steps have
// succeeded, or either has failed.
func (c channel) agree(ctx context.Context, step func(context.Context) error) error {
	stepCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	theirs := make(chan error, 1)
	go func() {
		_, err := c.expect(ctx, kindReady)
		theirs <- err
		if err != nil {
			cancel(err)
		}
	}()
	err := step(stepCtx)
	if err == nil {
		c.send(kindReady, 0, nil)
		return <-theirs
	}
	if errors.Is(context.Cause(stepCtx), context.Canceled) { // hanging up says that nothing is wrong
		return err
	}
	select { // the step may have failed because the peer has given up
	case theirErr := <-theirs:
		switch {
		case errors.Is(theirErr, errNoPath) && !errors.Is(err, theirErr): // either may be the cause
			return fmt.Errorf("%w; here, %w", theirErr, err)
		case theirErr != nil:
			return theirErr
		}
	case <-time.After(100 * time.Millisecond):
	}
	return c.refuse(err)
}

func (c channel) refuse(err error) error {
	if fault.OutOfFiles(err) { // which may pass, and a dialler takes a refusal as final
		return err
	}
	reason := []byte(err.Error())
	c.send(kindRefuse, 0, reason[:min(len(reason), maxReason)])
	return fmt.Errorf("%w: %w", errNoPath, err)
}

// invitation tells the peer where to connect. The two passwords made from its nonce
// tie that connection to the admitted one.
type invitation struct {
	nonce [16]byte
	to    []listener // the best first
}

// listener is an address in an invitation, and the topology.Port.Cost of its port.
type listener struct {
	netip.AddrPort
	cost uint8
}

const (
	maxAddresses = 16
	addressSize  = 16 + 2 + 1
	passwordSize = 16
)

func newInvitation() (v invitation) {
	rand.Read(v.nonce[:])
	return v
}

func (v *invitation) marshal() []byte {
	b := v.nonce[:]
	for _, a := range v.to {
		ip := a.Addr().As16()
		b = append(le.AppendUint16(append(b, ip[:]...), a.Port()), a.cost)
	}
	return b
}

func parseInvitation(b []byte) (v invitation, err error) {
	n := len(b) - len(v.nonce)
	if n <= 0 || n%addressSize != 0 || n/addressSize > maxAddresses {
		return v, fmt.Errorf("%w: an invitation of %d bytes", fault.Protocol, len(b))
	}
	for b = b[copy(v.nonce[:], b):]; len(b) > 0; b = b[addressSize:] {
		v.to = append(v.to, listener{netip.AddrPortFrom(netip.AddrFrom16([16]byte(b)).Unmap(), le.Uint16(b[16:])), b[18]})
	}
	return v, nil
}

// The roles in an invitation: the active end connects, and the passive one listens.
const (
	roleActive  = "weft verbs active"
	rolePassive = "weft verbs passive"
)

func (c channel) password(v *invitation, role string) []byte {
	mac := hmac.New(sha256.New, c.Key)
	mac.Write(append([]byte(role), v.nonce[:]...))
	return mac.Sum(nil)[:passwordSize]
}

// proves reports whether data, which the transport may have padded, starts with the password.
func (c channel) proves(data []byte, v *invitation, role string) bool {
	return len(data) >= passwordSize && hmac.Equal(data[:passwordSize], c.password(v, role))
}
