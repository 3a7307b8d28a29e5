package engine_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/testing/enginetest"
	"github.com/weft/weft/internal/testing/sim"
	"github.com/weft/weft/internal/wire"
)

// FuzzPeer plays one end of a connection from a script, while the engine at the
// other end posts and cancels. Whatever the peer says, each operation ends once,
// no byte changes that should not, the budget holds, and nothing is left over.
func FuzzPeer(f *testing.F) {
	frame := func(kind wire.Kind, code byte, fields ...byte) []byte {
		return slices.Concat([]byte{peerFrame, byte(kind), code}, fields, make([]byte, 7-len(fields)))
	}
	post := func(kind engine.Kind, size byte) []byte { return []byte{ownPost, byte(kind), 0, 0, size, 1} }
	for _, script := range [][][]byte{
		{post(engine.Recv, large), frame(wire.KindRTS, 0, 0, 0, 1, 0, large), {peerPiece, 4, large}},
		{post(engine.Send, large), frame(wire.KindCTS, 0, 0, 0, 1, 1, large), frame(wire.KindFIN, 0, 0, 0, 1)},
		{post(engine.Read, large), frame(wire.KindOffer, 0, 0, 0, 1, 0, 0, 0, 8), frame(wire.KindReply, 0, 0, 0, 1)},
		{frame(wire.KindWrite, 0, 0, 0, 1, 0, large), {peerPiece, 5, 9}, frame(wire.KindWithdraw, 0, 0, 0, 1)},
		{frame(wire.KindAtomic, 4, 2, 1, 1, 0, 8, 0, 8), frame(wire.KindRead, 0, 0, 0, 3, 0, large), {ownRemove, 2}},
		{{peerFile}, frame(wire.KindMap, 3, 0, 0, 1, 0, large), post(engine.Write, 8), frame(wire.KindUnmap, 0, 0, 0, 1)},
		{{peerList, 0, 1, 2, 9, 200, 0, 30}, {peerPiece, 5, 230}, {peerList, 1, 2, 2, 1, 200, large, 9}},
		{{peerFile}, frame(wire.KindMap, wire.SharedBuffer, 0, 0, 1, 0, large), {peerBuffer, 1, large}, post(engine.Recv, 8), {peerBuffer, 1, 9}},
		{{peerBytes, 16}, spoken(1, 7), {ownClose}},
	} {
		f.Add(byte(1), slices.Concat(script...))
	}
	f.Fuzz(playPeer)
}

// Random scripts get further than mutations do in the time that a test has.
func TestNoPeerHarmsAnEngine(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range effort(2000) {
		script := make([]byte, 300)
		for i := range script {
			script[i] = pick(r, 0, 0, 1, 1, 2, 3, large, byte(r.IntN(24)), byte(r.IntN(24)), byte(r.Uint32()))
		}
		playPeer(t, byte(r.Uint32())|1, script)
	}
}

// The steps of a script.
const (
	ownPost = iota
	peerFrame
	peerPiece
	peerReads
	ownCancel
	peerBytes
	peerFile
	ownRemove
	ownClose
	peerList
	peerBuffer
	stepKinds
)

// large is the byte that stands for regionSize, which is too long to be eager.
const (
	large      = 255
	regionSize = 20 << 10
)

func spoken(words ...uint64) (b []byte) {
	for _, w := range words {
		b = binary.LittleEndian.AppendUint64(b, w)
	}
	return b
}

// stage is an engine, and the far end of its one connection.
type stage struct {
	*testing.T
	script   []byte
	end      *enginetest.Endpoint
	peer     *engine.Peer
	far      link.Conn
	regions  []*engine.Region
	live     []*engine.Op
	contexts uint64
	frozen   [][]byte // poison that must stay so
}

func (s *stage) byte() (b byte) {
	if len(s.script) > 0 {
		b, s.script = s.script[0], s.script[1:]
	}
	return b
}

// word reads a number that is small, or else lies at one of the engine's edges.
func (s *stage) word() uint64 {
	edges := [...]uint64{regionSize, regionSize - 1, regionSize + 1, wire.MaxInline, wire.MaxInline + 1, wire.MinCredit, 1 << 40, 1<<63 - 1, 1 << 63, 1<<64 - 1}
	b := s.byte()
	if i := int(large - b); i < len(edges) {
		return edges[i]
	}
	return uint64(b)
}

func (s *stage) size() int { return int(min(s.word(), regionSize+1)) }

// buffer returns n bytes between two guards.
func (s *stage) buffer(n int) []byte {
	b := slices.Clone(poison[:n+32])
	s.frozen = append(s.frozen, b[:16], b[16+n:])
	return b[16 : 16+n]
}

func (s *stage) freeze(b []byte) {
	copy(b, poison)
	s.frozen = append(s.frozen, b)
}

func (s *stage) Complete(op *engine.Op) {
	i := slices.IndexFunc(s.live, func(live *engine.Op) bool { return live.Context == op.Context })
	if i < 0 {
		s.Fatalf("operation %d ended twice", op.Context)
	}
	if s.live[i] == op {
		s.live = slices.Delete(s.live, i, i+1)
	}
	if op.Flags&engine.Inject == 0 { // or the buffer may be the Op's own
		s.freeze(op.Buffer.Bytes)
	}
	op.Free()
}

// The stage is the Receiver of the far end too, which ignores all.
func (*stage) Frame([]byte) error                  { return nil }
func (*stage) Landing(uint64, int) ([]byte, error) { return nil, nil }
func (*stage) Landed(int)                          {}

// exported is device memory that never fails.
type exported struct{ mem.Vector }

func export(b []byte) mem.Memory {
	e := new(exported)
	e.Reset([][]byte{b})
	return e
}

func (e *exported) Export() []byte               { return e.Parts()[0] }
func (e *exported) Part(off, n int64) mem.Memory { return export(e.Export()[off:][:n]) }

func playPeer(t *testing.T, setup byte, script []byte) {
	const budget = 30 << 10
	bit := func(n int) bool { return setup>>n&1 != 0 }
	w := enginetest.NewWorld(0)
	w.MaxSteps = 1 << 16
	s := &stage{T: t, script: script[:min(len(script), 2000)]}
	s.end = w.Start("a", engine.Config{ID: link.ID{1}, Budget: budget, Events: bit(1), Revive: bit(2)})
	s.end.Connected = func(p *engine.Peer) { s.peer = p }
	s.end.Lost = func(_ *engine.Peer, err error) {
		if !errors.Is(err, fault.PeerLost) && !errors.Is(err, fault.Closed) && !errors.Is(err, fault.Refused) {
			t.Errorf("it was lost with %v", err)
		}
	}
	s.expose()
	options := sim.Options{Direct: !bit(3), Memory: bit(4), Balky: bit(5), MaxFrame: link.MinFrame}
	if bit(6) {
		options.Room = 300
	}
	near, far := sim.New(0).Pair(options)
	s.far = far
	far.Start(func() {})
	if puller, ok := far.(link.Direct); ok && options.Direct {
		for range 4 {
			puller.Expose(nil, mem.Buffer{Bytes: noise[:regionSize]}, link.Terms{})
		}
	}
	s.end.Engine.Attach(near, link.Hello{ID: link.ID{setup & 1 * 2}, Name: "b"}, nil, nil) // either side may decide
	if setup&1 != 0 {
		sendAttached(far)
		if err := w.Run(); err != nil || s.peer == nil {
			t.Fatalf("it was not welcomed: %v", err)
		}
	}
	for len(s.script) > 0 {
		s.step()
		far.Flush()
		if err := w.Run(); err != nil {
			t.Fatal(err)
		}
		if held := s.end.Engine.Held(); held < 0 || held > budget+wire.PeerReserve+int64(len(s.end.Engine.Pending()))*wire.Overhead {
			t.Fatalf("it holds %d bytes", held)
		}
	}
	far.Close()
	if err := w.Run(); err != nil {
		t.Fatal(err)
	}
	s.end.Queue.Close(fault.Closed)
	if err := s.end.Engine.Leftovers(); err != nil || len(s.live) > 0 {
		t.Fatalf("%d operations never ended: %v", len(s.live), err)
	}
	for _, b := range s.frozen {
		if !bytes.Equal(b, poison[:len(b)]) {
			t.Fatal("memory changed that was out of the peer's reach")
		}
	}
}

func (s *stage) expose() {
	readOnly, device := s.buffer(regionSize), s.buffer(regionSize)
	s.freeze(readOnly)
	s.regions = []*engine.Region{
		{Key: 0, Rights: engine.RightRead, Parts: [][]byte{readOnly}},
		{Key: 1, Rights: engine.RightRead | engine.RightWrite, Parts: [][]byte{s.buffer(regionSize)}},
		{Key: 2, Rights: engine.RightRead | engine.RightWrite, Parts: [][]byte{s.buffer(12), nil, s.buffer(regionSize)}, Base: 1},
		{Key: 3, Rights: engine.RightRead | engine.RightWrite, Parts: [][]byte{device}, Device: func() mem.Memory { return export(device) }},
	}
	for _, r := range s.regions {
		if err := s.end.Regions.Add(r, true); err != nil {
			s.Fatal(err)
		}
	}
}

func (s *stage) step() {
	switch s.byte() % stepKinds {
	case ownPost:
		s.post()
	case peerFrame: // four bytes, as many of four words as its kind has, and a payload's length
		frame := []byte{s.byte(), s.byte(), s.byte(), s.byte(), 0, 0, 0, 0}
		frame = append(frame, spoken(s.word(), s.word(), s.word(), s.word())...)
		switch kind := wire.Kind(frame[0]); {
		case kind.IsControl():
			frame = frame[:(&wire.Control{Kind: kind}).Size()]
		case kind == wire.KindRTS:
			frame = frame[:wire.RTSSize]
		}
		s.say(append(frame, make([]byte, min(s.size(), 8<<10))...))
	case peerBytes:
		frame := make([]byte, max(s.byte(), 1))
		s.script = s.script[copy(frame, s.script):]
		s.say(frame)
	case peerList:
		s.sayList()
	case peerBuffer:
		s.say(spoken(wire.Header{Flags: wire.Borrowed}.First(), 1, s.word(), s.word()))
	case peerPiece:
		for id, rest, n := s.word(), noise[:s.size()], 1; len(rest) > 0 && n > 0; rest = rest[n:] {
			n = s.far.Stream(id, rest)
		}
	case peerReads:
		_, _ = s.far.Poll(s, true) // the engine may have hung up
	case peerFile:
		if sharer, ok := s.far.(link.Sharer); ok {
			if segment, err := mem.NewSegment(regionSize, true); err == nil {
				sharer.SendFile(segment.Fd())
				segment.Close()
			}
		}
	case ownCancel:
		if i := int(s.byte()); i < len(s.live) {
			s.live[i].Cancel(fault.Canceled)
		}
	case ownRemove:
		if r := s.regions[int(s.byte())%len(s.regions)]; s.end.Regions.Remove(r) {
			for _, part := range r.Parts {
				s.freeze(part)
			}
		}
	case ownClose:
		if s.peer != nil {
			s.peer.Close(fault.Closed)
		}
	}
}

// sayList sends a write or a read with some ranges, whose length is mostly their sum.
func (s *stage) sayList() {
	options := s.byte()
	a := wire.Access{Kind: wire.KindWrite + wire.Kind(options&1), Flags: wire.Listed, Key: uint64(s.byte() % 5), Len: int64(options >> 7)}
	frame := make([]byte, wire.AccessSize)
	for range s.byte() % 5 {
		address, n := s.word(), s.word()
		frame, a.Len = append(frame, spoken(address, n)...), a.Len+int64(n)
	}
	a.Put(frame)
	s.say(frame)
}

func (s *stage) say(frame []byte) {
	if room := s.far.Reserve(len(frame)); room != nil {
		copy(room, frame)
		s.far.Commit()
	}
}

func (s *stage) post() {
	kind, flags, options, buf, name := engine.Kind(s.byte())%engine.RemoteWrite, engine.Flags(s.byte()), s.byte(), s.buffer(s.size()), s.word()
	if s.peer == nil {
		return
	}
	s.contexts++
	op := s.end.Engine.Pool.Get()
	op.Kind, op.Flags, op.Tag, op.Key, op.Sink, op.Context = kind, flags&^engine.Peek, name, name, s, s.contexts
	op.Buffer.Bytes = buf
	if options&1 != 0 {
		op.Buffer = mem.Buffer{Indirect: export(buf)}
	}
	s.live = append(s.live, op)
	if kind == engine.Atomic {
		op.Extend().Operation, op.Type, op.Result = atomics.Sum, atomics.Uint32, s.buffer(len(buf))
	}
	if kind != engine.Recv {
		s.peer.Post(op)
		return
	}
	op.Flags = engine.Flags(options&2) * engine.Multi / 2
	if options&4 != 0 {
		op.Peer, op.Ignore = s.peer, ^uint64(0)
	}
	s.end.Queue.Post(op)
}
