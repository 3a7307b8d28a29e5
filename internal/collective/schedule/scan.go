package schedule

// doublingScan adds, at distance d, the sum of the d ranks before those that
// this rank already has.
func doublingScan(b builder) {
	through := b.in // the sum of those ranks and this one
	for d := 1; d < b.Size; d *= 2 {
		to, from := b.Rank+d, b.Rank-d
		if to >= b.Size {
			to = nobody
		}
		if from < 0 {
			b.sendPieces(to, through)
			continue
		}
		b.exchange(to, through, from, b.out, through, true)
		through = b.out
	}
	b.copy(b.out, through)
}

// doublingExscan moves every operand one rank up, and scans those.
func doublingExscan(b builder) {
	if b.Rank+1 < b.Size {
		b.send(b.Rank+1, b.in)
	}
	if b.Rank == 0 {
		return
	}
	before := b.scratch(b.in.Len)
	b.recv(b.Rank-1, before)
	b.wait()
	others := make([]int, b.Size-1)
	for i := range others {
		others[i] = i + 1
	}
	b = b.among(others, b.Rank-1)
	b.in = before
	doublingScan(b)
}

// chainScan passes a running sum from each rank to the next, piece by piece.
func chainScan(b builder) {
	last := b.Rank == b.Size-1
	if b.Rank == 0 {
		if !last {
			b.sendPieces(1, b.in)
		}
		if b.Kind == Scan {
			b.copy(b.out, b.in)
		}
		return
	}
	room := b.slots(b.in)
	var sums slots
	if b.Kind == Exscan && !last {
		sums = b.slots(b.in)
	}
	n := b.pieces(b.in)
	for k := 0; k <= n; k++ {
		earlier := b.mark()
		if k < n {
			b.recv(b.Rank-1, room.at(k, b.piece(b.in, k)))
		}
		if k == 0 {
			continue
		}
		b.waitFor(earlier)
		mine, sum := b.piece(b.in, k-1), b.piece(b.out, k-1)
		before := room.at(k-1, mine)
		if b.Kind == Scan {
			b.combine(sum, mine, before, true)
		} else {
			if !last {
				sum = sums.at(k-1, mine)
				b.combine(sum, mine, before, true)
			}
			b.copy(b.piece(b.out, k-1), before)
		}
		if !last {
			b.send(b.Rank+1, sum)
		}
	}
}
