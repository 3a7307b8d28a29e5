package conformance

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/ofi"
)

var collectiveFeatures = []feature{
	{"AVSets", "Address vector sets", avSets},
	{"Collectives", "`FI_COLLECTIVE`: each collective, several outstanding", everyCollective},
	{"Reductions", "`FI_COLLECTIVE`: each operation on each datatype, and the query", everyReduction},
	{"Subgroups", "`FI_COLLECTIVE`: overlapping groups, in any order of members", subgroups},
	{"CollectiveMisuse", "`FI_COLLECTIVE`: members that disagree, and misuse", collectiveMisuse},
	{"CollectiveLoss", "`FI_COLLECTIVE`: a member cancels or leaves, and the rest go on", collectiveLoss},
}

// member is an end that knows all the others, each under a number of its own choosing.
type member struct {
	*end
	eq    *ofi.EQ
	addrs []ofi.Addr // by index among the members
}

func (r *rig) members(n int, bind ofi.Flags) []*member {
	all := make([]*member, n)
	for i := range all {
		m := &member{addrs: make([]ofi.Addr, n)}
		m.end = r.open(setup{caps: ofi.CapCollective | ofi.CapMsg, bind: bind, before: func(e *end) {
			m.eq = keep(e.fabric.OpenEQ(ofi.EQAttr{}))(r)
			r.Cleanup(func() { _ = e.Close() })
			r.ok(e.BindEQ(m.eq))
		}})
		all[i] = m
	}
	for i, m := range all {
		for j := range n {
			m.addrs[(i+j)%n] = must(m.av.Insert(all[(i+j)%n].Name()))(r)
		}
	}
	return all
}

const joinContext = 99

func (r *rig) startJoin(m *member, indexes ...int) *ofi.Group {
	set := must(m.av.OpenSet(ofi.AVSetAttr{}))(r)
	defer set.Close()
	for _, i := range indexes {
		r.ok(set.Insert(m.addrs[i]))
	}
	return must(m.JoinCollective(set, joinContext))(r)
}

// joined returns the outcome of m's next join.
func (r *rig) joined(m *member) error {
	var event ofi.Event
	r.until("a join", func() bool {
		var err error
		if event, err = m.eq.Read(); errors.Is(err, ofi.EAVAIL) {
			event, err = m.eq.ReadErr()
		}
		return err == nil
	})
	equal(r, "the event", event.Kind, ofi.EventJoinComplete)
	equal(r, "the context", event.Context, joinContext)
	return event.Err
}

// join returns the groups of some members, by rank.
func (r *rig) join(all []*member, indexes ...int) (groups []*ofi.Group) {
	for _, i := range indexes {
		groups = append(groups, r.startJoin(all[i], indexes...))
	}
	for _, i := range indexes {
		r.ok(r.joined(all[i]))
	}
	return groups
}

func avSets(r *rig) {
	e := r.site(setup{caps: ofi.CapCollective})
	must(e.av.InsertSym("127.0.0.1", 1, 1, 8))(r)
	r.ok(e.av.Remove(3))
	open := func(attr ofi.AVSetAttr) *ofi.AVSet { return keep(e.av.OpenSet(attr))(r) }
	has := func(s *ofi.AVSet, want string) { equal(r, "the members", fmt.Sprint(s.Members()), want) }
	all, odd, set := open(ofi.AVSetAttr{Universe: true}), open(ofi.AVSetAttr{Start: 1, End: 7, Stride: 2}), open(ofi.AVSetAttr{})
	has(all, "[0 1 2 4 5 6 7]")
	has(odd, "[1 5 7]")
	r.ok(errors.Join(set.Insert(6), set.Insert(5), set.Insert(0), set.Union(odd), set.Remove(0), set.Union(set)))
	has(set, "[6 5 1 7]")
	r.ok(errors.Join(all.Diff(set), set.Intersect(odd)))
	has(all, "[0 2 4]")
	has(set, "[5 1 7]")
	for _, err := range []error{set.Insert(5), set.Insert(3), set.Remove(6), set.Union(nil)} {
		r.refused(err, ofi.EINVAL)
	}
	_, err := e.av.OpenSet(ofi.AVSetAttr{Start: 2, End: 1, Stride: 1})
	r.refused(err, ofi.EINVAL)
	r.refused(e.av.Close(), ofi.EBUSY)
	r.ok(odd.Close())
	r.refused(set.Diff(odd), ofi.EOPBADSTATE)
}

func everyCollective(r *rig) {
	const n, root = 3, 1
	all := r.members(n, 0)
	groups := r.join(all, 0, 1, 2)
	for _, size := range []int{0, 8, 70_000} {
		var ins, firsts [n][]byte // each member's input, and its first block
		xor := make([]byte, n*size)
		for i := range ins {
			ins[i] = pattern(n*size, uint64(i))
			firsts[i] = ins[i][:size]
			for j, b := range ins[i] {
				xor[j] ^= b
			}
		}
		var gots, wants [n][][]byte
		for i, g := range groups {
			block := func(b []byte) []byte { return b[i*size:][:size] }
			result := func(want []byte, rooted bool) []byte {
				if rooted && i != root {
					want = nil
				}
				gots[i], wants[i] = append(gots[i], make([]byte, len(want))), append(wants[i], want)
				return gots[i][len(gots[i])-1]
			}
			at, in, shared := all[i].addrs[root], ins[i], result(ins[root], false)
			copy(shared, in)
			r.ok(errors.Join(
				g.Barrier(0, 0),
				g.Broadcast(shared, at, ofi.Uint64, 0, 1),
				g.Alltoall(in, result(slices.Concat(block(ins[0]), block(ins[1]), block(ins[2])), false), ofi.Uint64, 0, 2),
				g.Allreduce(in, result(xor, false), ofi.Uint64, ofi.AtomicBXor, 0, 3),
				g.Allgather(firsts[i], result(slices.Concat(firsts[:]...), false), ofi.Uint64, 0, 4),
				g.ReduceScatter(in, result(block(xor), false), ofi.Uint64, ofi.AtomicBXor, 0, 5),
				g.Reduce(in, result(xor, true), at, ofi.Uint64, ofi.AtomicBXor, 0, 6),
				g.Scatter(in, result(block(ins[root]), false), at, ofi.Uint64, 0, 7),
				g.Gather(firsts[i], result(slices.Concat(firsts[:]...), true), at, ofi.Uint64, 0, 8),
			))
			if i < n-1 {
				r.empty(all[i].tx) // the barrier waits for the last
			}
		}
		for i, m := range all {
			for context := range uint64(9) {
				equal(r, "the flags", r.done(m.tx, context).Flags, ofi.FlagCollective)
			}
			for k, want := range wants[i] {
				r.same(gots[i][k], want)
			}
		}
	}
	all[0].peer = all[0].addrs[2]
	r.pass(all[0].end, all[2].end, 8) // messages match apart
}

func everyReduction(r *rig) {
	all := r.members(2, ofi.FlagSelectiveCompletion)
	groups := r.join(all, 0, 1)
	const integers, reals, complexes = ofi.AtomicBXor + 1, ofi.AtomicProd + 1, ofi.AtomicMin
	reduceAll(r, all, groups, integers, func(n int) int8 { return int8(n) })
	reduceAll(r, all, groups, integers, func(n int) uint8 { return uint8(n) })
	reduceAll(r, all, groups, integers, func(n int) int16 { return int16(n) })
	reduceAll(r, all, groups, integers, func(n int) uint16 { return uint16(n) })
	reduceAll(r, all, groups, integers, func(n int) int32 { return int32(n) })
	reduceAll(r, all, groups, integers, func(n int) uint32 { return uint32(n) })
	reduceAll(r, all, groups, integers, func(n int) int64 { return int64(n) })
	reduceAll(r, all, groups, integers, func(n int) uint64 { return uint64(n) })
	reduceAll(r, all, groups, reals, func(n int) float32 { return float32(n) })
	reduceAll(r, all, groups, reals, func(n int) float64 { return float64(n) })
	reduceAll(r, all, groups, complexes, func(n int) complex64 { return complex(float32(n), 0) })
	reduceAll(r, all, groups, complexes, func(n int) complex128 { return complex(float64(n), 0) })
	for t, want := range map[ofi.Datatype][3]uint16{ofi.Float16: {0x3c00, 0x4000, 0x4200}, ofi.BFloat16: {0x3f80, 0x4000, 0x4040}} { // 1 + 2 = 3
		values := want
		for i, g := range groups {
			r.ok(g.Allreduce(ofi.BytesOf(values[i:i+1]), ofi.BytesOf(values[i:i+1]), t, ofi.AtomicSum, ofi.FlagCompletion, 3))
		}
		for i, m := range all {
			r.done(m.tx, 3)
			equal(r, fmt.Sprint("the sum of ", t), values[i], want[2])
		}
		r.refused(groups[0].Allreduce(nil, nil, t, ofi.AtomicBOr, 0, 3), ofi.EOPNOTSUPP)
	}
}

// reduceAll combines 6 with 3 and with 0, by each operation that the query admits.
// Those must include the ones below least, the sum and the product.
func reduceAll[T ofi.Number](r *rig, all []*member, groups []*ofi.Group, least ofi.AtomicOp, of func(int) T) {
	t := ofi.DatatypeOf[T]()
	wants := [][2]int{{3, 0}, {6, 6}, {9, 6}, {18, 0}, {1, 1}, {1, 0}, {7, 6}, {2, 0}, {0, 1}, {5, 6}}
	for op := ofi.AtomicMin; op <= ofi.AtomicMSwap; op++ {
		values := [][]T{{of(6), of(6)}, {of(3), of(0)}}
		post := func(i int) error {
			return groups[i].Allreduce(ofi.BytesOf(values[i]), ofi.BytesOf(values[i]), t, op, 0, 1)
		}
		attr, err := all[0].domain.QueryCollective(ofi.CollectiveAllreduce, op, t)
		if err != nil && op >= least && op != ofi.AtomicSum && op != ofi.AtomicProd {
			r.refused(err, ofi.EOPNOTSUPP)
			r.refused(post(0), ofi.EOPNOTSUPP)
			continue
		}
		r.ok(errors.Join(err, post(0), post(1), groups[0].Barrier(ofi.FlagCompletion, 2), groups[1].Barrier(ofi.FlagCompletion, 2)))
		equal(r, "the size", attr.Size, t.Size())
		for i, m := range all {
			r.done(m.tx, 2)
			equal(r, fmt.Sprint(op, " on ", t), [2]T(values[i]), [2]T{of(wants[op][0]), of(wants[op][1])})
		}
	}
}

func subgroups(r *rig) {
	all := r.members(3, 0)
	lists := [][]int{{2, 0}, {0, 1, 2}, {2, 0}, {1}}
	groups := make([][]*ofi.Group, len(lists))
	for k, list := range lists { // the joins are outstanding together
		for _, i := range list {
			groups[k] = append(groups[k], r.startJoin(all[i], list...))
		}
	}
	members := slices.Concat(lists...)
	for _, i := range members {
		r.ok(r.joined(all[i]))
	}
	gots, wants := make([]byte, 0, 32), []byte(nil) // gots never moves
	for turn := range 2 * len(lists) {              // first ranks take the groups forwards, and the others backwards
		k := min(turn, 2*len(lists)-1-turn)
		for rank, i := range lists[k] {
			if (rank == 0) == (turn < len(lists)) {
				from := len(gots)
				for _, j := range lists[k] {
					gots, wants = append(gots, 0), append(wants, byte(10*k+j))
				}
				r.ok(groups[k][rank].Allgather([]byte{byte(10*k + i)}, gots[from:], ofi.Uint8, 0, 1))
			}
		}
	}
	for _, i := range members {
		r.done(all[i].tx, 1)
	}
	r.same(gots, wants)
}

func collectiveMisuse(r *rig) {
	all := r.members(2, 0)
	a, b := all[0], all[1]
	unjoined := r.startJoin(a, 0, 1)
	r.refused(unjoined.Barrier(0, 1), ofi.EOPBADSTATE)
	r.startJoin(b, 1, 0)
	r.refused(r.joined(a), ofi.EINVAL)
	r.refused(r.joined(b), ofi.EINVAL)
	_, err := a.JoinCollective(keep(a.av.OpenSet(ofi.AVSetAttr{Start: a.addrs[1], End: a.addrs[1], Stride: 1}))(r), 1)
	r.refused(err, ofi.EINVAL)
	_, err = r.open(setup{caps: ofi.CapMsg}).JoinCollective(nil, 1)
	r.refused(err, ofi.EOPNOTSUPP)
	_, err = r.open(setup{caps: ofi.CapCollective}).JoinCollective(nil, 1)
	r.refused(err, ofi.ENOEQ)

	groups, buf := r.join(all, 0, 1), make([]byte, 32)
	r.refused(groups[0].Broadcast(buf, 7, ofi.Uint8, 0, 1), ofi.EINVAL)
	r.refused(groups[0].Broadcast(buf[:7], 0, ofi.Uint32, 0, 1), ofi.EINVAL)
	r.refused(groups[0].Allgather(buf[:8], buf[8:], ofi.Uint8, 0, 1), ofi.EINVAL)
	r.refused(groups[0].Barrier(ofi.FlagInject, 1), ofi.EBADFLAGS)
	r.ok(errors.Join(groups[0].Barrier(0, 2), groups[1].Barrier(0, 2))) // none of that broke it
	r.ok(errors.Join(groups[0].Allreduce(buf[:8], buf[:8], ofi.Int64, ofi.AtomicSum, 0, 3), groups[1].Allreduce(buf[8:16], buf[8:16], ofi.Float64, ofi.AtomicSum, 0, 3)))
	for _, m := range all {
		r.done(m.tx, 2)
		r.failed(m.tx, 3, ofi.EINVAL)
	}
	r.ok(groups[0].Close())
	r.refused(groups[0].Barrier(0, 4), ofi.EOPBADSTATE)
}

func collectiveLoss(r *rig) {
	all := r.members(3, 0)
	blames := func(m *member, name string) {
		e, _ := errors.AsType[*ofi.Error](r.next(m.tx).Err)
		if e == nil || e.Peer != name || e.Code != ofi.ECANCELED && e.Code != ofi.ECONNRESET {
			r.Fatalf("got the error %v, want one that names %s", e, name)
		}
	}
	groups := r.join(all, 0, 1, 2)
	r.ok(errors.Join(groups[0].Barrier(0, 1), groups[1].Barrier(0, 1), all[1].Cancel(1), groups[2].Barrier(0, 1), groups[2].Barrier(0, 2)))
	r.next(all[2].tx) // all had entered this one, so it may pass
	r.next(all[0].tx)
	blames(all[2], all[1].Name())
	r.failed(all[1].tx, 1, ofi.ECANCELED)

	groups = r.join(all, 0, 1, 2)
	name := all[2].Name()
	r.ok(errors.Join(groups[0].Barrier(0, 3), groups[1].Barrier(0, 3), all[2].Close()))
	blames(all[0], name)
	blames(all[1], name)
	for i, g := range r.join(all, 0, 1) {
		r.ok(g.Barrier(0, uint64(4+i)))
	}
	r.done(all[0].tx, 4)
	r.done(all[1].tx, 5)
}
