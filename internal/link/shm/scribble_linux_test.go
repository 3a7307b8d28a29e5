package shm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
)

// collector is a Receiver that takes anything.
type collector struct {
	landed  []byte
	longest int // frame
	window  [pieceSize]byte
}

func (r *collector) Frame(frame []byte) error {
	r.longest = max(r.longest, len(frame))
	copy(r.window[:], frame)
	return nil
}

func (r *collector) Landing(_ uint64, n int) ([]byte, error) {
	return r.window[:min(n, len(r.window))], nil
}

func (r *collector) Landed(n int) { r.landed = append(r.landed, r.window[:n]...) }

func TestAnAbsurdRecordIsAProtocolError(t *testing.T) {
	for _, c := range []struct {
		n, kind int
		offset  uint64
	}{
		{maxInline + 1, inlineFrame, 0}, {0, longFrame, 0}, {0, piece, 0}, {maxFrame + 1, longFrame, 0}, {8, piece + 1, 0},
		{1<<24 - 1, piece, 0}, {8, piece, dataSize - 7}, {8, longFrame, dataSize + 1}, {8, piece, 1<<64 - 4},
	} {
		a, b := pair(t)
		binary.LittleEndian.PutUint64(a.out[0].body[:], c.offset)
		a.out[0].header.Store(headerOf(1, c.n, c.kind))
		var got collector
		if _, err := b.Poll(&got, false); !errors.Is(err, fault.Protocol) || got.longest+len(got.landed) > 0 {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestAFrameMayNotRunPastTheLastSlot(t *testing.T) {
	a, b := pair(t)
	b.consumed = slotCount - 1
	a.out[slotCount-1].header.Store(headerOf(slotCount, bodySize+1, inlineFrame))
	var got collector
	if _, err := b.Poll(&got, false); !errors.Is(err, fault.Protocol) || got.longest > 0 {
		t.Error(err)
	}
}

// recorder is a Receiver that keeps frames.
type recorder struct {
	collector
	frames [][]byte
}

func (r *recorder) Frame(frame []byte) error {
	r.frames = append(r.frames, slices.Clone(frame))
	return nil
}

func TestBytesThatLookLikeAHeaderAreNeverTakenForOne(t *testing.T) {
	a, b := pair(t)
	for i := range 20 * slotCount {
		frame := noise(link.PostHead + i*7%(maxInline+lineSize))
		for rest := uint64(1); int(rest)*lineSize <= len(frame); rest++ {
			binary.LittleEndian.PutUint64(frame[rest*lineSize-8:], headerOf(a.written+1+rest+slotCount, 1, inlineFrame))
		}
		if i%2 == 0 {
			copy(a.Reserve(len(frame)), frame)
			a.Commit()
		} else if !a.Post(binary.LittleEndian.Uint64(frame), binary.LittleEndian.Uint64(frame[8:]), frame[link.PostHead:]) {
			t.Fatal("there is no room")
		}
		var got recorder
		for _, c := range []*conn{a, b, b} {
			_, err := c.Poll(&got, false)
			check(t, err)
		}
		if len(got.frames) != 1 || !slices.Equal(got.frames[0], frame) {
			t.Fatalf("frame %d, of %d bytes, arrived as %x", i, len(frame), got.frames)
		}
	}
}

func TestClaimingLinesChangesNoUnreadByte(t *testing.T) {
	a, b := pair(t)
	random, source := rand.New(rand.NewPCG(1, 2)), noise(2*maxFrame)
	ends := [2]*conn{a, b}
	var unread [2][][]byte
	for range 20_000 {
		me := random.IntN(2)
		for longest, n := []int{bodySize, maxInline, maxFrame}[random.IntN(3)], []int{0, 1, 1, 300}[random.IntN(4)]; n > 0; n-- {
			frame := source[random.IntN(maxFrame):][:link.PostHead+random.IntN(longest-link.PostHead+1)]
			if !ends[me].Post(binary.LittleEndian.Uint64(frame), binary.LittleEndian.Uint64(frame[8:]), frame[link.PostHead:]) {
				break
			}
			unread[1-me] = append(unread[1-me], frame)
		}
		var got recorder
		for range random.IntN(8) {
			_, err := ends[me].Poll(&got, false)
			check(t, err)
		}
		if !slices.EqualFunc(got.frames, unread[me][:len(got.frames)], bytes.Equal) {
			t.Fatal("a frame arrived changed")
		}
		unread[me] = unread[me][len(got.frames):]
	}
}

func TestAClaimToHaveReadWhatWasNeverWrittenMakesNoRoom(t *testing.T) {
	a, b := pair(t)
	for a.Reserve(1) != nil {
		a.Commit()
	}
	for _, claim := range []uint64{slotCount + 1, 1 << 32, 1<<64 - 1} {
		if b.me.consumed.Store(claim); a.Reserve(1) != nil || a.Stream(1, []byte{1}) != 0 {
			t.Errorf("a claim of %d slots was believed", claim)
		}
	}
}

func TestSlotNumbersAndDataOffsetsWrap(t *testing.T) {
	a, b := pair(t)
	const near = 1<<32 - 3
	a.written, a.freed, b.consumed = near, near, near
	a.dataHead, a.dataTail = 1<<32-lineSize, 1<<32-lineSize
	b.me.consumed.Store(near)
	for i := range a.out {
		a.out[i].header.Store(headerOf(near-slotCount, 1, inlineFrame))
	}
	message := noise(1 << 20)
	var got collector
	for rest := message; len(rest) > 0; {
		rest = rest[a.Stream(1, rest[:min(len(rest), 999)]):]
		_, err := b.Poll(&got, false)
		check(t, err)
	}
	if !bytes.Equal(got.landed, message) || got.longest != 0 {
		t.Errorf("%d of %d bytes arrived, and a frame of %d", len(got.landed), len(message), got.longest)
	}
}

// FuzzScribbledRing uses one end while the other stores anything in any control
// word or slot. Each step is a call, a 16-bit argument and a 64-bit value.
func FuzzScribbledRing(f *testing.F) {
	step := func(call byte, arg uint16, value uint64) []byte {
		return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint16([]byte{call}, arg), value)
	}
	f.Add(slices.Concat(step(1, 0, headerOf(0, 100, piece)), step(2, 0, dataSize-100), step(3, 0, 0)))
	f.Add(slices.Concat(step(4, 9000, 70), step(5, 60000, 0), step(0, 64, 3), step(6, 1, 0), step(5, 60000, 0), step(7, 9, 0)))
	source := noise(1 << 16)
	f.Fuzz(func(t *testing.T, script []byte) {
		c, peer := pair(t)
		c.streamed.Cost = 1e9
		var got collector
		for script = script[:min(len(script), 200*11)]; len(script) >= 11; script = script[11:] {
			arg, value := int(binary.LittleEndian.Uint16(script[1:])), binary.LittleEndian.Uint64(script[3:])
			next := &peer.out[(c.consumed+uint64(arg))%slotCount]
			switch script[0] % 8 {
			case 0:
				mem.Word(peer.segment.Bytes[arg*8%int(unsafe.Sizeof(shared{}.sides)):]).Store(value)
			case 1: // the right number, or the slot would be ignored
				next.header.Store(value>>32<<32 | uint64(uint32(c.consumed)+uint32(arg)+1))
			case 2:
				binary.LittleEndian.PutUint64(next.body[:], value)
			case 3:
				got.landed = got.landed[:0]
				if _, err := c.Poll(&got, arg%2 == 1); errors.Is(err, fault.Protocol) {
					return
				} else if err != nil || got.longest > maxFrame {
					t.Fatalf("%v, after a frame of %d bytes", err, got.longest)
				}
			case 4:
				for n, i := 1+arg%maxFrame, uint8(value); i > 0 && copy(c.Reserve(n), source) == n; i-- {
					c.Commit()
				}
			case 5:
				c.Stream(value, source[:1+arg])
			case 6:
				c.Arm(arg%2 == 1)
			case 7:
				rkey := make([]byte, link.MaxRKey)
				binary.LittleEndian.PutUint64(rkey, uint64(mem.Address(source)))
				binary.LittleEndian.PutUint64(rkey[8:], value)
				if dst := make([]byte, 1+arg); !slices.Equal(pull(c, dst, rkey[:rkeySize]), source[:len(dst)]) && slices.Max(dst) > 0 {
					t.Fatal("a pull left wrong bytes")
				}
			}
			if c.written-c.freed > slotCount || c.dataTail-c.dataHead > c.span {
				t.Fatalf("%d slots and %d bytes are in use", c.written-c.freed, c.dataTail-c.dataHead)
			}
		}
	})
}
