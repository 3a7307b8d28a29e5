package weft

import (
	"cmp"
	"slices"
	"time"

	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/inspect"
)

// Pending is what waits on an endpoint at one moment, and what it holds. It marshals to JSON.
type Pending struct {
	Addr string // the endpoint's
	Rank int    // the endpoint's in its job, or -1

	Waiting []PendingItem // this side's operations, dials and collectives, oldest first
	Held    []PendingItem // messages that no receive has asked for, oldest first
	// Incomplete says that a list was cut off at 4,096 items.
	Incomplete bool
}

// PendingItem is one operation that waits, or one message that is held.
type PendingItem struct {
	// Op is "send", "recv", "probe", "read", "write", "atomic", "connect", the name of a
	// collective, or "message" for one that is held.
	Op          string
	Peer        string // its address; empty for a receive from anyone
	Rank        int    // the peer's, as [Join] numbered it, or -1
	Tag, Ignore Tag
	Len         int64         // in bytes; for a receive, of its buffer
	Age         time.Duration // to within a quarter of a second
	Reason      string        // what it waits for, in words
	// Missing is the ranks that had not called a collective when that was last logged,
	// as its own group numbers them.
	Missing []int `json:",omitempty"`
}

// Pending lists what waits and what is held. It holds up e's traffic in proportion to the lists.
// `weft doctor --pid` shows the same for a running process, and package weftdebug serves it over HTTP.
func (e *Endpoint) Pending() Pending {
	l := e.core().Pending()
	return Pending{Addr: e.Addr(), Rank: l.Rank, Waiting: pendingItems(l.Waiting), Held: pendingItems(l.Held), Incomplete: l.Incomplete}
}

func pendingItems(list []core.Pending) []PendingItem {
	items := make([]PendingItem, len(list))
	for i, it := range list {
		items[i] = PendingItem{it.Op, it.Peer, it.Rank, Tag(it.Tag), Tag(it.Ignore), it.Len, it.Age, it.Reason, it.Missing}
	}
	slices.SortStableFunc(items, func(a, b PendingItem) int { return cmp.Compare(b.Age, a.Age) })
	return items
}

// expose lets e be inspected until it is closed.
func (e *Endpoint) expose() {
	release, withdraw := core.KeepAges(), inspect.Add(func() any { return e.Pending() })
	e.core().OnClose(func() {
		withdraw()
		release()
	})
}
