package conformance

import (
	"cmp"
	"errors"
	"net"
	"strings"
	"sync"

	"github.com/weft/weft/internal/testing/testenv"
	"github.com/weft/weft/ofi"
)

var endpointFeatures = []feature{
	{"RDM", "`FI_EP_RDM`, also to itself", func(r *rig) { connectionless(r, ofi.EPRDM) }},
	{"DGRAM", "`FI_EP_DGRAM`", func(r *rig) { connectionless(r, ofi.EPDgram) }},
	{"CapsAreEnforced", "`FI_SEND`, `FI_RECV`, `FI_READ`, `FI_WRITE` and the remote two, enforced", capsAreEnforced},
	{"ModesAreNeverRequired", "Modes accepted, and none required", modesAreNeverRequired},
	{"ThreadSafe", "`FI_THREAD_SAFE`", threadSafe},
	{"AuthKey", "Authorization key", authKey},
	{"MisuseIsExplained", "Misuse gives the manual's code, and a reason", misuseIsExplained},
	{"CloseDeliversWhatCompleted", "A completed send outlives `fi_close`", closeDelivers},
	{"LostPeer", "A lost peer fails what waits on it; its successor is reached", lostPeer},
}

func connectionless(r *rig, kind ofi.EPType) {
	a, b := r.pairOf(setup{caps: ofi.CapMsg, kind: kind})
	for _, size := range []int{0, 1, 1000} {
		r.pass(a, b, size)
		r.pass(b, a, size)
	}
	a.peer = must(a.av.Insert(a.Name()))(r)
	r.pass(a, a, 100)
}

func capsAreEnforced(r *rig) {
	const kinds = ofi.CapMsg | ofi.CapRMA | ofi.CapAtomic
	a := r.open(setup{caps: kinds | ofi.CapSend | ofi.CapRead | ofi.CapWrite})
	buf, word := make([]byte, 8), make([]uint64, 1)
	r.refused(a.Recv(buf, anyone, 0), ofi.EOPNOTSUPP)
	r.refused(a.TSend(buf, 0, 0, 0), ofi.EOPNOTSUPP)
	r.refused(a.SendMsg(&ofi.Msg{}, ofi.FlagFence), ofi.EOPNOTSUPP)
	for _, side := range []ofi.Caps{ofi.CapRemoteRead, ofi.CapRemoteWrite} {
		b := r.open(setup{caps: kinds | ofi.CapRecv | side})
		r.introduce(a, b)
		r.refused(b.Inject(buf, b.peer), ofi.EOPNOTSUPP)
		r.refused(b.Read(buf, b.peer, 0, 0, 0), ofi.EOPNOTSUPP)
		r.refused(b.Write(buf, b.peer, 0, 0, 0), ofi.EOPNOTSUPP)
		r.refused(ofi.Atomic(b.Endpoint, ofi.AtomicSum, word, b.peer, 0, 0, 0), ofi.EOPNOTSUPP)
		r.pass(a, b, 8)
		keep(b.domain.Alloc(8, remote, 1))(r)
		allowed, denied := a.Read, a.Write
		if side == ofi.CapRemoteWrite {
			allowed, denied = denied, allowed
		}
		r.ok(allowed(buf, a.peer, 0, 1, 1))
		r.done(a.tx, 1)
		r.ok(denied(buf, a.peer, 0, 1, 2))
		r.failed(a.tx, 2, ofi.EACCES)
	}
}

func modesAreNeverRequired(r *rig) {
	a, b := r.pairOf(setup{caps: ofi.CapMsg, hints: func(i *ofi.Info) {
		i.Mode = ofi.ModeContext | ofi.ModeLocalMR | ofi.ModeMsgPrefix | ofi.ModeAsyncIOV | ofi.ModeRxCQData
		i.Domain.MRMode = ofi.MRLocal
	}})
	equal(r, "the modes", a.info.Mode|a.info.Tx.Mode|a.info.Rx.Mode, 0)
	equal(r, "the mode of registration", a.info.Domain.MRMode, 0)
	r.pass(a, b, 100)
}

func threadSafe(r *rig) {
	const workers, each = 8, 100
	r.mode.threading = ofi.ThreadSafe
	a, b := r.pair(ofi.CapTagged)
	ctx := r.deadline()
	bufs := make([][2]byte, workers*each)
	seen := make([]int, len(bufs))
	var group sync.WaitGroup
	for w := range workers {
		group.Go(func() {
			for i := w * each; i < (w+1)*each; i++ {
				err := errors.Join(b.TRecv(bufs[i][:], anyone, uint64(i), 0, uint64(i)),
					a.TSendMsg(&ofi.Msg{IOV: iov([]byte{byte(i), byte(i >> 8)}), Addr: a.peer, Tag: uint64(i)}, ofi.FlagTransmitComplete))
				if err != nil {
					r.Error(err)
				}
			}
		})
		for _, cq := range []*ofi.CQ{a.tx, b.rx} {
			group.Go(func() {
				var one [1]ofi.CQEntry
				for range each {
					if _, err := cq.SRead(ctx, one[:]); err != nil {
						r.Error(err)
						return
					}
					if cq == b.rx {
						seen[one[0].Context]++
					}
				}
			})
		}
	}
	defer r.background(b)() // the last acknowledgement may be due after b's last read
	group.Wait()
	for i := range bufs {
		equal(r, "completions", seen[i], 1)
		equal(r, "the message", bufs[i], [2]byte{byte(i), byte(i >> 8)})
	}
}

func authKey(r *rig) {
	with := func(domain, endpoint string) *end {
		return r.open(setup{caps: ofi.CapMsg, hints: func(i *ofi.Info) { i.Domain.AuthKey, i.EP.AuthKey = []byte(domain), []byte(endpoint) }})
	}
	const sesame, barley = "open sesame, open sesame", "open barley, open barley"
	server := with(sesame, "")
	r.ok(server.Recv(nil, anyone, 1))
	for _, stranger := range []*end{with("", ""), with(sesame, barley)} {
		r.introduce(stranger, server)
		r.ok(stranger.Send(nil, stranger.peer, 2))
		r.failed(stranger.tx, 2, ofi.EKEYREJECTED)
	}
	r.empty(server.rx)
	friend := with(barley, sesame)
	r.introduce(friend, server)
	r.ok(friend.Inject(nil, friend.peer))
	r.done(server.rx, 1)
}

func misuseIsExplained(r *rig) {
	s := setup{caps: ofi.CapMsg | ofi.CapRMA}
	e, other := r.site(s), r.site(s)
	ep := keep(e.domain.OpenEndpoint(e.info))(r)
	r.refused(ep.Send(nil, 0, 0), ofi.EOPBADSTATE)
	r.refused(ep.Enable(), ofi.ENOAV)
	r.refused(ep.BindAV(nil), ofi.EINVAL)
	r.refused(ep.BindAV(other.av), ofi.EDOMAIN)
	r.ok(ep.BindAV(e.av))
	r.refused(ep.BindAV(e.av), ofi.EINVAL)
	r.refused(ep.Enable(), ofi.ENOCQ)
	r.refused(ep.BindCQ(other.tx, both), ofi.EDOMAIN)
	r.refused(ep.BindCQ(e.tx, 0), ofi.EBADFLAGS)
	r.refused(ep.BindCounter(nil, ofi.FlagSend), ofi.EINVAL)
	r.ok(ep.BindCQ(e.tx, ofi.FlagTransmit))
	r.refused(ep.Enable(), ofi.ENOCQ)
	r.ok(ep.BindCQ(e.tx, ofi.FlagRecv))
	r.ok(ep.Enable())
	r.refused(ep.BindCQ(e.rx, ofi.FlagRecv), ofi.EINVAL)
	r.refused(ep.BindAV(e.av), ofi.EOPBADSTATE)

	self := must(e.av.Insert(ep.Name()))(r)
	r.refused(ep.Send(nil, self+1, 0), ofi.EINVAL)
	r.refused(ep.Send(nil, anyone, 0), ofi.EINVAL)
	r.refused(ep.Inject(make([]byte, e.info.Tx.InjectSize+1), self), ofi.EMSGSIZE)
	r.refused(ep.SendV(make([][]byte, e.info.Tx.IOVLimit+1), self, 0), ofi.EINVAL)
	r.refused(ep.SendMsg(nil, 0), ofi.EINVAL)
	r.refused(ep.SendMsg(&ofi.Msg{}, ofi.FlagPeek), ofi.EBADFLAGS)
	r.refused(ep.RecvMsg(&ofi.Msg{}, ofi.FlagClaim), ofi.EINVAL)
	r.refused(ep.WriteMsg(&ofi.RMAMsg{IOV: iov([]byte{1})}, 0), ofi.EINVAL)
	r.refused(ep.Connect(ep.Name(), nil), ofi.EOPNOTSUPP)
	for _, inUse := range []func() error{e.tx.Close, e.av.Close, e.domain.Close, e.fabric.Close} {
		r.refused(inUse(), ofi.EBUSY)
	}

	r.ok(ep.Recv(nil, anyone, 1))
	r.ok(ep.Close())
	r.empty(e.tx) // what was outstanding is dropped
	for _, err := range []error{ep.Close(), ep.Send(nil, self, 0), ep.Recv(nil, anyone, 0), ep.Cancel(1), ep.Enable()} {
		r.refused(err, ofi.EOPBADSTATE)
	}
}

func closeDelivers(r *rig) {
	a, b := r.pair(ofi.CapMsg)
	stop := r.background(b)
	for i := range 100 {
		r.ok(a.Inject([]byte{byte(i)}, a.peer)) // before there is a connection
	}
	r.ok(a.Close())
	stop()
	for i := range 100 {
		got := make([]byte, 1)
		r.ok(b.Recv(got, anyone, 1))
		r.done(b.rx, 1)
		equal(r, "the message", got[0], byte(i))
	}
}

func lostPeer(r *rig) {
	s := setup{caps: ofi.CapMsg | ofi.CapTagged | ofi.CapDirectedRecv}
	a := r.open(s)
	// Between its two holders, a port that the kernel had chosen could go to another process.
	name := net.JoinHostPort(cmp.Or(r.provider.Node, "127.0.0.1"), testenv.FreePort(r))
	s.before = func(e *end) { r.ok(e.SetName(name)) }
	b := r.open(s)
	r.introduce(a, b)
	r.ok(b.TInject([]byte("last"), b.peer, 5))
	r.pass(b, a, 1)
	r.ok(a.TRecv(nil, a.peer, 1, 0, 1))
	r.ok(a.TRecv(nil, anyone, 2, 0, 2))
	r.ok(a.TSend(make([]byte, large), a.peer, 3, 3))
	stop := r.background(a)
	r.ok(b.Close())
	stop()
	if err := r.failed(a.rx, 1, ofi.ECONNRESET).Err; !strings.Contains(err.Error(), "trecv with "+name) {
		r.Errorf("%q names no operation and peer", err)
	}
	r.failed(a.tx, 3, ofi.ECONNRESET)
	got := make([]byte, 4)
	r.ok(a.TRecv(got, a.peer, 5, 0, 5))
	r.done(a.rx, 5)
	r.same(got, []byte("last"))

	b = r.open(s)
	b.peer = must(b.av.Insert(a.Name()))(r)
	r.pass(a, b, 10)
	r.ok(b.TInject(nil, b.peer, 2))
	r.done(a.rx, 2)
}
