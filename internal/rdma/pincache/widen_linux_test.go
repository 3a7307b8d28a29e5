package pincache

import (
	"testing"

	"golang.org/x/sys/unix"
)

// Shared memory is registered anew for each transfer, so a wider registration is all cost.
func TestMemoryThatIsNotKeptIsNotWidened(t *testing.T) {
	needMonitor(t)
	for flags, want := range map[int]bool{unix.MAP_PRIVATE: true, unix.MAP_SHARED: false} {
		b, err := unix.Mmap(-1, 0, 4*size, unix.PROT_READ|unix.PROT_WRITE, flags|unix.MAP_ANONYMOUS)
		if err != nil {
			t.Fatal(err)
		}
		// A cached neighbour on each side, since a block may end at either.
		c, slice := newCache(t, roomy), b[size:][:pageSize]
		use(t, c, mapAt(b, 1))
		use(t, c, mapAt(b[3*size:], 1))
		slice[0] = 1
		if _, wider := c.Widen(Range{Bytes: slice}, 0, 0); wider != want {
			t.Errorf("with the flags %#x, it is widened: %v", flags, wider)
		}
		_ = unix.Munmap(b)
	}
}
