package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/weft/weft/internal/fault"
)

type message struct {
	Header
	Payload []byte
}

// frame is one of the four layouts. Exactly one field is set.
type frame struct {
	message *message
	rts     *RTS
	access  *Access
	control *Control
}

var errUnknown = fmt.Errorf("%w: unknown kind", fault.Protocol)

func parse(b []byte) (f frame, err error) {
	switch kind := Kind(b[0]); {
	case kind == KindMessage:
		f.message = new(message)
		f.message.Header, f.message.Payload, err = ParseMessage(b)
	case kind == KindRTS:
		f.rts = new(RTS)
		err = f.rts.Parse(b)
	case kind == KindWrite || kind == KindRead || kind == KindAtomic:
		f.access = new(Access)
		err = f.access.Parse(kind, b)
	case kind.IsControl():
		f.control = new(Control)
		err = f.control.Parse(kind, b)
	default:
		err = errUnknown
	}
	return f, err
}

// bytes writes the frame over rubbish, as a link's room holds.
func (f frame) bytes() (b []byte) {
	room := func(n int) []byte { b = bytes.Repeat([]byte{0xdb}, n); return b }
	switch {
	case f.message != nil:
		f.message.Put(room(f.message.Size()))
		return append(b, f.message.Payload...)
	case f.rts != nil:
		f.rts.Put(room(RTSSize + len(f.rts.RKey)))
	case f.access != nil:
		f.access.Put(room(AccessSize))
		return append(b, f.access.Payload...)
	default:
		f.control.Put(room(f.control.Size()))
	}
	return b
}

// spelt reads a frame from text: each field is a little-endian word without its trailing
// zeros, or after a plus sign the bytes that follow the words.
func spelt(s string) (b []byte) {
	for field := range strings.FieldsSeq(s) {
		rest, ok := strings.CutPrefix(field, "+")
		if !ok {
			rest = (field + strings.Repeat("0", 16))[:16]
		}
		b, _ = hex.AppendDecode(b, []byte(rest))
	}
	return b
}

func control(kind Kind, code uint8, payload string, words ...uint64) frame {
	c := &Control{Kind: kind, Code: code, Payload: []byte(payload)}
	copy(c.Words[:], words)
	return frame{control: c}
}

// layouts are as doc.go has them.
var layouts = map[string]frame{
	"010002 0201 +78":          {message: &message{Header{Tag: 0x102, Space: Collective}, []byte("x")}},
	"010303 05 06":             {message: &message{Header{Tag: 5, Data: 6, Flags: HasData | WantAck, Space: Stream}, []byte{}}},
	"020101 05 06 0000000001":  {rts: &RTS{Header{Tag: 5, Data: 6, Flags: HasData, Space: Untagged}, 1 << 32, []byte{}}},
	"02 05 00 07 +78":          {rts: &RTS{Header{Tag: 5, Space: Tagged}, 7, []byte("x")}},
	"0301 01 02 01 04 +78":     {access: &Access{Kind: KindWrite, Flags: HasData, Key: 1, Address: 2, Len: 1, Data: 4, Payload: []byte("x")}},
	"0318 01 02 09 00 +78":     {access: &Access{Kind: KindWrite, Flags: Pullable | Unreported, Key: 1, Address: 2, Len: 9, Payload: []byte("x")}},
	"04 01 02 03 00":           {access: &Access{Kind: KindRead, Key: 1, Address: 2, Len: 3, Payload: []byte{}}},
	"05040201 01 02 01 00 +78": {access: &Access{Kind: KindAtomic, Flags: Fetching, Op: 2, Type: 1, Key: 1, Address: 2, Len: 1, Payload: []byte("x")}},
	"06 09 +78":                control(KindReply, uint8(OK), "x", 9),
	"0607 09":                  control(KindReply, uint8(DeviceFailed), "", 9),
	"07 01 02 03":              control(KindCTS, 0, "", 1, 2, 3),
	"08 09":                    control(KindFIN, 0, "", 9),
	"09 09":                    control(KindWithdraw, 0, "", 9),
	"0a 09":                    control(KindAck, 0, "", 9),
	"0b":                       control(KindSync, 0, ""),
	"0c01 09":                  control(KindCredit, Throttled, "", 9),
	"0d 09":                    control(KindCreditRequest, 0, "", 9),
	"0e":                       control(KindCreditRecall, 0, ""),
	"0f 09":                    control(KindCreditReturn, 0, "", 9),
	"1003 01 02 03":            control(KindMap, 3, "", 1, 2, 3),
	"11 09":                    control(KindUnmap, 0, "", 9),
	"12 09 +78":                control(KindWelcome, 0, "x", 9),
	"1301":                     control(KindRefuse, Duplicate, ""),
	"1302 +78":                 control(KindRefuse, Rejected, "x"),
	"14 09":                    control(KindGoodbye, 0, "", 9),
	"15 09 +78":                control(KindOffer, 0, "x", 9),
	"1601 09":                  control(KindPulled, Declined, "", 9),
	"1703 09":                  control(KindRefill, uint8(ClassWrite), "", 9),
	"1802 09":                  control(KindQuery, uint8(Collective), "", 9),
	"1a":                       control(KindAttached, 0, ""),
	"1b":                       control(KindVacated, 0, ""),
	"1902 09 01":               control(KindReady, uint8(Collective), "", 9, 1),
}

func TestEveryKindKeepsItsLayout(t *testing.T) {
	seen := make(map[Kind]bool)
	for text, f := range layouts {
		want := spelt(text)
		if got := f.bytes(); !bytes.Equal(got, want) {
			t.Errorf("%s is written as %x", text, got)
		}
		if got, err := parse(want); err != nil || !reflect.DeepEqual(got, f) {
			t.Errorf("%s is read as %x, %v", text, got.bytes(), err)
		}
		seen[Kind(want[0])] = true
	}
	for kind := KindMessage; kind < KindReply || kind.IsControl(); kind++ {
		if !seen[kind] {
			t.Errorf("kind %d has no layout here", kind)
		}
	}
	if id := Transfer(OfRead, 3); id != 14 || Plain(Collective) != le.Uint64(spelt("010002")) {
		t.Errorf("the third read is transfer %d, or a plain message starts wrongly", id)
	}
}

func TestAFrameThatIsCutShortIsAProtocolError(t *testing.T) {
	for text := range layouts {
		head, _, _ := strings.Cut(text, "+")
		for b := spelt(head); len(b) > 1; {
			b = b[:len(b)-1]
			if _, err := parse(b); !errors.Is(err, fault.Protocol) {
				t.Errorf("%d bytes of %s: %v", len(b), text, err)
			}
		}
	}
}

func TestAnAbsurdLengthIsAProtocolError(t *testing.T) {
	const negative = "0000000000000080"
	for _, text := range []string{
		"02 00 00 " + negative, "03 00 00 " + negative + " 00", "04 00 00 " + negative + " 00",
		"03 00 00 02 00 +78", "03 00 00 00 00 +78", "05 00 00 0110 00",
	} {
		if _, err := parse(spelt(text)); !errors.Is(err, fault.Protocol) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestAnUnknownSpaceIsAProtocolError(t *testing.T) {
	for _, text := range []string{"010004 00", "020004 00 00 00"} {
		if _, err := parse(spelt(text)); !errors.Is(err, fault.Protocol) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

// FuzzFrame checks that what parses means the same when it is written again.
func FuzzFrame(f *testing.F) {
	for text := range layouts {
		f.Add(spelt(text))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if len(b) == 0 {
			return
		}
		first, err := parse(b[:len(b):len(b)])
		if err != nil {
			if !errors.Is(err, fault.Protocol) {
				t.Fatal(err)
			}
			return
		}
		again := first.bytes()
		if second, err := parse(again); err != nil || len(again) != len(b) || !reflect.DeepEqual(first, second) {
			t.Fatalf("it is written again as %x: %v", again, err)
		}
	})
}
