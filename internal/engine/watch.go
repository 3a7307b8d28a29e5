package engine

import "github.com/weft/weft/internal/wire"

// A receive in wire.Collective must name its source, so a group cannot listen for a rank
// that it has yet to hear of. It is told instead who has something for it.

// WatchCollectives has f hear of each message in wire.Collective that no receive awaits,
// whether it has arrived or its sender waits for credit. f runs as a Sink does.
func (q *Queue) WatchCollectives(f func(from *Peer, tag uint64)) { q.unexpected.watcher = f }

func (x *unexpectedIndex) notify(from *Peer, space wire.Space, tag uint64) {
	if space == wire.Collective && x.watcher != nil {
		x.watcher(from, tag)
	}
}

// Senders returns the source of each unexpected message that has a tag.
func (q *Queue) Senders(space wire.Space, tag uint64) (peers []*Peer) {
	for _, m := range q.unexpected.appendTo(nil, baseKey(0, space, nil, tag)) {
		peers = append(peers, m.From)
	}
	return peers
}
