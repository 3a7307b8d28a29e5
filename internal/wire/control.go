package wire

// Control is any frame that is not a request. Its kind decides how many of the
// words it has, and what they and the code mean:
//
//	Reply          code: Status     seq                    payload: what was read or fetched
//	CTS            code: Expected   seq, transfer, length  (length 0 stops the stream)
//	FIN                             seq
//	Withdraw                        seq
//	Ack                             seq
//	Sync
//	Credit         code: Throttled  bytes
//	CreditRequest                   bytes
//	CreditRecall
//	CreditReturn                    bytes
//	Map            code: rights     key, base, length
//	Unmap                           key
//	Welcome                         number                 payload: the application's
//	Refuse         code: reason                            payload: the application's
//	Goodbye                         seq                    (the last request that it took in)
//	Offer                           seq                    payload: a remote key for what was to be read
//	Pulled         code: Declined   seq
//	Refill         code: Class      bytes
//	Query          code: Space      tag
//	Ready          code: Space      tag, seq
//	Attached
//	Vacated
type Control struct {
	Kind    Kind
	Code    uint8
	Words   [3]uint64
	Payload []byte
}

// Codes of Credit, Refuse, Pulled and CTS.
const (
	Throttled = 1 // the budget is short, so send by rendezvous
	Duplicate = 1 // the two endpoints have a connection already
	Rejected  = 2 // the application said no
	Full      = 3 // the endpoint has as many peers as it allows
	Declined  = 1 // stream the bytes instead
	Expected  = 1 // a receive was waiting for the message
)

// SharedBuffer is the code of a Map or an Unmap that is about a shared buffer, whose number is
// in place of the key.
const SharedBuffer = 0x80

var words = [...]uint8{
	KindReply: 1, KindCTS: 3, KindFIN: 1, KindWithdraw: 1, KindAck: 1, KindCredit: 1,
	KindCreditRequest: 1, KindCreditReturn: 1, KindMap: 3, KindUnmap: 1, KindWelcome: 1, KindOffer: 1, KindPulled: 1,
	KindRefill: 1, KindQuery: 1, KindReady: 2, KindGoodbye: 1, KindVacated: 0,
}

func (k Kind) controlSize() int { return 8 + 8*int(words[k]) }

// Size is the length of the whole frame.
func (c *Control) Size() int { return c.Kind.controlSize() + len(c.Payload) }

// Put writes the whole frame.
func (c *Control) Put(frame []byte) {
	le.PutUint64(frame, uint64(c.Kind)|uint64(c.Code)<<8)
	for i, word := range c.Words[:words[c.Kind]] {
		le.PutUint64(frame[8+8*i:], word)
	}
	copy(frame[c.Kind.controlSize():], c.Payload)
}

// IsControl reports whether frames of this kind are Controls.
func (k Kind) IsControl() bool { return k >= KindReply && int(k) < len(words) }

// Parse fills c from a frame whose kind IsControl.
func (c *Control) Parse(kind Kind, frame []byte) error {
	size := kind.controlSize()
	if len(frame) < size {
		return short(kind, frame)
	}
	*c = Control{Kind: kind, Code: frame[1], Payload: frame[size:]}
	for i := range int(words[kind]) {
		c.Words[i] = le.Uint64(frame[8+8*i:])
	}
	return nil
}
