package engine

import (
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/wire"
)

// A long copy under the lock would hold up every other caller, and keep an endpoint to one
// core. So a caller pins the mapping, releases the lock, copies, and takes the lock again. A
// mapping that is given up meanwhile stays in place until its last pin has gone.

// MaxLockedCopy is the longest copy that a caller makes under the lock. Releasing the lock and
// taking it again costs about as much as copying a kilobyte.
const MaxLockedCopy = 8 << 10

// Pin is a peer's region that stays mapped until Release. Only Bytes and Revoked work without the lock.
type Pin mapping

// pinnable returns the mapping of a region if it serves such an access to the n bytes at address now.
func (p *Peer) pinnable(kind Kind, key, address uint64, n int64) *mapping {
	s := p.session
	if s == nil || s.mapped == nil || p.hooked || n < 0 { // the span of a list's ranges can overflow
		return nil
	}
	need := RightWrite
	if kind == Read {
		need = RightRead
	}
	if _, segment := s.mappedBytes(0, need, key, address, n); segment == nil {
		return nil
	}
	return s.recent.original
}

// CanPin reports whether Pin would succeed.
func (p *Peer) CanPin(kind Kind, key, address uint64, n int64) bool {
	return p.pinnable(kind, key, address, n) != nil
}

// Pin pins a region for a read or a write of the n bytes at address, which need follow no other
// operation. If it returns nil, the caller posts an Op.
func (p *Peer) Pin(kind Kind, key, address uint64, n int64) *Pin {
	m := p.pinnable(kind, key, address, n)
	if m != nil {
		m.pins++
	}
	return (*Pin)(m)
}

// MayPin reports whether an access with those flags need follow no other operation.
func (p *Peer) MayPin(flags Flags) bool {
	s := p.idle(flags)
	return s != nil && !s.needsFrames(flags)
}

// Bytes returns the n bytes at address, which lie within those that were pinned.
func (m *Pin) Bytes(address uint64, n int64) []byte { return m.segment.Bytes[address-m.base:][:n] }

// Revoked reports whether the owner has closed the region. A long copy looks after each Quantum.
func (m *Pin) Revoked() bool { return m.segment.Revoked() }

// Quantum is how much is copied between two looks at whether a region is still open.
const Quantum = quantum

// Release ends a pin, and reports whether the region was open throughout.
func (m *Pin) Release() (valid bool) {
	mem.Fence()
	valid = !m.retired && !m.segment.Revoked()
	(*mapping)(m).unpin()
	return valid
}

func (m *mapping) unpin() {
	m.pins--
	if m.retired && m.pins == 0 {
		m.segment.Close()
	}
}

// retire unmaps m, as soon as nothing has it pinned.
func (m *mapping) retire() {
	m.retired = true
	m.pins++
	m.unpin()
}

// Copied counts accesses of n bytes in all, which were made through a Pin.
func (p *Peer) Copied(kind Kind, accesses int, n int64) {
	p.count(kind, n)
	p.CountExtents(kind, accesses-1)
}

// PinLost returns the error of an access whose Pin was not valid at its end.
func (p *Peer) PinLost(key, address uint64, n int64) error {
	if err := p.Err(); err != nil {
		return err
	}
	return refusal(wire.NoRegion, key, address, n)
}
