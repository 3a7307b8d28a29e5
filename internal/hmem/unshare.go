package hmem

import (
	"encoding/binary"
	"io"
	"os"
	"sync"
	"time"
)

// CUDA leaves undefined the freeing of an allocation that another process has mapped, so its owner
// must be able to end those mappings, and to know that they have ended. The link's frames cannot
// serve, since they need both programs to poll and stop with the link. So before a link carries its
// first handle, the exporter passes a socket, the tether, which a goroutine serves at each end.
//
// A request is an allocation's address and a number, in 8 bytes each. The importer sends it back
// once it has unmapped that allocation. It maps nothing without a tether, and closes that only when
// it has unmapped all, as does its exit. Chunks need none of this: a mapping has its own reference.
const requestSize = 16

// tetherName is what a tether is passed as.
var tetherName = func() (h Handle) {
	copy(h[:], "weft's own name for a tether")
	return h
}()

// unshareTimeout bounds the waits that a program has not asked for, since a peer may be stopped.
// It counts from when the peer began to owe an answer, so that closing many regions waits only once.
const unshareTimeout = time.Second

// exportTether is the exporter's end. Its fields are under the lock of tethers.
type exportTether struct {
	file *os.File
	// offered has the allocations that the peer may have mapped, with the number of the request that
	// will end that, or 0.
	offered  map[uintptr]uint64
	requests uint64
	awaited  map[uint64]chan struct{}
	// owingSince is the time of the last answer, or of the first request after none was awaited.
	owingSince time.Time
}

// answer is a peer's word that it has unmapped an allocation.
type answer struct {
	came chan struct{}
	due  time.Time
}

var tethers struct {
	sync.Mutex
	open map[*exportTether]struct{}
}

// tie notes that the peer is about to get the handle of the allocation at base, and reports whether it may.
//
// Another buffer of that allocation may be unshared before the peer has used the handle, so release
// notes it again once the peer no longer can.
func (c *Courier) tie(base uintptr) (release func(), ok bool) {
	if c.Tether == nil {
		return nil, true
	}
	tethers.Lock()
	defer tethers.Unlock()
	if _, open := tethers.open[c.exporting]; !open {
		file := c.Tether(tetherName)
		if file == nil {
			return nil, false
		}
		if tethers.open == nil {
			tethers.open = make(map[*exportTether]struct{})
		}
		c.exporting = &exportTether{file: file, offered: make(map[uintptr]uint64), awaited: make(map[uint64]chan struct{})}
		tethers.open[c.exporting] = struct{}{}
		go c.exporting.listen()
	}
	t := c.exporting
	t.offered[base] = 0
	return func() {
		tethers.Lock()
		defer tethers.Unlock()
		t.offered[base] = 0
	}, true
}

func (t *exportTether) listen() {
	for request := make([]byte, requestSize); ; {
		if _, err := io.ReadFull(t.file, request); err != nil {
			break
		}
		base, number := uintptr(binary.LittleEndian.Uint64(request)), binary.LittleEndian.Uint64(request[8:])
		tethers.Lock()
		if done := t.awaited[number]; done != nil {
			close(done)
			delete(t.awaited, number)
			t.owingSince = time.Now()
			if t.offered[base] == number {
				delete(t.offered, base)
			}
		}
		tethers.Unlock()
	}
	t.file.Close()
	tethers.Lock()
	defer tethers.Unlock()
	delete(tethers.open, t)
	for _, done := range t.awaited {
		close(done)
	}
}

// askToUnmap asks each peer that may have mapped the allocation of s.
func (s Span) askToUnmap() (answers []answer) {
	if s.in == nil || s.in.Virtual {
		return nil
	}
	base := s.in.Base
	tethers.Lock()
	defer tethers.Unlock()
	for t := range tethers.open {
		number, offered := t.offered[base]
		if offered && number == 0 {
			if len(t.awaited) == 0 {
				t.owingSince = time.Now()
			}
			t.requests++
			number = t.requests
			t.offered[base], t.awaited[number] = number, make(chan struct{})
			request := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, uint64(base)), number)
			go func() { _, _ = t.file.Write(request) }() // it may block, and listen learns of a failure
		}
		if offered {
			answers = append(answers, answer{t.awaited[number], t.owingSince.Add(unshareTimeout)})
		}
	}
	return answers
}

// Unshare returns once no other process has the allocation of s mapped. Its operations have ended.
func (s Span) Unshare() { s.UnshareUntil(nil) }

// UnshareUntil is Unshare until stop is closed, and reports whether that was enough.
func (s Span) UnshareUntil(stop <-chan struct{}) bool {
	for _, a := range s.askToUnmap() {
		select {
		case <-a.came:
		case <-stop:
			return false
		}
	}
	return true
}

// TryUnshare is Unshare for at most a second, and reports whether that was enough.
func (s Span) TryUnshare() bool {
	all := true
	for _, a := range s.askToUnmap() { // a peer that is late must not cut short the wait for another
		select {
		case <-a.came:
		case <-time.After(time.Until(a.due)):
			all = false
		}
	}
	return all
}

// importTether is the importer's end.
type importTether struct {
	file  *os.File
	ended chan struct{} // nothing more may be mapped by it
}

func (t *importTether) usable() bool {
	if t == nil {
		return false
	}
	select {
	case <-t.ended:
		return false
	default:
		return true
	}
}

// takeTether takes over what the peer has passed as its tether.
func (c *Courier) takeTether(files []File) {
	if len(vendors) == 0 || len(files) != 1 || c.importing.usable() {
		CloseFiles(files)
		return
	}
	c.importing = &importTether{os.NewFile(uintptr(files[0].Fd), "tether"), make(chan struct{})}
	go c.importing.serve()
}

func (t *importTether) serve() {
	for request := make([]byte, requestSize); ; {
		if _, err := io.ReadFull(t.file, request); err != nil {
			break
		}
		base := uintptr(binary.LittleEndian.Uint64(request))
		unmapAll(func(m *mapping) bool { return m.tether == t && m.base == base })
		if _, err := t.file.Write(request); err != nil {
			break
		}
	}
	close(t.ended)
	unmapAll(func(m *mapping) bool { return m.tether == t })
	t.file.Close()
}

// Close ends the mappings that came by the link, in the background.
func (c *Courier) Close() {
	if c.importing != nil {
		_ = c.importing.file.SetDeadline(time.Unix(1, 0)) // it fails if serve has ended already
	}
}

// unmapAll ends the chosen mappings on every device. It waits for the pieces that are being copied,
// and for streams that are held.
func unmapAll(chosen func(*mapping) bool) {
	for _, d := range openDevices() {
		for pause := 50 * time.Microsecond; d.recall(chosen); pause = min(2*pause, 10*time.Millisecond) {
			time.Sleep(pause)
		}
	}
}

// recall keeps the chosen mappings from further use, ends those that it can, and reports whether any is left.
func (d *device) recall(chosen func(*mapping) bool) (left bool) {
	d.imports.Lock()
	defer d.imports.Unlock()
	d.evict(chosen)
	for _, m := range d.imports.byHandle {
		if chosen(m) {
			m.recalled, left = true, true
		}
	}
	return left
}
