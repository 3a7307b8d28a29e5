package schedule

import (
	"math/bits"
	"slices"
)

// A tree is one rank's place in a tree over all ranks. Every subtree is a run of
// consecutive ranks, so a reduction keeps their order and a gather needs no
// rearranging, wherever the root is.
type tree struct {
	subtree
	parent   int
	children []subtree // each adjoins this rank and the children before it
}

// subtree is the ranks from lo up to hi, which root speaks for.
type subtree struct{ root, lo, hi int }

// binomial halves the ranks again and again: its height is log2(Size).
func binomial(b *builder) tree {
	t := tree{parent: nobody}
	s := subtree{b.Root, 0, b.Size}
	t.subtree = s
	for s.hi-s.lo > 1 {
		mid := s.lo + 1<<(bits.Len(uint(s.hi-s.lo-1))-1)
		kept, other := subtree{s.root, s.lo, mid}, subtree{mid, mid, s.hi}
		if s.root >= mid {
			kept, other = subtree{s.root, mid, s.hi}, subtree{s.lo, s.lo, mid}
		}
		if other.root == b.Rank {
			t.parent, t.subtree = s.root, other
		}
		if s.root == b.Rank {
			t.children = append(t.children, other)
		}
		s = kept
		if other.lo <= b.Rank && b.Rank < other.hi {
			s = other
		}
	}
	slices.Reverse(t.children)
	return t
}

// star makes every other rank a child of the root.
func star(b *builder) tree {
	if b.Rank != b.Root {
		return tree{subtree: subtree{b.Rank, b.Rank, b.Rank + 1}, parent: b.Root}
	}
	t := tree{subtree: subtree{b.Root, 0, b.Size}, parent: nobody}
	for r := b.Root - 1; r >= 0; r-- {
		t.children = append(t.children, subtree{r, r, r + 1})
	}
	for r := b.Root + 1; r < b.Size; r++ {
		t.children = append(t.children, subtree{r, r, r + 1})
	}
	return t
}

// chain links each rank to its neighbour, outwards from the root. Every link
// carries the data once, which suits a long pipeline.
func chain(b *builder) tree {
	t := tree{subtree: subtree{b.Rank, 0, b.Size}, parent: nobody}
	if b.Rank > b.Root {
		t.parent, t.lo = b.Rank-1, b.Rank
	} else if b.Rank > 0 {
		t.children = append(t.children, subtree{b.Rank - 1, 0, b.Rank})
	}
	if b.Rank < b.Root {
		t.parent, t.hi = b.Rank+1, b.Rank+1
	} else if b.Rank+1 < b.Size {
		t.children = append(t.children, subtree{b.Rank + 1, b.Rank + 1, b.Size})
	}
	return t
}

// over returns the algorithm that runs a collective over a kind of tree.
func over(shape func(*builder) tree, collective func(builder, tree)) func(builder) {
	return func(b builder) { collective(b, shape(&b)) }
}

func treeBroadcast(b builder, t tree) {
	n := b.pieces(b.out)
	for k := 0; k <= n; k++ {
		earlier := b.mark()
		if k < n && t.parent != nobody {
			b.recv(t.parent, b.piece(b.out, k))
		}
		if k == 0 {
			continue
		}
		if t.parent != nobody {
			b.waitFor(earlier)
		} else {
			b.waitFor(earlier - min(k-1, 1)*len(t.children)) // the root stays two pieces ahead
		}
		for _, c := range slices.Backward(t.children) {
			b.send(c.root, b.piece(b.out, k-1))
		}
	}
}

func treeReduce(b builder, t tree) {
	if len(t.children) == 0 {
		if t.parent == nobody {
			b.copy(b.out, b.in)
		} else {
			b.sendPieces(t.parent, b.in)
		}
		return
	}
	rooms := make([]slots, len(t.children))
	for i := range rooms {
		rooms[i] = b.slots(b.in)
	}
	var sums slots
	if t.parent != nobody {
		sums = b.slots(b.in)
	}
	n := b.pieces(b.in)
	for k := 0; k <= n; k++ {
		earlier := b.mark()
		for i := 0; k < n && i < len(rooms); i++ {
			b.recv(t.children[i].root, rooms[i].at(k, b.piece(b.in, k)))
		}
		if k == 0 {
			continue
		}
		b.waitFor(earlier)
		mine, sum := b.piece(b.in, k-1), b.piece(b.out, k-1)
		if t.parent != nobody {
			sum = sums.at(k-1, mine)
		}
		for i, c := range t.children {
			b.combine(sum, mine, rooms[i].at(k-1, sum), c.root < b.Rank)
			mine = sum
		}
		if t.parent != nobody {
			b.send(t.parent, sum)
		}
	}
}

// blocksOf returns the blocks of s, out of all, which holds those of t.
func (b *builder) blocksOf(s subtree, t tree, all Span) Span {
	return all.slice(int64(s.lo-t.lo)*b.Bytes, int64(s.hi-t.lo)*b.Bytes)
}

func binomialGather(b builder) {
	t, all := binomial(&b), b.out
	if t.parent != nobody {
		if len(t.children) == 0 {
			b.send(t.parent, b.in)
			return
		}
		all = b.scratch(int64(t.hi-t.lo) * b.Bytes)
	}
	for _, c := range t.children {
		b.recv(c.root, b.blocksOf(c, t, all))
	}
	b.copy(b.blocksOf(subtree{lo: b.Rank, hi: b.Rank + 1}, t, all), b.in)
	if t.parent != nobody {
		b.wait()
		b.send(t.parent, all)
	}
}

func binomialScatter(b builder) {
	t, all := binomial(&b), b.in
	if t.parent != nobody {
		if len(t.children) == 0 {
			b.recv(t.parent, b.out)
			return
		}
		all = b.scratch(int64(t.hi-t.lo) * b.Bytes)
		b.recv(t.parent, all)
		b.wait()
	}
	for _, c := range slices.Backward(t.children) {
		b.send(c.root, b.blocksOf(c, t, all))
	}
	b.copy(b.out, b.blocksOf(subtree{lo: b.Rank, hi: b.Rank + 1}, t, all))
}

func directGather(b builder) {
	if b.Rank != b.Root {
		b.send(b.Root, b.in)
		return
	}
	for d := 1; d < b.Size; d++ {
		b.recv(b.around(d), b.outBlock(b.around(d)))
	}
	b.copy(b.outBlock(b.Rank), b.in)
}

func directScatter(b builder) {
	if b.Rank != b.Root {
		b.recv(b.Root, b.out)
		return
	}
	for d := 1; d < b.Size; d++ {
		b.send(b.around(d), b.inBlock(b.around(d)))
	}
	b.copy(b.out, b.inBlock(b.Rank))
}
