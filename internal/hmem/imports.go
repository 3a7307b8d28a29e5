package hmem

import (
	"sync"
	"time"
)

// Mapping a peer's allocation takes as long as copying hundreds of megabytes, so
// mappings are kept. But one keeps the memory alive after its owner has freed it,
// so each goes after one or two idle periods.
const (
	idlePeriod = time.Second
	maxImports = 1024 // further allocations are streamed
)

type imports struct {
	sync.Mutex
	byHandle map[Handle]*mapping
	sweeping bool // a timer is set
}

// mapping is a peer's allocation. One that could not be mapped is kept too, so
// that the driver is not asked for each message.
type mapping struct {
	rkey
	local    uintptr // 0 if the driver refused
	unmap    func()
	users    int
	recent   bool
	tether   *importTether // by which its owner can recall it; nil for chunks
	recalled bool
}

// acquire maps the allocation that t names until release, or returns nil.
func (d *device) acquire(t *rkey, from *Courier) *mapping {
	c := &d.imports
	c.Lock()
	defer c.Unlock()
	m := c.byHandle[t.handle]
	if m == nil {
		m = d.open(t, from)
		if m == nil {
			return nil
		}
	}
	if m.local == 0 || m.size != t.size || m.recalled {
		return nil
	}
	m.users++
	m.recent = true
	return m
}

func (d *device) release(m *mapping) {
	d.imports.Lock()
	m.users--
	d.imports.Unlock()
}

func (d *device) open(t *rkey, from *Courier) *mapping {
	c, chunked := &d.imports, t.handle.ofChunks()
	if !chunked {
		from.Check()
		if !from.importing.usable() {
			return nil
		}
		// What the exporter had at these addresses, it has freed.
		d.evict(func(m *mapping) bool {
			return m.process == t.process && m.base < t.base+uintptr(t.size) && t.base < m.base+uintptr(m.size)
		})
	}
	if len(c.byHandle) >= maxImports {
		return nil
	}
	m := &mapping{rkey: *t, recent: true}
	if !chunked {
		m.tether = from.importing
	}
	if chunked {
		files := from.collect(t.handle, t.size)
		if files == nil {
			return nil
		}
		m.local, m.unmap, _ = d.ImportChunks(files) // the bytes are staged, whatever the reason
		CloseFiles(files)
	} else if a, err := d.Import(t.handle); err == nil && a.Size >= t.size {
		m.local, m.unmap = a.Base, func() { d.Unmap(a.Base) }
	} else if err == nil {
		d.Unmap(a.Base)
	}
	if c.byHandle == nil {
		c.byHandle = make(map[Handle]*mapping)
	}
	c.byHandle[t.handle] = m
	if !c.sweeping {
		c.sweeping = true
		time.AfterFunc(idlePeriod, d.sweep)
	}
	return m
}

func (d *device) evict(chosen func(*mapping) bool) {
	for h, m := range d.imports.byHandle {
		if m.users == 0 && !d.holds.any() && chosen(m) {
			delete(d.imports.byHandle, h)
			if m.local != 0 {
				m.unmap()
			}
		}
	}
}

func (d *device) sweep() {
	c := &d.imports
	c.Lock()
	defer c.Unlock()
	d.evict(func(m *mapping) bool {
		idle := !m.recent
		m.recent = false
		return idle
	})
	c.sweeping = len(c.byHandle) > 0
	if c.sweeping {
		time.AfterFunc(idlePeriod, d.sweep)
	}
}
