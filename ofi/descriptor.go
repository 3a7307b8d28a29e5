package ofi

import (
	"os"
	"sync"
	"time"
)

// descriptor is a pipe that becomes readable when a bell rings after a TryWait.
// Its lock comes after a bell's.
type descriptor struct {
	sleeper sleeper
	arming  sync.Mutex // keeps TryWaits apart
	bells   []*bell    // those listened to

	mu       sync.Mutex
	r, w     *os.File
	readable bool   // the pipe holds its one byte
	relieve  func() // ends the polling on its behalf
	closed   bool
}

// descriptor returns the bell's descriptor, which is made on first use.
func (b *bell) descriptor(op, kind string) (*descriptor, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed.Load() {
		return nil, closedError(op, kind)
	}
	if b.fd == nil {
		r, w, err := os.Pipe()
		if err != nil {
			return nil, wrapError(op, "", err)
		}
		b.fd = &descriptor{r: r, w: w}
		b.fd.sleeper.rouse = b.fd.raise
	}
	return b.fd, nil
}

func (b *bell) waitFD(kind string) (fd uintptr, err error) {
	d, err := b.descriptor("getwait", kind)
	if err != nil {
		return 0, err
	}
	raw, err := d.r.SyscallConn() // as File.Fd would make it block
	if err == nil {
		err = raw.Control(func(n uintptr) { fd = n })
	}
	if err != nil {
		return 0, wrapError("getwait", "", err)
	}
	return fd, nil
}

// tryWait arms b's descriptor to follow bells, or returns EAGAIN if ready holds.
func (b *bell) tryWait(kind string, bells []*bell, ready func() bool) error {
	d, err := b.descriptor("trywait", kind)
	if err != nil {
		return err
	}
	d.arming.Lock()
	defer d.arming.Unlock()
	d.disarm()
	for _, other := range bells {
		other.progress()
	}
	d.bells = bells
	for _, other := range bells {
		other.listen(&d.sleeper)
	}
	if ready() {
		d.disarm()
		return EAGAIN
	}
	relieve := entrust(bells)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.relieve = relieve; d.readable || d.closed {
		d.stopPolling()
	}
	return nil
}

func (d *descriptor) disarm() {
	for _, b := range d.bells {
		b.ignore(&d.sleeper)
	}
	d.bells = nil
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopPolling()
	if d.readable {
		// The deadline is for an application that has taken the byte itself.
		_ = d.r.SetReadDeadline(time.Now().Add(time.Second))
		_, _ = d.r.Read(make([]byte, 1))
		d.readable = false
	}
}

func (d *descriptor) raise() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopPolling()
	if !d.readable {
		_, _ = d.w.Write([]byte{1}) // an empty pipe has room, and a closed one no reader
		d.readable = true
	}
}

func (d *descriptor) stopPolling() {
	if d.relieve != nil {
		d.relieve()
		d.relieve = nil
	}
}

func (d *descriptor) close() {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	d.stopPolling()
	d.w.Close()
	d.r.Close()
}
