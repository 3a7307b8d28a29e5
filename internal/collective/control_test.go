package collective

import (
	"reflect"
	"strings"
	"testing"
)

func FuzzControl(f *testing.F) {
	const size = 12
	for _, n := range []control{
		{kind: controlProbe, channel: 3, probe: probe{7, 9}},
		{kind: controlStop, calls: [Channels]uint64{1, 2}, last: true, rank: 11, reason: 1, text: "why"},
		{kind: controlVote, ranks: []byte{1, 2}},
		{kind: controlDecision, ranks: []byte{0, 8}, rank: 3, answer: true},
		{kind: controlLoss, rank: 2, reason: 1, orderly: true, text: "why"},
		{kind: controlIntroduction},
		{kind: controlRollCall, channel: 8, round: 2, absent: []absentee{{11, false, 7}, {3, true, 0}}},
	} {
		if got, err := parseControl(n.bytes(), size); err != nil || !reflect.DeepEqual(got, n) {
			f.Errorf("%+v came back as %+v: %v", n, got, err)
		}
		f.Add(n.bytes())
		f.Add(append(n.bytes(), "\x1b[2J"...))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		n, err := parseControl(b, size)
		if err == nil && (n.channel < 0 || n.channel >= Channels || n.rank < 0 || n.rank >= size || n.reason < 0 || n.reason >= len(reasons) ||
			n.ranks != nil && len(n.ranks) != 2 || strings.ContainsAny(n.text, "\x1b\n")) {
			t.Errorf("accepted %+v", n)
		}
	})
}
