// Package mem describes the memory that operations read and write.
package mem

// Buffer is an operation's memory: Bytes if the CPU reaches it in one run,
// otherwise Indirect.
type Buffer struct {
	Bytes    []byte
	Indirect Memory
}

// Memory is memory of another kind, such as a vector or a device's, seen through
// windows of host memory. One value serves one operation, so it may keep
// staging buffers and a position. A window is valid until the next call.
type Memory interface {
	Len() int64
	// Source returns the bytes at off: at least one and at most n, for n > 0.
	Source(off, n int64) ([]byte, error)
	// Sink returns room for the bytes at off: at least one and at most n.
	Sink(off, n int64) ([]byte, error)
	// Filled reports that the first n bytes of the last Sink were written.
	Filled(n int)
	// Settle ends a run of calls. When it returns, all that was filled is in
	// place and nothing touches the memory. The Memory can be used again.
	Settle() error
}

// Len returns the length in bytes.
func (b *Buffer) Len() int64 {
	if b.Indirect != nil {
		return b.Indirect.Len()
	}
	return int64(len(b.Bytes))
}

// Source is Memory.Source for either kind.
func (b *Buffer) Source(off, n int64) ([]byte, error) {
	if b.Indirect != nil {
		return b.Indirect.Source(off, n)
	}
	return b.Bytes[off : off+n], nil
}

// Sink is Memory.Sink for either kind.
func (b *Buffer) Sink(off, n int64) ([]byte, error) {
	if b.Indirect != nil {
		return b.Indirect.Sink(off, n)
	}
	return b.Bytes[off : off+n], nil
}

// Filled is Memory.Filled for either kind.
func (b *Buffer) Filled(n int) {
	if b.Indirect != nil {
		b.Indirect.Filled(n)
	}
}

// Settle is Memory.Settle for either kind.
func (b *Buffer) Settle() error {
	if b.Indirect != nil {
		return b.Indirect.Settle()
	}
	return nil
}

// Load fills dst with the bytes at off, and settles.
func (b *Buffer) Load(dst []byte, off int64) error {
	for len(dst) > 0 {
		window, err := b.Source(off, int64(len(dst)))
		if err != nil {
			_ = b.Settle() // the first error is the cause
			return err
		}
		n := copy(dst, window)
		dst, off = dst[n:], off+int64(n)
	}
	return b.Settle()
}

// Store writes src at off, and settles.
func (b *Buffer) Store(src []byte, off int64) error {
	for len(src) > 0 {
		window, err := b.Sink(off, int64(len(src)))
		if err != nil {
			_ = b.Settle() // the first error is the cause
			return err
		}
		n := copy(window, src)
		b.Filled(n)
		src, off = src[n:], off+int64(n)
	}
	return b.Settle()
}

// Ordered is Memory that earlier work of the program's, such as a kernel, may still be using.
// Its other methods wait for that work, which a caller that holds a lock should avoid.
type Ordered interface {
	// Busy reports whether that work may not have ended. Once false, it stays so.
	Busy() bool
	// WhenFree calls f once it has, on any goroutine and perhaps at once. f must not wait.
	WhenFree(f func())
}

// Busy is Ordered.Busy for any kind.
func (b *Buffer) Busy() bool { return b.Indirect != nil && busy(b.Indirect) }

func busy(m Memory) bool {
	o, ok := m.(Ordered)
	return ok && o.Busy()
}

// WhenFree is Ordered.WhenFree for a Buffer that was Busy.
func (b *Buffer) WhenFree(f func()) { b.Indirect.(Ordered).WhenFree(f) }

// AwaitFree returns once b is not Busy.
func (b *Buffer) AwaitFree() {
	if b.Busy() {
		free := make(chan struct{})
		b.WhenFree(func() { close(free) })
		<-free
	}
}
