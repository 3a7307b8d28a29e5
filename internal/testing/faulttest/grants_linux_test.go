package faulttest

import (
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/weft/weft"
)

const grantPages, grantPage = 2048, 4096

// Hammer moves a scattered batch by the key in Tag, again and again until that is refused. With
// Mapped it reads, and checks that it sees only pattern 1.
func (p *Puppet) Hammer(o Order, _ *Report) error {
	pool, extents := fill(make([]byte, grantPages*grantPage), 1), make([]weft.PoolExtent, grantPages)
	for i := range extents {
		at := int64(i * 37 % grantPages * grantPage)
		extents[i] = weft.PoolExtent{Local: at, Remote: at, Len: grantPage}
	}
	batch, err := weft.NewPoolBatch(weft.Key(o.Tag), pool, extents)
	owner := p.peer.(*weft.Peer)
	start := owner.StartWrite
	if o.Mapped {
		start = owner.StartRead
	}
	for err == nil {
		r := start(batch)
		for moved, _ := r.Progress(); moved == 0 && r.Err() == nil; moved, _ = r.Progress() {
			runtime.Gosched()
		}
		p.sent.Add(1)
		err = r.Wait(forever)
	}
	if !errors.Is(err, weft.ErrAccess) {
		return err
	}
	if !holds(pool, 1) {
		return errors.New("it read bytes that were stored after Revoke")
	}
	return nil
}

func TestRevokeFencesAPeerThatIsStoppedInMidTransfer(t *testing.T) {
	inWeft(t, anyProvider, func(s stage) {
		owner, p := s.open(Options{}).(weftEndpoint), s.spawn(Options{})
		near := s.meet(owner, p)
		region, err := owner.Alloc(grantPages*grantPage, both)
		s.check(err)
		defer region.Close()
		for _, reads := range []bool{false, true} {
			fill(region.Bytes(), 1)
			grant, err := region.Grant(0, grantPages*grantPage, both)
			s.check(err)
			before := p.must("Progress", Order{}).Sent
			refused := p.begin("Hammer", Order{Batch: Batch{Tag: uint64(grant.Key())}, Mapped: reads})
			s.eventually(func() error {
				if n := p.must("Progress", Order{}).Sent - before; n < 3 { // by when it would have mapped or leased the grant
					return fmt.Errorf("only %d batches have begun", n)
				}
				return nil
			})
			p.stop()
			grant.Revoke()
			fill(region.Bytes(), 2)
			p.resume()
			p.finish(refused)
			p.talks(near)
			if !holds(region.Bytes(), 2) {
				s.Fatal("a byte landed after Revoke")
			}
		}
	})
}
