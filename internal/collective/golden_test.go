package collective

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"

	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/collective/reduce"
	"github.com/weft/weft/internal/collective/schedule"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/testing/golden"
)

func TestGoldenControlMessagesAndSchedules(t *testing.T) {
	var r golden.Record
	r.Bytes("probe", control{kind: controlProbe, channel: 1, probe: probe{2, 0x1112131415161718}}.bytes())
	r.Bytes("stop", control{kind: controlStop, calls: [Channels]uint64{1, Channels - 1: 2}, last: true, rank: 3, reason: 2, text: "why"}.bytes())
	r.Bytes("vote", control{kind: controlVote, ranks: []byte{5}}.bytes())
	r.Bytes("decision", control{kind: controlDecision, ranks: []byte{5}}.bytes())
	r.Bytes("loss", control{kind: controlLoss, rank: 3, reason: 1, text: "why"}.bytes())
	r.Bytes("introduction", control{kind: controlIntroduction}.bytes())
	r.Bytes("roll call", control{kind: controlRollCall, channel: 1, round: 2, absent: []absentee{{3, true, 4}}}.bytes())
	r.Textf("reasons", "abandoned %d, lost %d, mismatch %d",
		slices.Index(reasons, ErrAbandoned), slices.Index(reasons, fault.PeerLost), slices.Index(reasons, ErrMismatch))

	record, err := reduce.TypeOf[struct {
		A [3]int8
		B float64
	}]()
	if err != nil {
		t.Fatal(err)
	}
	for _, elem := range []*reduce.Type{reduce.Byte, reduce.Number(atomics.Float64), record} {
		key := planKey{bytes: 4096, typeID: elem.ID, counts: 7, root: 2, kind: schedule.Reduce, op: 3}
		r.Textf(fmt.Sprintf("signature on elements of %d bytes", elem.Size), "%016x", key.signature().at(21))
	}

	// Ranks refuse to join unless their tables are equal.
	table, err := schedule.NewTable("")
	if err != nil {
		t.Fatal(err)
	}
	r.Textf("default table", "%.8x", sha256.Sum256([]byte(table.String())))
	for kind := schedule.Barrier; kind <= schedule.Exscan; kind++ {
		r.Textf(fmt.Sprint("kind ", uint8(kind)), "%v", kind)
		for _, name := range schedule.Algorithms(kind) {
			if !kind.Parted() {
				r.Bytes(fmt.Sprint("sends of ", kind, " ", name), sends(t, kind, name))
			}
		}
	}
	r.Check(t)
}

// sends returns a digest of who sends how much to whom in an algorithm.
func sends(t *testing.T, kind schedule.Kind, algorithm string) []byte {
	table, err := schedule.NewTable(fmt.Sprint(kind, " * * ", algorithm))
	if err != nil {
		t.Fatal(err)
	}
	digest := sha256.New()
	for _, hosts := range [][]int{{0, 1}, {0, 0, 2, 2, 2}, {0, 0, 0, 0, 4, 4, 4, 4}} {
		for rank := range hosts {
			var plan schedule.Plan
			layout := schedule.Layout{Rank: rank, Size: len(hosts), Hosts: hosts}
			table.Build(&plan, layout, schedule.Shape{Kind: kind, Bytes: 8 * 43, Elem: 8}, nil)
			for _, step := range plan.Steps {
				if step.Action == schedule.Send {
					fmt.Fprintln(digest, rank, step.Peer, step.A.Len)
				}
			}
		}
	}
	return digest.Sum(nil)[:8]
}
