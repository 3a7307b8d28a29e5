//go:build amd64 || arm64

package cuda_test

import (
	"os"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft"
	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/connect/forkmark"
	"github.com/weft/weft/internal/testing/testprog"
)

// An allocator such as PyTorch's puts many buffers in one allocation.
func TestASendThatOutlastsARegionOfItsAllocationIsStillUnshared(t *testing.T) {
	needStandIn(t)
	freedInUse := func() (n int) {
		cu("standInFreedInUse", uintptr(unsafe.Pointer(&n)))
		return n
	}
	twoProcesses(t, "shm", func(s *side) {
		b, before := must(hmem.Wrap(rawAlloc(chunk), chunk)).Ready(), freedInUse()
		send := s.peer.StartSendDevice(1, b.Slice(0, chunk/2))
		s.meet() // the peer has the offer, and has yet to map it
		check(s, must(s.endpoint.ExposeDevice(b.Slice(chunk/2, chunk), both)).Close())
		s.tell(0)
		check(s, send.Wait(s.ctx))
		b.Unshare()
		rawFree(b.Address())
		if freedInUse() != before {
			s.Error("it was freed under the peer's mapping")
		}
	}, func(s *side) {
		b, opens := malloc(s, chunk), counter("cuIpcOpenMemHandle_v2")
		s.meet()
		s.hear()
		must(s.peer.RecvDevice(s.ctx, 1, b))
		if opens() != 1 {
			s.Errorf("it was mapped %d times", opens())
		}
	})
}

func TestAStoppedPeerDelaysTheClosingOfOnlyOneRegion(t *testing.T) {
	needStandIn(t)
	const count = 16
	twoProcesses(t, "shm", func(s *side) {
		var regions []*weft.Region
		for range count {
			regions = append(regions, s.expose(malloc(s, 64<<10), both))
			s.tell(uint64(regions[len(regions)-1].Key()))
		}
		s.hear()
		pid := s.peer.Identity().PID
		testprog.Stop(s, pid)
		defer func() { check(s, unix.Kill(pid, unix.SIGCONT)) }()
		began := time.Now()
		for _, r := range regions {
			check(s, r.Close())
		}
		if took := time.Since(began); took >= count*time.Second {
			s.Errorf("each waited its own second: %v", took)
		}
	}, func(s *side) {
		b := malloc(s, 64<<10)
		for range count {
			check(s, s.peer.ReadDevice(s.ctx, weft.Key(s.hear()), 0, b))
		}
		s.tell(0)
	})
}

// A child that kept it would leave the owner's Unshare waiting after the importer had gone.
func TestTheChildOfAForkDoesNotKeepATether(t *testing.T) {
	needStandIn(t)
	if os.Getenv(childVariable) != "" {
		forkmark.Enabled = true
	}
	marked := func() (n int) {
		for fd := range 1024 {
			if signal, _ := unix.FcntlInt(uintptr(fd), unix.F_GETSIG, 0); signal == forkmark.Signal {
				n++
			}
		}
		return n
	}
	twoProcesses(t, "shm", func(s *side) {
		s.hear()
		check(s, s.peer.SendDevice(s.ctx, 1, malloc(s, chunk)))
	}, func(s *side) {
		before := marked()
		s.tell(0)
		must(s.peer.RecvDevice(s.ctx, 1, malloc(s, chunk)))
		if after := marked(); after != before+1 {
			s.Errorf("%d sockets are marked, and %d were before the transfer", after, before)
		}
	})
}
