package wire

import (
	"testing"

	"github.com/weft/weft/internal/testing/golden"
)

func TestGoldenFrames(t *testing.T) {
	var r golden.Record
	const a, b, c = 0x1112131415161718, 0x2122232425262728, 0x3132333435363738
	header := Header{Tag: a, Data: b, Flags: HasData | WantAck, Space: Untagged}
	r.Bytes("message", frame{message: &message{Header{Tag: a}, []byte("hi")}}.bytes())
	r.Bytes("message with data", frame{message: &message{header, []byte("hi")}}.bytes())
	r.Bytes("rts", frame{rts: &RTS{header, c, []byte("ticket")}}.bytes())
	for i, kind := range []Kind{KindWrite, KindRead, KindAtomic} {
		access := &Access{Kind: kind, Flags: HasData, Op: 2, Type: 7, Key: a, Address: b, Len: 2, Data: c, Payload: []byte("hi")}
		r.Bytes([]string{"write", "read", "atomic"}[i], frame{access: access}.bytes())
	}
	for _, f := range []struct {
		name string
		kind Kind
	}{
		{"reply", KindReply}, {"cts", KindCTS}, {"fin", KindFIN}, {"withdraw", KindWithdraw}, {"ack", KindAck},
		{"sync", KindSync}, {"credit", KindCredit}, {"credit request", KindCreditRequest}, {"credit recall", KindCreditRecall}, {"credit return", KindCreditReturn},
		{"map", KindMap}, {"unmap", KindUnmap}, {"welcome", KindWelcome}, {"refuse", KindRefuse}, {"goodbye", KindGoodbye},
		{"offer", KindOffer}, {"pulled", KindPulled}, {"refill", KindRefill}, {"query", KindQuery}, {"ready", KindReady},
		{"attached", KindAttached}, {"vacated", KindVacated},
	} {
		r.Bytes(f.name, control(f.kind, 1, "hi", a, b, c).bytes())
	}
	r.Textf("flags", "%d", []Flags{HasData, WantAck, Fetching, Pullable, Unreported, Speculative, OnFloor, WantMap})
	r.Textf("borrowed, listed and bulk", "%d", []Flags{Borrowed, Listed, Bulk})
	list, name := make([]byte, RangeSize), make([]byte, BufferNameSize)
	PutRange(list, 0, a, b)
	PutBufferName(name, 5, c)
	r.Bytes("range", list)
	r.Bytes("name of a buffer", name)
	r.Textf("lists and buffers", "ranges %d, buffers %d, code %d", MaxRanges, MaxBuffers, SharedBuffer)
	r.Textf("deferred", "%d", Deferred)
	r.Textf("classes", "%d", []Class{ClassMessage, ClassCollective, ClassStream, ClassWrite, ClassAtomic, ClassRead})
	r.Textf("spaces", "%d", []Space{Tagged, Untagged, Collective, Stream})
	r.Textf("statuses", "%d", []Status{OK, NoRegion, NoRight, OutOfBounds, Misaligned, Unsupported, Withdrawn, DeviceFailed, Faulted, FileShort, FileFull, FileFailed})
	r.Textf("codes", "%d", []int{Throttled, Duplicate, Rejected, Full, Declined, Expected})
	r.Textf("transfer 5 of a message, a write, a read and a speculative message", "%d %d %d %d",
		Transfer(OfMessage, 5), Transfer(OfWrite, 5), Transfer(OfRead, 5), Transfer(OfSpeculative, 5))
	r.Textf("limits", "overhead %d, least credit %d, floor %d, requests %d, inline %d", Overhead, MinCredit, ClassFloor, MaxRequests, MaxInline)
	r.Check(t)
}
