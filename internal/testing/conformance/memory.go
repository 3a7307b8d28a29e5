package conformance

import (
	"bytes"
	"errors"

	"github.com/weft/weft/ofi"
)

var memoryFeatures = []feature{
	{"RMA", "`FI_RMA`: read and write", rma},
	{"RMAVectors", "`FI_RMA`: local and remote vectors", rmaVectors},
	{"RMAData", "`FI_RMA`: inject, remote CQ data", rmaData},
	{"BadAccessChangesNothing", "A wrong key, right or range fails, and changes nothing", badAccess},
	{"RMAEvent", "`FI_RMA_EVENT`, on endpoints and regions", rmaEvent},
	{"MRBasic", "`FI_MR_BASIC`", mrBasic},
	{"MRScalable", "`FI_MR_SCALABLE`, vectored", mrScalable},
}

// regions returns two regions of a size, which local peers reach in different ways.
func (r *rig) regions(e *end, size int) []*ofi.MR {
	return []*ofi.MR{keep(e.domain.Register(make([]byte, size), remote, 1))(r), keep(e.domain.Alloc(size, remote, 2))(r)}
}

// contents returns a copy of a region's bytes.
func (r *rig) contents(mr *ofi.MR) []byte {
	r.poll()
	defer r.poll()
	return bytes.Clone(mr.Bytes())
}

func rma(r *rig) {
	a, b := r.pair(ofi.CapRMA)
	for _, mr := range r.regions(b, large+3) {
		for _, size := range sizes {
			sent, got := pattern(size, 5), make([]byte, size)
			r.ok(a.Write(sent, a.peer, 3, mr.Key(), 1))
			equal(r, "the flags", r.done(a.tx, 1).Flags, ofi.FlagRMA|ofi.FlagWrite)
			r.same(r.contents(mr)[3:][:size], sent)
			r.ok(a.Read(got, a.peer, 3, mr.Key(), 2))
			equal(r, "the flags", r.done(a.tx, 2).Flags, ofi.FlagRMA|ofi.FlagRead)
			r.same(got, sent)
		}
	}
	r.empty(b.rx)
}

func rmaVectors(r *rig) {
	a, b := r.pair(ofi.CapRMA)
	mrs := r.regions(b, large)
	for _, size := range sizes {
		sent, got, n := pattern(size, 6), make([]byte, size), size/3
		r.ok(a.WriteV(cut(sent), a.peer, 0, 1, 1))
		r.done(a.tx, 1)
		r.ok(a.ReadV(cut(got), a.peer, 0, 1, 2))
		r.done(a.tx, 2)
		r.same(got, sent)

		clear(got)
		ranges := []ofi.RMAIOV{{Addr: 9, Len: n, Key: 2}, {Key: 2}, {Addr: 1, Len: size - n, Key: 1}}
		r.ok(a.WriteMsg(&ofi.RMAMsg{IOV: cut(sent), Addr: a.peer, Remote: ranges, Context: 3}, 0))
		r.done(a.tx, 3)
		r.same(append(r.contents(mrs[1])[9:][:n], r.contents(mrs[0])[1:][:size-n]...), sent)
		r.ok(a.ReadMsg(&ofi.RMAMsg{IOV: iov(got), Addr: a.peer, Remote: ranges, Context: 4}, 0))
		r.done(a.tx, 4)
		r.same(got, sent)
	}
	ranges := []ofi.RMAIOV{{Len: 1, Key: 3}, {Len: 1, Key: 1}}
	r.ok(a.ReadMsg(&ofi.RMAMsg{IOV: iov(make([]byte, 2)), Addr: a.peer, Remote: ranges, Context: 5}, 0))
	r.failed(a.tx, 5, ofi.EACCES)
	r.empty(a.tx)
}

func rmaData(r *rig) {
	a, b := r.pair(ofi.CapRMA | ofi.CapMsg)
	r.ok(b.Recv(nil, anyone, 9)) // which no write takes
	for _, mr := range r.regions(b, large) {
		sent := pattern(large, 7)
		r.ok(a.WriteData(sent, 41, a.peer, 0, mr.Key(), 1))
		entry := r.done(b.rx, 0)
		equal(r, "the flags", entry.Flags, ofi.FlagRMA|ofi.FlagRemoteWrite|ofi.FlagRemoteCQData)
		equal(r, "the data", entry.Data, 41)
		r.same(r.contents(mr), sent)
		r.done(a.tx, 1)

		word := []byte("one ")
		r.ok(a.InjectWrite(word, a.peer, 0, mr.Key()))
		copy(word, "two ")
		r.ok(a.InjectWriteData(word, 42, a.peer, 4, mr.Key()))
		clear(word)
		equal(r, "the data", r.done(b.rx, 0).Data, 42)
		r.same(r.contents(mr)[:8], []byte("one two "))
		r.empty(a.tx)

		for _, size := range []int{4, large / 2} { // data says that every range was written
			m := ofi.RMAMsg{IOV: iov(sent[:2*size]), Addr: a.peer, Remote: []ofi.RMAIOV{{Len: size, Key: 99}, {Len: size, Key: mr.Key()}}, Data: 43, Context: 2}
			r.ok(a.WriteMsg(&m, ofi.FlagRemoteCQData))
			r.failed(a.tx, 2, ofi.EACCES)
			m.Remote[0].Key, m.Data = mr.Key(), 44
			r.ok(a.WriteMsg(&m, ofi.FlagRemoteCQData))
			equal(r, "the data", r.done(b.rx, 0).Data, 44)
			r.done(a.tx, 2)
		}
	}
}

func badAccess(r *rig) {
	a, b := r.pair(ofi.CapRMA | ofi.CapMsg)
	readOnly := keep(b.domain.Alloc(8, ofi.FlagRemoteRead, 3))(r)
	mrs := r.regions(b, 8)
	denied := func(size int, addr, key uint64) {
		r.Helper()
		r.ok(a.Write(pattern(size, 8), a.peer, addr, key, 1))
		r.failed(a.tx, 1, ofi.EACCES)
	}
	for _, mr := range append(mrs, readOnly) {
		r.ok(a.Read(make([]byte, 8), a.peer, 0, mr.Key(), 2)) // which maps it, where that can be
		r.done(a.tx, 2)
		denied(9, 0, mr.Key())
		denied(large, 0, mr.Key())
		denied(2, 1<<64-1, mr.Key())
		denied(8, 0, 99)
		denied(8, 0, readOnly.Key())
		r.same(r.contents(mr), make([]byte, 8))
	}
	for _, mr := range mrs {
		r.ok(mr.Close())
		denied(8, 0, mr.Key())
	}
	r.ok(a.InjectWrite([]byte{1}, a.peer, 0, 99))
	r.failed(a.tx, 0, ofi.EACCES)
	r.pass(a, b, 1)
}

func rmaEvent(r *rig) {
	const caps = ofi.CapRMA | ofi.CapAtomic | ofi.CapRMAEvent
	var reads, writes *ofi.Counter
	a := r.open(setup{caps: caps})
	b := r.open(setup{caps: caps, before: func(e *end) {
		reads, writes = r.counter(e), r.counter(e)
		r.ok(errors.Join(e.BindCounter(reads, ofi.FlagRemoteRead), e.BindCounter(writes, ofi.FlagRemoteWrite)))
	}})
	r.introduce(a, b)
	ofRegion := r.counter(b)
	r.ok(r.regions(b, large)[1].BindCounter(ofRegion, ofi.FlagRemoteWrite))
	one, two := []uint64{1}, []ofi.RMAIOV{{Len: 4, Key: 2}, {Addr: 8, Len: 4, Key: 2}}
	for key := range uint64(2) {
		r.ok(errors.Join(
			a.Write(make([]byte, large), a.peer, 0, key+1, 1), a.Read(make([]byte, 8), a.peer, 0, key+1, 2),
			ofi.Atomic(a.Endpoint, ofi.AtomicSum, one, a.peer, 0, key+1, 3),
			ofi.FetchAtomic(a.Endpoint, ofi.AtomicSum, one, make([]uint64, 1), a.peer, 0, key+1, 4)))
		r.all(a.tx, 4)
	}
	r.ok(a.WriteMsg(&ofi.RMAMsg{IOV: iov(make([]byte, 8)), Addr: a.peer, Remote: two, Context: 5}, 0)) // it counts once
	r.done(a.tx, 5)
	equal(r, "reads, writes, and the region's writes", [3]uint64{reads.Read(), writes.Read(), ofRegion.Read()}, [3]uint64{4, 5, 4})
	r.empty(b.rx)
}

func (r *rig) registering(mode ofi.MRMode) (a, b *end) {
	a, b = r.pairOf(setup{caps: ofi.CapRMA, hints: func(i *ofi.Info) { i.Domain.MRMode = mode }})
	equal(r, "the mode", b.info.Domain.MRMode, mode)
	return a, b
}

func mrBasic(r *rig) {
	a, b := r.registering(ofi.MRBasic)
	buf := make([]byte, 16)
	whole, half := keep(b.domain.Register(buf, remote, 7))(r), keep(b.domain.Register(buf[8:], remote, 7))(r)
	equal(r, "the distance between their addresses", half.Base()-whole.Base(), 8)
	r.ok(a.Write([]byte{1}, a.peer, half.Base()+1, half.Key(), 1))
	r.done(a.tx, 1)
	equal(r, "the byte", r.contents(whole)[9], 1)
	for _, addr := range []uint64{0, whole.Base()} {
		r.ok(a.Write([]byte{1}, a.peer, addr, half.Key(), 2))
		r.failed(a.tx, 2, ofi.EACCES)
	}
}

func mrScalable(r *rig) {
	a, b := r.registering(ofi.MRScalable)
	one, two := make([]byte, 3), make([]byte, large)
	mr := keep(b.domain.RegisterAttr(ofi.MRAttr{IOV: iov(one, nil, two), Access: remote, Key: 1 << 60}))(r)
	equal(r, "the key", mr.Key(), 1<<60)
	_, err := b.domain.Register(one, remote, 1<<60)
	r.refused(err, ofi.ENOKEY)
	sent := pattern(large+2, 9)
	r.ok(a.Write(sent, a.peer, 1, 1<<60, 1))
	r.done(a.tx, 1)
	r.ok(mr.Close())
	r.same(append(one[1:], two...), sent)
	keep(b.domain.Register(one, remote, 1<<60))(r)
}
