package engine

import (
	"bytes"
	"sync"

	"github.com/weft/weft/internal/atomics"
)

// The CPU has no atomic instruction for a device's memory. So the values are copied to the host,
// changed there and copied back, under one lock for the process. That is atomic against other
// peers' atomics, and not against a kernel.
var deviceAtomics sync.Mutex

// applyOnDevice carries out a peer's atomic on a region that has Region.Atomics.
func (op *Op) applyOnDevice(operand, compare, result []byte) error {
	room := (op.Len + 15) &^ 15 // so that the allocation is aligned for every type
	both := make([]byte, 2*room)
	old, values := both[:op.Len], both[room:][:op.Len]
	deviceAtomics.Lock()
	defer deviceAtomics.Unlock()
	if err := op.Buffer.Load(old, op.off); err != nil {
		return err
	}
	copy(values, old)
	atomics.Apply(op.Operation, op.Type, values, operand, compare, result)
	if bytes.Equal(values, old) { // a read, or a failed swap, must not undo a kernel's store
		return nil
	}
	return op.Buffer.Store(values, op.off)
}
