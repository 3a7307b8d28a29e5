package hmem

import (
	"cmp"
	"fmt"

	"github.com/weft/weft/internal/fault"
)

// WorkspaceSize is the device memory in which a reduction gathers the other ranks' inputs.
const WorkspaceSize = 32 << 20

// Workspace lends WorkspaceSize bytes on the device of s, until the function that it returns.
// They are kept for the next caller, since freeing them would wait for the device.
func (s Span) Workspace() (Span, func(), error) {
	d := s.in.device
	d.mu.Lock()
	w := pop(&d.workspaces)
	d.mu.Unlock()
	if w.size == 0 {
		var err error
		w, err = d.alloc(WorkspaceSize)
		if err != nil {
			return Span{}, nil, err
		}
	}
	return w.On(Ready), func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.workspaces = append(d.workspaces, w)
	}, nil
}

// Reduce fills s with the combination of some inputs, and waits for that. They lie in
// others, stride bytes apart, apart from own, which has the given place among them.
func (s Span) Reduce(kind Float, op Combiner, others Span, stride int64, inputs, place int, own Span) error {
	if err := s.Prepare().Reduce; err != nil {
		return fmt.Errorf("the kernel that reduces cannot be used: %w", err)
	}
	if s.size > 0 && (s.in.foreign || own.in.foreign) {
		return fmt.Errorf("%w: a device reduces only memory of its primary context", fault.Invalid)
	}
	r := Reduction{s.address, others.address, uintptr(stride), own.address, s.size / kind.Size(), uint32(inputs), uint32(place), kind, op}
	return s.run(own, func(q *queue) error { return q.Reduce(r) })
}

// Fill copies from a Span of the same length, and waits for that.
func (s Span) Fill(from Span) error {
	if s.address == from.address {
		return nil
	}
	return s.run(from, func(q *queue) error { return q.Copy(s.address, from.address, s.size) })
}

func (s Span) run(input Span, start func(*queue) error) error {
	if s.size == 0 {
		return nil
	}
	d := s.in.device
	if input.in.device != d {
		return fmt.Errorf("%w: the input and the output are on different devices", fault.Invalid)
	}
	if err := cmp.Or(s.check(), input.check()); err != nil {
		return d.blame(err)
	}
	q, err := d.takeQueue()
	if err == nil {
		err = cmp.Or(start(q), d.finish(q))
	}
	return d.blame(err)
}
