package core

import (
	"github.com/weft/weft/internal/engine"
	"github.com/weft/weft/internal/mem"
)

// Block is a run of a peer's region, and the local bytes that go with it.
type Block struct {
	Key    uint64
	Offset int64 // not negative
	Host   []byte
	Span   mem.Span // unless nil, it takes the place of Host
	index  int      // in the caller's list
}

func (b *Block) len() int64 {
	if b.Span != nil {
		return b.Span.Len()
	}
	return int64(len(b.Host))
}

// Batch is Blocks that have been made ready to move. It never changes, so any number of
// transfers can share it, in either direction and to any peer.
type Batch struct {
	blocks []Block // those of one key are together
	lists  []blockList
	total  int64
	queues map[any]mem.Queued // see batch_order.go
}

// blockList is some of a Batch's blocks that one request can name: they have one key, and their
// local bytes are of one kind.
type blockList struct {
	from, to  int        // in Batch.blocks
	remote    mem.Ranges // with neighbours merged
	low, high uint64     // the bounds of those
	runs      [][]byte   // the local bytes, with neighbours merged
	span      mem.Span   // or these
}

// A list ends at maxListBytes or maxListBlocks, even if it has room for more ranges. That
// bounds the work of finding a block in it, and of finding its bad block.
const (
	maxListBytes  = 4 << 20
	maxListBlocks = 4096
)

// NewBatch prepares blocks, and keeps the slice. It needs no lock.
func NewBatch(blocks []Block) *Batch {
	for i := range blocks {
		blocks[i].index = i
	}
	b := &Batch{blocks: groupByKey(blocks)}
	// The lists share two allocations.
	ranges, runs := make(mem.Ranges, len(blocks)), make([][]byte, len(blocks))
	for from := 0; from < len(blocks); {
		l := b.cut(from, ranges[:0], runs[:0])
		b.lists, b.total = append(b.lists, l), b.total+l.remote.Len()
		from, ranges, runs = l.to, ranges[len(l.remote):], runs[len(l.runs):]
	}
	b.findQueues()
	return b
}

// groupByKey brings the blocks of each key together, and otherwise keeps their order.
func groupByKey(blocks []Block) []Block {
	mixed := false
	for i := range blocks {
		mixed = mixed || blocks[i].Key != blocks[0].Key
	}
	if !mixed {
		return blocks
	}
	var keys []uint64
	places := make(map[uint64]int)
	for i := range blocks {
		if places[blocks[i].Key] == 0 {
			keys = append(keys, blocks[i].Key)
		}
		places[blocks[i].Key]++
	}
	next := 0
	for _, key := range keys {
		places[key], next = next, next+places[key]
	}
	grouped := make([]Block, len(blocks))
	for _, block := range blocks {
		grouped[places[block.Key]] = block
		places[block.Key]++
	}
	return grouped
}

// cut returns the list that starts at block from. It appends to ranges and runs.
func (b *Batch) cut(from int, ranges mem.Ranges, runs [][]byte) blockList {
	first := &b.blocks[from]
	l := blockList{from: from, to: from, remote: ranges, runs: runs, low: uint64(first.Offset)}
	var spans []mem.Span
	for ; l.to < len(b.blocks); l.to++ {
		block := &b.blocks[l.to]
		n := block.len()
		full := len(l.remote) == engine.MaxRanges || l.to-from == maxListBlocks || n > maxListBytes-l.remote.Len()
		if l.to > from && (full || !first.sharesListWith(block)) {
			break
		}
		l.remote = l.remote.Add(block.Offset, n)
		l.low, l.high = min(l.low, uint64(block.Offset)), max(l.high, uint64(block.Offset)+uint64(n))
		last := len(l.runs) - 1
		switch {
		case block.Span != nil:
			spans = append(spans, block.Span)
		case last >= 0 && adjoins(l.runs[last], block.Host):
			l.runs[last] = l.runs[last][:len(l.runs[last])+len(block.Host)]
		default:
			l.runs = append(l.runs, block.Host)
		}
	}
	l.span = first.Span
	if len(spans) > 1 {
		l.span = first.Span.(mem.Gatherer).Gather(spans)
	}
	return l
}

func (b *Block) sharesListWith(other *Block) bool {
	if b.Span == nil || other.Span == nil {
		return b.Key == other.Key && b.Span == nil && other.Span == nil
	}
	gatherer, ok := b.Span.(mem.Gatherer)
	return ok && b.Key == other.Key && gatherer.Joins(other.Span)
}

// adjoins reports whether a can be extended over b.
func adjoins(a, b []byte) bool {
	return cap(a)-len(a) >= len(b) && mem.Address(a)+uintptr(len(a)) == mem.Address(b)
}

// Len returns how many bytes the Batch moves.
func (b *Batch) Len() int64 { return b.total }

// Blocks returns how many Blocks it was made of.
func (b *Batch) Blocks() int { return len(b.blocks) }

// Ranges returns how many runs of the peer's memory are left once neighbours are merged.
func (b *Batch) Ranges() (n int) {
	for i := range b.lists {
		n += len(b.lists[i].remote)
	}
	return n
}
