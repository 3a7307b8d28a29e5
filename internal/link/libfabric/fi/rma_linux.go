//go:build amd64 || arm64

package fi

import (
	"slices"
	"strings"
	"unsafe"

	"github.com/weft/weft/internal/mem"
)

// Reads says who carries out a provider's reads.
type Reads uint8

// The ways to read.
const (
	NoReads Reads = iota
	// ByKernel is process_vm_readv, where that is allowed. A read then ends within the
	// call, and its target can do nothing to stop it.
	ByKernel
	// BySoftware is the library in both processes, while they poll. It checks a key only as
	// a read begins, and does not survive memory that faults.
	BySoftware
	// ByAdapter needs nothing of the target's process, and pins the memory at both ends.
	ByAdapter
)

// readsOf returns how a provider reads, if the link may have it do so.
//
// Except on shm, that needs the closing of an endpoint to end its reads. It also needs a provider
// that keeps no cache of registrations, since Go's runtime replaces pages by system calls that no
// library sees. Only libfabric's own cache can be turned off from here, and ucx, the psm family
// and opx bring a transport library or caches of their own. sockets stalls on a long transfer.
// Before 1.18, tcp and net free a read twice if their endpoint closes while its bytes are arriving.
func readsOf(core string) Reads {
	switch {
	case core == "shm":
		return ByKernel
	case library.uncached && library.version >= firstToEndReads && slices.Contains([]string{"tcp", "net"}, core):
		return BySoftware
	case library.uncached && slices.Contains([]string{"verbs", "cxi", "efa", "gni"}, core):
		return ByAdapter
	}
	return NoReads
}

func (o *Offer) usableReads() Reads {
	reads, modes := readsOf(o.Core()), o.info.domain.regModes
	// Anyone can connect to a software provider, so only a key that we chose at random will do.
	if o.asked&capRMA == 0 || modes&regRaw != 0 || strings.Contains(o.Provider, "rxd") || reads == BySoftware && modes&regProvKey != 0 {
		return NoReads
	}
	return reads
}

// regions are the registrations of memory that is not the Endpoint's own.
type regions struct{ open map[*Region]struct{} }

// Region is registered memory.
type Region struct {
	Remote
	bytes      []byte  // so that they are not collected
	object     *object // nil if the provider needs none
	descriptor uintptr
}

// Remote is what a peer needs in order to read the start of a Region.
type Remote struct{ Address, Key uint64 }

// Register makes b, which is not empty, a Region to be read by peers, or else to be read into.
func (e *Endpoint) Register(b []byte, forPeers bool) (*Region, error) {
	r, access := &Region{bytes: b}, uint64(capRemoteRead)
	if !forPeers {
		access = capRead
	}
	if !forPeers && !e.needsDescriptors() {
		return r, nil
	}
	var err error
	r.object, err = e.register(b, access)
	if err != nil {
		return nil, err
	}
	made := (*region)(unsafe.Pointer(r.object))
	r.descriptor, r.Key = made.descriptor, made.key
	if e.Offer.info.domain.regModes&regVirtAddr != 0 {
		r.Address = uint64(mem.Address(b))
	}
	if e.regions.open == nil {
		e.regions.open = make(map[*Region]struct{})
	}
	e.regions.open[r] = struct{}{}
	return r, nil
}

// Deregister ends a Region, unless Halt has.
func (e *Endpoint) Deregister(r *Region) {
	if _, open := e.regions.open[r]; open {
		delete(e.regions.open, r)
		_ = r.object.call(fiClose) // then it stays, and no later window has its key
	}
}

// emulatesReads reports whether the peer's process would have to answer a read, as on efa
// with older instances. Other providers do not know the option, and nor does an old efa.
func (e *Endpoint) emulatesReads() bool {
	const ofEndpoint = 0
	option := -(0xefa << 16) + 1 // FI_OPT_EFA_EMULATED_READ
	emulated, size := false, uintptr(1)
	if e.ep.call(fiGetOpt, ofEndpoint, uintptr(option), uintptr(unsafe.Pointer(&emulated)), uintptr(unsafe.Pointer(&size))) != nil {
		return e.Offer.Core() == "efa"
	}
	return emulated
}

// KeysAreUnique reports whether the key of a Region that has ended is sure to open no later one.
func (e *Endpoint) KeysAreUnique() bool {
	d := e.Offer.info.domain
	return e.Reads == BySoftware && d.regModes&regProvKey == 0 && d.keySize >= 8
}

// MaxRead returns the most that one Read moves.
func (e *Endpoint) MaxRead() int64 { return int64(min(e.Offer.info.ep.maxMsgSize, 1<<30)) }

// Read reads n bytes at off of a peer's Region into the same place of one of ours, or with
// none into the start of b. As with Send, it takes b back and a later Poll tells b.Done.
func (e *Endpoint) Read(b *Buffer, into *Region, off, n int64, from Address, remote Remote) error {
	to, descriptor := mem.Address(b.Bytes), b.descriptor
	if into != nil {
		to, descriptor = mem.Address(into.bytes[off:off+n]), into.descriptor
	}
	if err := e.beginRead(n); err != nil {
		e.Release(b)
		return err
	}
	context := uintptr(unsafe.Pointer(b.context))
	result := e.invoke(e.ep, fiRead, to, uintptr(n), descriptor, uintptr(from), uintptr(remote.Address+uint64(off)), uintptr(remote.Key), context)
	e.endRead(b, result >= 0)
	if result < 0 {
		e.Release(b)
		return failure(fiRead, result)
	}
	b.state, b.call = sending, fiRead.name
	return nil
}
