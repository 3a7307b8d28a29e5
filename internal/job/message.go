package job

import (
	"encoding/binary"
	"encoding/json"
	"fmt"

	"github.com/weft/weft/internal/fault"
)

// message is any message of the bootstrap. It is JSON, apart from the table, which is a
// zero byte, the round in 8 bytes, least first, and the table's bytes.
type message struct {
	Kind  kind   `json:"kind"`
	Round uint64 `json:"round"`

	Rank       int      `json:"rank,omitempty"` // the sender; in a welcome, the parent; in a failure, the one to blame
	Size       int      `json:"size,omitempty"`
	Algorithms string   `json:"algorithms,omitempty"` // a digest
	Address    *address `json:"address,omitempty"`    // in a hello the sender's, and in a welcome the parent's
	Survivor   bool     `json:"survivor,omitempty"`   // in a welcome: some rank is one; in a failure: a loss calls for another round

	Position int  `json:"position,omitempty"` // in the tree
	Near     bool `json:"near,omitempty"`     // the parent is on the receiver's host
	WithRoot bool `json:"withRoot,omitempty"` // the parent is on rank 0's
	HangUp   bool `json:"hangUp,omitempty"`   // this connection has served its purpose

	Text string `json:"text,omitempty"`
	Lost bool   `json:"lost,omitempty"` // the failure is that a rank has gone

	raw []byte // a table, as it is on the wire
}

type kind string

const (
	kindHello   kind = "hello"   // to rank 0: this is who and where I am
	kindWelcome kind = "welcome" // from rank 0: this is your place in the tree
	kindRefusal kind = "refusal" // from rank 0: you have none, and the job goes on
	kindAttach  kind = "attach"  // to the parent: I am your child
	kindWaiting kind = "waiting" // down: these ranks have yet to come
	kindTable   kind = "table"   // down: every rank's address
	kindReady   kind = "ready"   // up: every rank from here down has reached its neighbours
	kindStart   kind = "start"   // down: so has every rank of the job
	kindFailure kind = "failure" // either way
)

const (
	// maxMessage bounds a message with at most one address. A table has that for each rank.
	maxMessage  = 4 << 10
	maxText     = 600
	tablePrefix = 9
)

func tableMessage(round uint64, t table) message {
	return message{Kind: kindTable, Round: round, raw: append(binary.LittleEndian.AppendUint64([]byte{0}, round), t.bytes...)}
}

func (m message) encode() []byte {
	if m.Kind == kindTable {
		return m.raw
	}
	m.Text = fmt.Sprintf("%.*s", maxText, m.Text)
	text, _ := json.Marshal(m) // nothing in it can fail
	return text
}

func decode(text []byte) (m message, err error) {
	if len(text) >= tablePrefix && text[0] == 0 {
		return message{Kind: kindTable, Round: binary.LittleEndian.Uint64(text[1:]), raw: text}, nil
	}
	if err := json.Unmarshal(text, &m); err != nil || m.Kind == "" || m.Kind == kindTable {
		return m, fmt.Errorf("%w: its message is not the bootstrap's", fault.Protocol)
	}
	return m, nil
}
