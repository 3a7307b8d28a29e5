package hmem

import (
	"encoding/binary"
	"os"
	"sync"
	"time"
)

// Chunks have no handle that fits in a remote key. They are shared by descriptor, so the
// link passes those beside its frames, and the remote key only names them.

// Courier is what one link has passed and been passed. The link's calls never overlap.
type Courier struct {
	// Send passes a copy of the files to the peer's Deliver, ahead of any later frame, and
	// reports whether it could.
	Send func(name Handle, files []File) bool
	// Check has the link take in what has been passed to it.
	Check func()
	// Tether passes one end of a new stream socket as Send does, and returns the other, or nil. It
	// is nil for a link within this process.
	Tether func(name Handle) *os.File

	offered   map[uint64]offer // by the ID of their pages
	exporting *exportTether
	importing *importTether

	mu      sync.Mutex // a timer uses the rest
	arrived map[Handle][]File
	held    int // descriptors
}

type offer struct {
	at      time.Time
	refused bool
}

// MaxChunks bounds the chunks of one transfer, and those that wait on one link to be mapped.
const MaxChunks = 1024

// chunkMagic starts a Handle that names chunks, in place of one that a driver made.
const chunkMagic = "weft's own name for some chunks:"

func (h *Handle) ofChunks() bool { return string(h[:len(chunkMagic)]) == chunkMagic }

// pass returns the name of the chunks under s, which the peer then has, or nil.
func (c *Courier) pass(s Span, id uint64) *Handle {
	var name Handle
	binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(append(name[:0], chunkMagic...), process), id)
	o, known := c.offered[id]
	// The peer keeps a mapping for an idle period at least.
	if !known || time.Since(o.at) > idlePeriod/2 {
		o.refused = !c.export(s, name)
	} else if o.refused {
		return nil
	}
	if c.offered == nil || len(c.offered) >= maxExports {
		c.offered = make(map[uint64]offer)
	}
	o.at = time.Now()
	c.offered[id] = o
	if o.refused {
		return nil
	}
	return &name
}

func (c *Courier) export(s Span, name Handle) bool {
	first, end := s.touched()
	if end-first > MaxChunks || s.check() != nil {
		return false
	}
	var files []File
	defer func() { CloseFiles(files) }()
	for _, each := range s.in.chunks[first:end] {
		fd, err := s.in.device.ExportChunk(each.base)
		if err != nil {
			return false
		}
		files = append(files, File{fd, each.size})
	}
	return c.Send(name, files)
}

// Deliver takes over files that the peer has passed. None says that the peer lacks some
// that it was passed earlier.
func (c *Courier) Deliver(name Handle, files []File) {
	if len(files) == 0 {
		clear(c.offered)
		return
	}
	if name == tetherName {
		c.takeTether(files)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(vendors) == 0 || c.arrived[name] != nil || c.held+len(files) > MaxChunks {
		CloseFiles(files)
		return
	}
	if c.arrived == nil {
		c.arrived = make(map[Handle][]File)
	}
	c.arrived[name], c.held = files, c.held+len(files)
	time.AfterFunc(2*idlePeriod, func() { CloseFiles(c.take(name)) }) // they keep the memory from being freed
}

func (c *Courier) take(name Handle) []File {
	c.mu.Lock()
	defer c.mu.Unlock()
	files := c.arrived[name]
	delete(c.arrived, name)
	c.held -= len(files)
	return files
}

// collect hands over the files of that name, if they make size bytes.
func (c *Courier) collect(name Handle, size int64) []File {
	c.Check()
	files := c.take(name)
	for _, f := range files {
		if f.Size <= 0 || f.Size > size {
			size = -1
			break
		}
		size -= f.Size
	}
	if size != 0 || files == nil {
		CloseFiles(files)
		c.Send(name, nil)
		return nil
	}
	return files
}

// CloseFiles closes their descriptors.
func CloseFiles(files []File) {
	for _, f := range files {
		os.NewFile(uintptr(f.Fd), "").Close()
	}
}
