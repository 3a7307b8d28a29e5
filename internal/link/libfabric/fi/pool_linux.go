//go:build amd64 || arm64

package fi

import (
	"fmt"
	"math/rand/v2"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/mem"
)

// slabBuffers is how many Buffers are mapped and registered at a time.
const slabBuffers = 16

// Buffer is room for one packet, outside Go's heap.
type Buffer struct {
	Bytes []byte
	// Done, if set, is told how the Buffer's send or read ended.
	Done Sender

	context    *context
	start      uintptr // of the provider's prefix, which Bytes follows
	descriptor uintptr
	state      state
	call       string // that the provider has it from, while it is sending
}

// state is whether the provider has a Buffer.
type state uint8

const (
	held state = iota
	posted
	sending
)

// Sender learns of the end of a send.
type Sender interface{ Sent(error) }

// context lies before each Buffer's prefix.
type context struct {
	_     [8]uintptr // struct fi_context2, which is the provider's
	index int        // in pool.buffers
	_     [7]uintptr
}

type slab struct {
	memory []byte
	region *object // nil if the provider needs none
}

type pool struct {
	slabs   []slab
	buffers []*Buffer
	free    []*Buffer
}

// Take returns a Buffer, for Send or Release.
func (e *Endpoint) Take() (*Buffer, error) {
	if len(e.free) == 0 {
		if err := e.grow(); err != nil {
			return nil, err
		}
	}
	last := len(e.free) - 1
	b := e.free[last]
	e.free = e.free[:last]
	return b, nil
}

// Release takes a Buffer back.
func (e *Endpoint) Release(b *Buffer) {
	b.Done, b.state = nil, held
	e.free = append(e.free, b)
}

func (e *Endpoint) grow() error {
	const head, line = int(unsafe.Sizeof(context{})), 64
	stride := (head + e.prefix + e.PacketSize + line - 1) / line * line
	memory, err := unix.Mmap(-1, 0, slabBuffers*stride, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return os.NewSyscallError("mmap", err)
	}
	_ = unix.Madvise(memory, unix.MADV_DONTFORK) // a fork would part us from the pages that the device has
	var r *object
	if e.needsDescriptors() {
		r, err = e.register(memory, capSend|capRecv|e.Offer.info.caps&capRead)
	}
	if err != nil {
		_ = unix.Munmap(memory)
		return fmt.Errorf("registering %d bytes (is ulimit -l too low?): %w", len(memory), err)
	}
	e.slabs = append(e.slabs, slab{memory, r})
	for at := 0; at < len(memory); at += stride {
		b := &Buffer{
			Bytes:   memory[at+head+e.prefix:][:e.PacketSize:e.PacketSize],
			context: (*context)(unsafe.Pointer(&memory[at])),
			start:   mem.Address(memory[at+head:]),
		}
		if r != nil {
			b.descriptor = (*region)(unsafe.Pointer(r)).descriptor
		}
		b.context.index = len(e.buffers)
		e.buffers, e.free = append(e.buffers, b), append(e.free, b)
	}
	return nil
}

func (e *Endpoint) needsDescriptors() bool {
	i := e.Offer.info
	return i.domain.regModes&regLocal != 0 || i.mode&modeLocalMR != 0
}

func (e *Endpoint) register(memory []byte, access uint64) (*object, error) {
	i := e.Offer.info
	var r *object
	// Where the provider lets us choose the key, one that a peer cannot guess.
	key := uintptr(rand.Uint64() >> (65 - 8*min(max(i.domain.keySize, 2), 8)))
	if err := e.domain.call(fiMRReg, mem.Address(memory), uintptr(len(memory)), uintptr(access), 0, key, 0, uintptr(unsafe.Pointer(&r)), 0); err != nil {
		return nil, err
	}
	if i.domain.regModes&regEndpoint == 0 {
		return r, nil
	}
	err := r.call(fiBind, e.ep.address(), 0)
	if err == nil {
		err = r.call(fiControl, commandEnable, 0)
	}
	if err != nil {
		_ = r.call(fiClose) // the first error is the cause
		return nil, err
	}
	return r, nil
}

func (p *pool) unmap() {
	for _, s := range p.slabs {
		_ = unix.Munmap(s.memory)
	}
}
