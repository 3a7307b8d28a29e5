package stream

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
)

// tape is a pipe that reads back what it holds, at most step bytes a call.
type tape struct {
	closed
	bytes  []byte
	step   int
	writes int
}

func (p *tape) Write(a, b []byte) int {
	p.writes++
	n := min(len(a)+len(b), p.step)
	p.bytes = append(append(p.bytes, a[:min(n, len(a))]...), b[:max(n-len(a), 0)]...)
	return n
}

func (p *tape) Read(a, b []byte) (int, error) {
	if len(p.bytes) == 0 {
		return 0, io.EOF
	}
	next := p.bytes[:min(len(p.bytes), p.step)]
	n := copy(a, next)
	n += copy(b, next[n:])
	p.bytes = p.bytes[n:]
	return n, nil
}

// transcript is a Receiver whose text does not depend on how pieces were cut.
type transcript struct {
	text    []byte
	id      uint64
	landing [40 << 10]byte
}

func (r *transcript) Frame(f []byte) error {
	r.text = fmt.Appendf(r.text, "frame %s;", f)
	return nil
}

func (r *transcript) Landing(id uint64, n int) ([]byte, error) {
	if id%4 == 3 {
		return nil, nil
	}
	r.id = id
	return r.landing[:min(n, len(r.landing))], nil
}

func (r *transcript) Landed(n int) {
	for _, b := range r.landing[:n] {
		r.text = append(r.text, byte(r.id), b)
	}
}

func readAll(input []byte, step int) ([]byte, error) {
	c, r := New("test", &tape{bytes: input, step: step}), new(transcript)
	for {
		if _, err := c.Poll(r, true); err != nil {
			return r.text, err
		}
	}
}

func word(n uint32) []byte { return binary.LittleEndian.AppendUint32(nil, n) }

var emptyPiece = append(word(pieceBit), make([]byte, 8)...)

func TestStatedLengthsAreChecked(t *testing.T) {
	for _, n := range []uint32{0, link.MaxFrame + 1, pieceBit - 1, pieceBit | (maxPiece + 1), 1<<32 - 1} {
		if _, err := readAll(append(word(n), make([]byte, 16)...), 100); !errors.Is(err, fault.Protocol) {
			t.Errorf("the word %#x gave %v", n, err)
		}
	}
}

func TestAnEndInMidRecordIsNotOrderly(t *testing.T) {
	for _, record := range [][]byte{append(word(2), "ab"...), append(word(pieceBit|2), "12345678ab"...)} {
		for n := 1; n < len(record); n++ {
			if _, err := readAll(record[:n], 100); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%q gave %v", record[:n], err)
			}
		}
	}
}

func TestABurstIsOneWrite(t *testing.T) {
	pipe := &tape{step: 1 << 20}
	c := New("test", pipe)
	for range 1000 {
		c.Reserve(32)
		c.Commit()
	}
	c.Stream(1, make([]byte, 100))
	c.Stream(1, make([]byte, direct))
	c.Flush()
	if pipe.writes != 1 {
		t.Errorf("%d writes", pipe.writes)
	}
}

func TestAWriteMayStopAnywhere(t *testing.T) {
	piece := bytes.Repeat([]byte("0123456"), direct/7+1)
	want := slices.Concat(word(2), []byte("ab"), emptyPiece, emptyPiece, word(pieceBit|uint32(len(piece))), word(9), word(0), piece)
	for _, step := range []int{0, 1, 5, 6, 7, 29, 30, 31, 41, 42, 43, len(want) - 1, len(want)} {
		pipe := &tape{step: step}
		c := New("test", pipe)
		copy(c.Reserve(2), "ab")
		c.Commit()
		borrowed := bytes.Clone(piece)
		n := c.Stream(9, borrowed)
		clear(borrowed)
		pipe.step = len(want)
		c.Flush()
		if n != len(piece) || !bytes.Equal(pipe.bytes, want) {
			t.Errorf("after a write of %d, %d bytes were taken and %d sent", step, n, len(pipe.bytes))
		}
	}
}

func TestLongWritesStartWellIntoThePage(t *testing.T) {
	data := bytes.Repeat([]byte{7}, batch)
	for name, write := range map[string]func(*conn){
		"frame": func(c *conn) { c.Post(1, 2, data) },
		"piece": func(c *conn) { c.Stream(1, data) },
	} {
		pipe := &tape{step: 1 << 20}
		write(New("test", pipe).(*conn))
		if lead := bytes.Index(pipe.bytes, data); lead < minLead || lead >= minLead+pieceHeader {
			t.Errorf("a %s's bytes start at %d", name, lead)
		}
		want, _ := readAll(bytes.ReplaceAll(pipe.bytes, emptyPiece, nil), 1<<20)
		for _, step := range []int{3, 1 << 20} {
			if got, err := readAll(pipe.bytes, step); len(got) < len(data) || !bytes.Equal(got, want) || !errors.Is(err, io.EOF) {
				t.Errorf("a %s in steps of %d: %d bytes, %v", name, step, len(got), err)
			}
		}
	}
}

func TestAnIdleLinkHoldsNoBuffer(t *testing.T) {
	c := New("test", &tape{step: 1 << 20}).(*conn)
	c.Reserve(link.MaxFrame)
	c.Commit()
	c.Flush()
	if _, err := c.Poll(new(transcript), true); err != nil || c.in.Cap() != 0 || c.out.Cap() != 0 {
		t.Errorf("%v, with %d and %d bytes held", err, c.in.Cap(), c.out.Cap())
	}
}

// FuzzFraming reads any bytes all at once and in steps. Both must agree.
func FuzzFraming(f *testing.F) {
	f.Add(slices.Concat(word(2), []byte("ab"), word(pieceBit|3), []byte("12345678abc"), word(1), []byte("c")), uint16(1), uint8(0))
	f.Add(slices.Concat(word(pieceBit|direct), []byte("\x0112345678")), uint16(1000), uint8(40))
	f.Add(slices.Concat(emptyPiece, word(1), []byte("a"), emptyPiece), uint16(2), uint8(1))
	f.Add(word(link.MaxFrame), uint16(5000), uint8(70))
	f.Fuzz(func(t *testing.T, input []byte, step uint16, padKiB uint8) {
		input = slices.Concat(input, bytes.Repeat(append(word(1020), make([]byte, 1020)...), int(padKiB)), input)
		whole, errWhole := readAll(input, len(input))
		cut, errCut := readAll(input, int(step)+1+int(padKiB))
		if !bytes.Equal(whole, cut) || errWhole.Error() != errCut.Error() {
			t.Errorf("at once: %d bytes, %v; in steps: %d bytes, %v", len(whole), errWhole, len(cut), errCut)
		}
	})
}
