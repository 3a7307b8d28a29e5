package job

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"

	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/fault"
)

// A process that dials rank 0's port cannot know who has it. If it sent its hello to a
// job that was running, or to some server, the message would wait there unanswered. So
// rank 0 publishes its status in read-only regions, and a process sends nothing until it
// has read there that its own job is forming. A read leaves nothing behind, and needs
// nobody to answer it.

const (
	// keyHeader's region is a header in JSON, and then spaces.
	keyHeader  uint64 = 0x776566746a6f6200 // "weftjob"
	headerSize int    = 4096
	// keyState's region has the 64-bit words below.
	keyState = keyHeader + 1
)

// The words of the state.
const (
	wordRound    = iota // the round that takes hellos, or 0
	wordTableKey        // the region with the running job's table, or 0
	wordTableLen
	stateWords
)

type header struct {
	Identity identity `json:"identity"`
	Size     int      `json:"size"`
}

// status is rank 0's regions, which last as long as the endpoint.
type status struct {
	domain *core.Domain
	words  [stateWords]uint64
	table  *core.Region
}

func publishStatus(e *core.Endpoint, h header) (*status, error) {
	text, _ := json.Marshal(h) // nothing in it can fail
	s := &status{domain: e.Domain()}
	_, err := s.publish(keyState, reduce.Bytes(s.words[:]))
	if err == nil {
		_, err = s.publish(keyHeader, append(text, bytes.Repeat([]byte(" "), headerSize-len(text))...))
	}
	return s, err
}

func (s *status) publish(key uint64, memory []byte) (*core.Region, error) {
	return s.domain.Register(core.RegionConfig{Parts: [][]byte{memory}, Rights: core.RightRead, Key: key, Keyed: key != 0})
}

func (s *status) setRound(id uint64) { atomic.StoreUint64(&s.words[wordRound], id) }

// setTable publishes who the ranks are, for a process that comes to replace one.
func (s *status) setTable(t table) error {
	region, err := s.publish(0, t.bytes)
	if err != nil {
		return err
	}
	atomic.StoreUint64(&s.words[wordTableLen], uint64(len(t.bytes)))
	atomic.StoreUint64(&s.words[wordTableKey], region.Key())
	if s.table != nil {
		s.table.Close()
	}
	s.table = region
	return nil
}

func readHeader(ctx context.Context, root *core.Peer) (h header, err error) {
	text := make([]byte, headerSize)
	if err := root.Access(ctx, core.Read, keyHeader, 0, text); err != nil {
		return h, err
	}
	if err := json.Unmarshal(text, &h); err != nil {
		return h, fmt.Errorf("%w: its status is garbled: %w", fault.Protocol, err)
	}
	return h, nil
}

func readWord(ctx context.Context, root *core.Peer, word uint64) (uint64, error) {
	return root.Atomic(ctx, atomics.Read, keyState, 8*word, 0, 0)
}

// readTable returns the table of a running job of that size.
func readTable(ctx context.Context, root *core.Peer, key uint64, size int) (table, error) {
	length, err := readWord(ctx, root, wordTableLen)
	if err != nil {
		return table{}, err
	}
	text := make([]byte, min(length, uint64(maxMessage*size)))
	if err := root.Access(ctx, core.Read, key, 0, text); err != nil {
		return table{}, err
	}
	return parseTable(text, size)
}
