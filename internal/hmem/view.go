package hmem

import (
	"cmp"
	"context"

	"github.com/weft/weft/internal/mem"
)

// view is a Span as one operation's mem.Memory. The link works on the front staging buffer
// while the device copies the back one. Between two Settles a view is only a
// source or only a sink.
type view struct {
	Span
	ranges      mem.Ranges // the parts of the Span that it is, or nil for all
	after       *mark      // nothing touches the memory until it is reached
	front, back staging
	filling     bool  // front holds bytes that the device lacks
	err         error // the first failure since the last Settle
}

// Len implements mem.Memory.
func (v *view) Len() int64 {
	if v.ranges != nil {
		return v.ranges.Len()
	}
	return v.size
}

// Part implements mem.Divisible.
func (v *view) Part(off, n int64) mem.Memory {
	switch {
	case v.ranges == nil:
		return &view{Span: v.Cut(off, n), after: v.after}
	case n == v.Len():
		return &view{Span: v.Span, ranges: v.ranges, after: v.after}
	}
	return v.Select(mem.Ranges{{Off: off, Len: n}})
}

// Busy implements mem.Ordered.
func (v *view) Busy() bool { return v.after.Busy() }

// WhenFree implements mem.Ordered.
func (v *view) WhenFree(f func()) { v.after.WhenFree(f) }

// reachable reports whether an adapter or a peer may touch the memory now. If not, staging
// waits for it, or says what is wrong.
func (v *view) reachable() bool {
	return v.Len() > 0 && !v.Busy() && (v.after == nil || v.after.err == nil) && v.check() == nil
}

// Source implements mem.Memory. It reads ahead, within the n bytes.
func (v *view) Source(off, n int64) ([]byte, error) {
	if !v.front.holds(off) {
		v.front, v.back = v.back, v.front
		if !v.front.holds(off) {
			v.fetch(&v.front, off, n)
		}
		if next := v.front.off + int64(v.front.n); next < off+n && len(v.front.room) == stagingSize {
			v.fetch(&v.back, next, off+n-next)
		}
		v.note(v.in.device.await(&v.front))
	}
	if v.err != nil {
		return nil, v.err
	}
	window := v.front.room[off-v.front.off : v.front.n]
	return window[:min(n, int64(len(window)))], nil
}

func (v *view) fetch(l *staging, off, n int64) {
	if v.prepare(l, off) {
		l.n = int(min(n, int64(len(l.room))))
		v.note(v.in.device.start(l, v, Down))
	}
}

// prepare makes l an empty staging buffer at off, and reports whether all is well.
func (v *view) prepare(l *staging, off int64) bool {
	if v.front.room == nil {
		v.note(v.after.wait(context.Background()))
		v.note(v.check())
	}
	v.note(v.in.device.await(l))
	if l.room == nil {
		l.room = v.in.device.takeRoom()
	}
	l.off, l.n = off, 0
	return v.err == nil
}

// Sink implements mem.Memory. Adjoining pieces gather in a staging buffer until it is full.
func (v *view) Sink(off, n int64) ([]byte, error) {
	if l := &v.front; !v.filling || l.n == len(l.room) || off != l.off+int64(l.n) {
		v.flush()
		if l.queue != nil {
			v.front, v.back = v.back, v.front
		}
		v.filling = v.prepare(l, off)
	}
	if v.err != nil {
		return nil, v.err
	}
	window := v.front.room[v.front.n:]
	return window[:min(n, int64(len(window)))], nil
}

// Filled implements mem.Memory.
func (v *view) Filled(n int) { v.front.n += n }

func (v *view) flush() {
	if v.filling && v.front.n > 0 {
		v.note(v.in.device.start(&v.front, v, Up))
	}
	v.filling = false
}

// Settle implements mem.Memory.
func (v *view) Settle() error {
	v.flush()
	for _, l := range [...]*staging{&v.back, &v.front} {
		if l.room != nil {
			v.note(v.in.device.await(l))
			v.in.device.giveRoom(l.room)
			*l = staging{}
		}
	}
	err := v.err
	v.err = nil
	return err
}

func (v *view) note(err error) {
	v.err = cmp.Or(v.err, v.in.device.blame(err))
}
