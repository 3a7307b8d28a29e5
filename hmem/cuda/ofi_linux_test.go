//go:build amd64 || arm64

package cuda_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/ofi"
)

const deviceCaps = ofi.CapMsg | ofi.CapTagged | ofi.CapRMA | ofi.CapAtomic | ofi.CapMultiRecv | ofi.CapHMEM

func deviceHints(provider string, caps ofi.Caps) *ofi.Info {
	return &ofi.Info{Caps: caps, EP: ofi.EPAttr{Type: ofi.EPRDM}, Fabric: ofi.FabricAttr{ProvName: provider}}
}

// rig is two endpoints of one domain, which share a completion queue.
type rig struct {
	*testing.T
	domain   *ofi.Domain
	cq       *ofi.CQ
	from, to *ofi.Endpoint
	dest     ofi.Addr
}

func newRig(t *testing.T, hints *ofi.Info) *rig {
	needDriver(t)
	closing := func(c interface{ Close() error }) { t.Cleanup(func() { check(t, c.Close()) }) }
	info := must(ofi.GetInfo("127.0.0.1", "", ofi.FlagSource, hints))[0]
	fabric := must(ofi.OpenFabric(info))
	closing(fabric)
	r := &rig{T: t, domain: must(fabric.OpenDomain(info))}
	closing(r.domain)
	av := must(r.domain.OpenAV(ofi.AVAttr{}))
	closing(av)
	r.cq = must(r.domain.OpenCQ(ofi.CQAttr{}))
	closing(r.cq)
	for _, ep := range []**ofi.Endpoint{&r.from, &r.to} {
		*ep = must(r.domain.OpenEndpoint(info))
		closing(*ep)
		check(t, errors.Join((*ep).BindAV(av), (*ep).BindCQ(r.cq, ofi.FlagTransmit|ofi.FlagRecv), (*ep).Enable()))
	}
	r.dest = must(av.Insert(r.to.Name()))
	return r
}

// await takes n completions, and returns the first failure.
func (r *rig) await(n int) error {
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	for range n {
		if _, err := r.cq.SRead(ctx, make([]ofi.CQEntry, 1)); errors.Is(err, ofi.EAVAIL) {
			return must(r.cq.ReadErr()).Err
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (r *rig) register(b hmem.Buffer) *ofi.MR {
	mr := must(r.domain.RegisterAttr(ofi.MRAttr{Device: b, Access: ofi.FlagRemoteRead | ofi.FlagRemoteWrite, Key: 7}))
	r.Cleanup(func() { mr.Close() })
	return mr
}

func TestBareDatagramsOfDeviceMemory(t *testing.T) {
	hints := deviceHints("udp", ofi.CapMsg|ofi.CapHMEM)
	hints.EP.Type = ofi.EPDgram
	r, data := newRig(t, hints), noise(1000, 0)
	out, in, freed := fill(malloc(t, 1000), data), malloc(t, 1000), must(hmem.Alloc(0, 1000))
	check(t, freed.Free())
	check(t, r.to.RecvMsg(&ofi.Msg{Device: in, Addr: ofi.AddrUnspec}, 0))
	check(t, r.from.SendMsg(&ofi.Msg{Device: freed, Addr: r.dest}, 0))
	mentions(t, r.await(1), "freed")
	check(t, r.from.SendMsg(&ofi.Msg{Device: out, Addr: r.dest}, 0))
	check(t, r.await(2))
	same(t, "received", contents(in), data)
	check(t, r.to.RecvMsg(&ofi.Msg{Device: freed, Addr: ofi.AddrUnspec}, 0))
	check(t, r.from.Send(data, r.dest, 0))
	mentions(t, r.await(2), "freed")
}

func TestDeviceMemoryInEveryFormOfCall(t *testing.T) {
	const n = 100 << 10
	for _, provider := range []string{"shm", "tcp"} {
		hints := deviceHints(provider, deviceCaps)
		hints.Domain.MRMode = ofi.MRBasic
		r := newRig(t, hints)
		data := noise(2*n, 0)
		out, in := fill(malloc(t, 2*n), data), malloc(t, 2*n)

		check(t, r.from.SendMsg(&ofi.Msg{Device: out.Slice(0, 100), Addr: r.dest}, ofi.FlagInject))
		fill(out, noise(100, 1))
		check(t, r.to.RecvMsg(&ofi.Msg{Device: in, Addr: ofi.AddrUnspec}, 0))
		check(t, r.await(2))
		same(t, "injected", contents(in)[:100], data[:100])

		mr := r.register(in)
		if mr.Base() != uint64(in.Address()) || mr.Bytes() != nil {
			t.Errorf("the region at %#x has the base %#x and a slice of %d bytes", in.Address(), mr.Base(), len(mr.Bytes()))
		}
		swapped := []ofi.RMAIOV{{Addr: mr.Base() + n, Len: n, Key: mr.Key()}, {Addr: mr.Base(), Len: n, Key: mr.Key()}}
		check(t, r.from.WriteMsg(&ofi.RMAMsg{Device: fill(out, data), Addr: r.dest, Remote: swapped}, 0))
		check(t, r.await(1))
		same(t, "scattered", contents(in), append(data[n:], data[:n]...))

		check(t, ofi.Atomic(r.from, ofi.AtomicSum, []uint64{1}, r.dest, mr.Base(), mr.Key(), 0))
		mentions(t, r.await(1), "atomic")

		check(t, r.to.RecvMsg(&ofi.Msg{Device: in, Addr: ofi.AddrUnspec}, ofi.FlagMultiRecv))
		check(t, r.from.Send(data[:64], r.dest, 0))
		check(t, r.from.SendMsg(&ofi.Msg{Device: out.Slice(64, 2*n), Addr: r.dest}, 0))
		check(t, r.await(5)) // the last releases the buffer
		same(t, "received into one buffer", contents(in), data)
	}
}

func TestDeviceMemoryNeedsFI_HMEM(t *testing.T) {
	r := newRig(t, deviceHints("tcp", deviceCaps&^ofi.CapHMEM))
	b := malloc(t, 8)
	_, err := r.domain.RegisterAttr(ofi.MRAttr{Device: b, Access: ofi.FlagRemoteRead})
	mentions(t, err, "FI_HMEM")
	mentions(t, r.from.SendMsg(&ofi.Msg{Device: b, Addr: r.dest}, 0), "FI_HMEM")
}

func TestFI_HMEMIsNotOfferedWhereItWouldFail(t *testing.T) {
	needStandIn(t)
	for _, name := range []string{"cuInit", "cuDevicePrimaryCtxRetain", "cuMemAlloc_v2", "cuMemHostAlloc", "cuMemcpyDtoHAsync_v2"} {
		t.Run(name, func(t *testing.T) {
			if !alone(t, "STANDIN_FAIL="+name) {
				return
			}
			hints := deviceHints("shm,tcp", deviceCaps)
			_, err := ofi.GetInfo("", "", 0, hints)
			if mentions(t, err, "no FI_HMEM", name); !errors.Is(err, ofi.ENODATA) {
				t.Errorf("%v is not ENODATA", err)
			}
			mentions(t, fmt.Errorf("%v", must(ofi.Explain("", "", 0, hints))), name)
		})
	}
}

func TestDiscoveryStartsNoDriverUnasked(t *testing.T) {
	needStandIn(t)
	if !alone(t) {
		return
	}
	started := counter("cuInit")
	for _, info := range must(ofi.GetInfo("", "", 0, nil)) {
		if info.Caps&ofi.CapHMEM != 0 {
			t.Errorf("%s has FI_HMEM unasked", info.Fabric.ProvName)
		}
	}
	if started() != 0 {
		t.Error("the driver was started")
	}
}
