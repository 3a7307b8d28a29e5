//go:build amd64 || arm64

package cuda_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/weft/weft"
	"github.com/weft/weft/hmem"
	"github.com/weft/weft/ofi"
)

const blocking, nonBlocking = 0, 1

func newStream(flags uintptr) (s hmem.Stream) {
	defer enter()()
	cu("cuStreamCreateWithPriority", uintptr(unsafe.Pointer(&s)), flags, 0)
	return s
}

func synchronize(s hmem.Stream) {
	defer enter()()
	cu("cuStreamSynchronize", uintptr(s))
}

// kernels counts the kernels that were launched, and its word those that may end.
var kernels struct {
	launched uint32
	word     *atomic.Uint32
}

// slowFill stands for a kernel that fills b with value. It runs until the function that it
// returns is called, or the test ends. Only one runs at a time.
func slowFill(t *testing.T, s hmem.Stream, b hmem.Buffer, value byte) (end func()) {
	defer enter()()
	if kernels.word == nil {
		cu("cuMemHostAlloc", uintptr(unsafe.Pointer(&kernels.word)), 4, 1)
		kernels.word.Store(0)
	}
	kernels.launched++
	cu("cuStreamWaitValue32_v2", uintptr(s), uintptr(unsafe.Pointer(kernels.word)), uintptr(kernels.launched), 0)
	cu("cuMemsetD8Async", b.Address(), uintptr(value), uintptr(b.Len()), uintptr(s))
	end = sync.OnceFunc(func() { kernels.word.Add(1) })
	t.Cleanup(end)
	return end
}

// eachOrder runs test with each way to carry bytes, on the default stream and on another.
func eachOrder(t *testing.T, test func(t *testing.T, a, b *side, s hmem.Stream, n int)) {
	for _, provider := range []string{"shm", "tcp"} {
		for _, n := range []int{100, 1 << 20} {
			t.Run(fmt.Sprint(provider, "/", n), func(t *testing.T) {
				a, b := oneProcess(t, provider)
				test(t, a, b, 0, n)
				test(t, a, b, newStream(nonBlocking), n)
			})
		}
	}
}

// roundTrip shows that the endpoints are at work, and has them deal with what came before.
func roundTrip(a *side, key weft.Key) {
	a.Helper()
	for range 3 {
		must(a.peer.FetchAdd(a.ctx, key, 0, 1))
	}
}

func pending(t *testing.T, requests ...*weft.Request) {
	t.Helper()
	for _, r := range requests {
		if done, err := r.Test(); done {
			t.Fatalf("a request ended before the kernel did, with %v", err)
		}
	}
}

func TestASendWaitsForTheKernelThatWritesItsBuffer(t *testing.T) {
	eachOrder(t, func(t *testing.T, a, b *side, s hmem.Stream, n int) {
		out, got, key := malloc(t, n).On(s), make([]byte, n), must(b.endpoint.Expose(make([]byte, 8), both)).Key()
		end := slowFill(t, s, out, 7)
		first, second := a.peer.StartSendDevice(1, out), a.peer.StartSend(1, []byte{9})
		received := b.peer.StartRecv(1, got)
		roundTrip(a, key)
		pending(t, first, received)
		end()
		check(t, weft.WaitAll(a.ctx, first, second, received))
		same(t, "the first message", got, bytes.Repeat([]byte{7}, n))
		same(t, "the second", got[:must(b.peer.Recv(b.ctx, 1, got))], []byte{9})
	})
}

func TestAReceiveWaitsForTheKernelThatUsesItsBuffer(t *testing.T) {
	eachOrder(t, func(t *testing.T, a, b *side, s hmem.Stream, n int) {
		in, data, key := malloc(t, n).On(s), noise(n, 0), must(b.endpoint.Expose(make([]byte, 8), both)).Key()
		end := slowFill(t, s, in, 7)
		first := b.endpoint.StartRecvDevice(weft.Match{Tag: 1}, in)
		sent, next := a.peer.StartSend(1, data), a.peer.StartSend(1, []byte{9})
		var word [8]byte
		same(t, "the second message", word[:must(b.peer.Recv(b.ctx, 1, word[:]))], []byte{9})
		roundTrip(a, key)
		pending(t, first)
		end()
		check(t, weft.WaitAll(a.ctx, first, sent, next))
		synchronize(s)
		same(t, "the first", contents(in), data)
	})
}

func TestAccessesWaitForKernels(t *testing.T) {
	eachOrder(t, func(t *testing.T, a, b *side, s hmem.Stream, n int) {
		local, region := malloc(t, n).On(s), must(b.endpoint.Expose(make([]byte, n), both))
		end := slowFill(t, s, local, 7)
		written := meanwhile(func() error { return a.peer.WriteDevice(a.ctx, region.Key(), 0, local) })
		a.tell(0)
		b.hear()
		end()
		check(t, written())
		same(t, "written", region.Bytes(), bytes.Repeat([]byte{7}, n))

		end = slowFill(t, s, local, 8)
		read := meanwhile(func() error { return a.peer.ReadDevice(a.ctx, region.Key(), 0, local) })
		a.tell(0)
		b.hear()
		end()
		check(t, read())
		synchronize(s)
		same(t, "read", contents(local), region.Bytes())
	})
}

func TestWhatWaitsForAKernelCanEnd(t *testing.T) {
	eachOrder(t, func(t *testing.T, a, b *side, s hmem.Stream, n int) {
		busy, data, got := malloc(t, n).On(s), noise(n, 0), make([]byte, n)
		key := must(b.endpoint.Expose(make([]byte, 8), both)).Key()
		end := slowFill(t, s, busy, 7)
		if err := a.peer.StartSendDevice(1, busy).Cancel(); !errors.Is(err, context.Canceled) {
			t.Errorf("a cancelled send gave %v", err)
		}
		cancelled, sent := b.endpoint.StartRecvDevice(weft.Match{Tag: 1}, busy), a.peer.StartSend(1, data)
		roundTrip(a, key)
		if err := cancelled.Cancel(); !errors.Is(err, context.Canceled) {
			t.Errorf("a cancelled receive gave %v", err)
		}
		same(t, "the message that it gave back", got[:must(b.peer.Recv(b.ctx, 1, got))], data)
		check(t, sent.Wait(a.ctx))

		received, withdrawn := b.endpoint.StartRecvDevice(weft.Match{Tag: 1}, busy), a.peer.StartSend(1, make([]byte, 2<<20))
		roundTrip(a, key)
		_ = withdrawn.Cancel()
		sent = a.peer.StartSend(1, data)
		roundTrip(a, key)
		end()
		check(t, weft.WaitAll(a.ctx, received, sent))
		same(t, "the message after one that was withdrawn", contents(busy), data)
	})
}

func TestClosingEndsAReceiveThatWaitsForAKernel(t *testing.T) {
	a, b := oneProcess(t, "shm")
	busy, key := malloc(t, 8), must(b.endpoint.Expose(make([]byte, 8), both)).Key()
	slowFill(t, 0, busy, 7)
	received := b.endpoint.StartRecvDevice(weft.Match{Tag: 1}, busy)
	check(t, a.peer.Send(a.ctx, 1, []byte{1}))
	roundTrip(a, key)
	b.endpoint.Close()
	if err := received.Wait(b.ctx); !errors.Is(err, weft.ErrClosed) {
		t.Errorf("the receive gave %v", err)
	}
}

func TestPostedOperationsWaitForKernels(t *testing.T) {
	r := newRig(t, deviceHints("shm", deviceCaps))
	b, got := malloc(t, 200), make([]byte, 100)
	end := slowFill(t, 0, b, 7)
	check(t, r.to.RecvMsg(&ofi.Msg{Device: b.Slice(100, 200), Addr: ofi.AddrUnspec}, ofi.FlagMultiRecv))
	check(t, r.to.Recv(got, ofi.AddrUnspec, 0))
	check(t, r.from.Send(noise(100, 0), r.dest, 0))
	check(t, r.from.SendMsg(&ofi.Msg{Device: b.Slice(0, 100), Addr: r.dest}, 0))
	check(t, r.await(1))
	end()
	check(t, r.await(4))
	same(t, "sent", got, bytes.Repeat([]byte{7}, 100))
	same(t, "received", contents(b)[100:], noise(100, 0))
}

func TestAReadyBufferWaitsForNothing(t *testing.T) {
	a, b := oneProcess(t, "tcp")
	out, other, got := fill(malloc(t, 100), noise(100, 0)), malloc(t, 100), make([]byte, 100)
	must(out.ReadAt(got, 0)) // which pins memory, as may not be done while a kernel waits
	slowFill(t, 0, other, 7)
	for _, free := range []hmem.Buffer{out.Ready(), out.On(newStream(nonBlocking))} {
		check(t, a.peer.SendDevice(a.ctx, 1, free))
		same(t, "received", got[:must(b.peer.Recv(b.ctx, 1, got))], noise(100, 0))
	}
}

func TestAStreamCanWaitForATransfer(t *testing.T) {
	const n = 5 << 20
	for _, provider := range []string{"shm", "tcp"} {
		t.Run(provider, func(t *testing.T) {
			twoProcesses(t, provider, func(s *side) {
				out := fill(malloc(s, n), noise(n, 0))
				s.meet()
				check(s, s.peer.SendDevice(s.ctx, 1, out))
			}, func(s *side) {
				stream := newStream(nonBlocking)
				in, copied := malloc(s, n).On(stream), malloc(s, n)
				received := s.endpoint.StartRecvDevice(weft.Match{Tag: 1}, in)
				check(s, in.Hold(received.Done()))
				leave := enter()
				cu("cuMemcpyDtoDAsync_v2", copied.Address(), in.Address(), n, uintptr(stream))
				leave()
				synchronized := meanwhile(func() error { synchronize(stream); return nil })
				s.meet()
				check(s, errors.Join(synchronized(), received.Wait(s.ctx)))
				same(s, "what later work saw", contents(copied), noise(n, 0))
				mentions(s, in.Ready().Hold(received.Done()), "has a stream")
			})
		})
	}
}

func TestAGraphCaptureIsNotRuined(t *testing.T) {
	needDriver(t)
	if !alone(t) { // so that nothing is pinned yet
		return
	}
	a, b := oneProcess(t, "tcp")
	out, in := fill(malloc(t, largest), noise(largest, 0)), malloc(t, largest)
	for _, flags := range []uintptr{nonBlocking, blocking} {
		captured, leave := newStream(flags), enter()
		cu("cuStreamBeginCapture_v2", uintptr(captured), 0)
		if flags == blocking { // the default stream is then part of the capture
			mentions(t, a.peer.SendDevice(a.ctx, 1, out.Slice(0, 8)), "graph capture")
			out, in = out.Ready(), in.Ready()
		}
		check(t, weft.WaitAll(a.ctx, a.peer.StartSendDevice(1, out), b.endpoint.StartRecvDevice(weft.Match{Tag: 1}, in)))
		mentions(t, a.peer.SendDevice(a.ctx, 1, out.Slice(0, 8).On(captured)), "graph capture")
		var graph uintptr
		cu("cuStreamEndCapture", uintptr(captured), uintptr(unsafe.Pointer(&graph)))
		leave()
		same(t, "received", contents(in), noise(largest, 0))
	}
}
