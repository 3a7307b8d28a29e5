package core

import (
	"bytes"
	"sync"
	"testing"

	"github.com/weft/weft/internal/link/shm"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/progress"
)

// watchedMemory counts the pieces that were moved with the lock released, and the others.
type watchedMemory struct {
	mem.Memory
	shard            *shard
	unlocked, locked int
}

func (m *watchedMemory) note() {
	if m.shard.Suspended() { // which only the poller changes
		m.unlocked++
	} else {
		m.locked++
	}
}

func (m *watchedMemory) Source(off, n int64) ([]byte, error) {
	m.note()
	return m.Memory.Source(off, min(n, 64<<10))
}

func (m *watchedMemory) Sink(off, n int64) ([]byte, error) {
	if n >= 8<<10 {
		m.note()
	}
	return m.Memory.Sink(off, n)
}

func watch(e *Endpoint, b []byte) *watchedMemory {
	v := new(mem.Vector)
	v.Reset([][]byte{b})
	return &watchedMemory{Memory: v, shard: e.shard}
}

func TestPiecesMoveWithoutTheLock(t *testing.T) {
	for _, provider := range []string{"tcp", "shm"} {
		if provider == "shm" && !shm.Supported {
			continue
		}
		server, p := pair(t, provider)
		sent, got := bytes.Repeat([]byte("weft"), 1<<20), make([]byte, 4<<20)
		source, sink := watch(p.endpoint, sent), watch(server, got)
		var sending sync.WaitGroup
		sending.Go(func() {
			p.endpoint.Do(t.Context(), Transfer{Kind: Send, Peer: p, Buffer: mem.Buffer{Indirect: source}})
		})
		err := server.Do(t.Context(), Transfer{Kind: Recv, Buffer: mem.Buffer{Indirect: sink}}).Err
		sending.Wait()
		if err != nil || !bytes.Equal(sent, got) {
			t.Fatalf("%s: the message is wrong: %v", provider, err)
		}
		if source.locked+sink.locked > 0 || source.unlocked == 0 || sink.unlocked == 0 {
			t.Errorf("%s: %d pieces left and %d landed under the lock, and %d and %d without", provider, source.locked, sink.locked, source.unlocked, sink.unlocked)
		}
	}
}

// An armed memory link costs its peer a system call for the next message.
func TestHundredsOfBusyMemoryLinksStayPolled(t *testing.T) {
	r := newRig(t, Exclusive)
	for range progress.MaxHot {
		r.watch(&source{memory: true}, func() {})
	}
	for range 50 {
		for _, s := range r.sources {
			if s.armed.Load() {
				t.Fatalf("one of %d busy links was armed", len(r.sources))
			}
			s.arrive()
		}
		r.Round()
	}
}

func TestACrowdedPollerServesBusyLinksInTurn(t *testing.T) {
	r := newRig(t, Exclusive)
	var w progress.Waiter
	for range 3 {
		r.watch(&source{memory: true}, func() { r.Duty.Wake(&w) }).arrive()
	}
	r.Round()
	r.Spin.Crowded = true
	for _, s := range r.sources {
		s.polls = 0
	}
	for range 30 {
		for _, s := range r.sources {
			s.arrive()
		}
		w.Reset()
		r.RoundFor(&w)
	}
	for i, s := range r.sources {
		if s.polls != 10 {
			t.Errorf("link %d was polled in %d of 30 rounds", i, s.polls)
		}
	}
}
