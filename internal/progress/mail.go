package progress

import "sync"

// mailbox takes work from goroutines that must not wait for the shard's lock: a
// timer, a handshake, or one that holds another shard's.
type mailbox struct {
	mu    sync.Mutex
	mail  []func()
	spare []func() // the last batch's memory; under the shard's lock
}

// Post has f run under the lock by whoever polls next, or by Close. It needs no
// lock, and returns false if the Poller is closed.
func (p *Poller) Post(f func()) bool {
	p.mailbox.mu.Lock()
	defer p.mailbox.mu.Unlock()
	if p.closed {
		return false
	}
	p.mailbox.mail = append(p.mailbox.mail, f)
	p.alert()
	return true
}

// readMail reports whether there was any.
func (p *Poller) readMail() bool {
	m := &p.mailbox
	m.mu.Lock()
	mail := m.mail
	m.mail, m.spare = m.spare, nil
	m.mu.Unlock()
	for _, f := range mail {
		f()
	}
	clear(mail)
	m.spare = mail[:0]
	return len(mail) > 0
}

// ServeMail runs the mail and the tasks that it leaves, and polls no source.
// Connections are set up in this way even under manual progress.
func (p *Poller) ServeMail() {
	if p.signal.Load() && !p.suspended {
		p.readMail()
		p.RunTasks()
	}
}

// alert asks whoever polls to sweep. It needs no lock.
func (p *Poller) alert() {
	p.signal.Store(true)
	p.Kick()
}
