package perf

import (
	"context"
	"errors"
	"net/netip"

	"github.com/weft/weft"
)

// weftDriver runs the loops through package weft, whose calls block and
// take a context that can be cancelled. What the loops keep in flight together
// goes in one Exchange.
type weftDriver struct {
	*bench
	ctx    context.Context
	ep     *weft.Endpoint
	region *weft.Region
	peer   *weft.Peer
	key    weft.Key
	sends  []weft.Outgoing
	recvs  []weft.Incoming
}

func (d *weftDriver) open(s *session) (mine hello, err error) {
	d.ctx = s.ctl.Context
	d.ep, err = weft.Open(weft.Config{
		Address:  netip.AddrPortFrom(s.ctl.LocalIP, 0).String(),
		Provider: s.plan.Provider, Secret: s.key, Insecure: s.key == nil,
	})
	if err != nil {
		return hello{}, err
	}
	mine.Name = d.ep.Addr()
	const access = weft.RemoteRead | weft.RemoteWrite
	switch {
	case !s.test.Remote():
		return mine, nil
	case s.plan.Exposed:
		d.region, err = d.ep.Expose(d.in, access)
	default:
		d.region, err = d.ep.Alloc(len(d.in), access)
	}
	if err == nil {
		d.in, mine.Key = d.region.Bytes(), uint64(d.region.Key())
	}
	return mine, err
}

func (d *weftDriver) connect(theirs hello) (err error) {
	if d.peer, err = d.ep.Connect(d.ctx, theirs.Name); err == nil {
		d.key, d.provider = weft.Key(theirs.Key), d.peer.Path()
	}
	return err
}

func (d *weftDriver) close() (err error) {
	if d.region != nil {
		err = d.region.Close()
	}
	if d.ep != nil {
		err = errors.Join(err, d.ep.Close())
	}
	return err
}

// idle has nothing to do: the endpoint makes progress by itself.
func (d *weftDriver) idle() {}

func (d *weftDriver) send(tag weft.Tag, data []byte) {
	if d.err == nil {
		d.err = d.peer.Send(d.ctx, tag, data)
	}
}

func (d *weftDriver) recv(tag weft.Tag, buf []byte) {
	if d.err == nil {
		_, d.err = d.peer.Recv(d.ctx, tag, buf)
	}
}

func (d *weftDriver) addSend(tag weft.Tag, data []byte) {
	d.sends = append(d.sends, weft.Outgoing{To: d.peer, Tag: tag, Data: data})
}

func (d *weftDriver) addRecv(tag weft.Tag, buf []byte) {
	d.recvs = append(d.recvs, weft.Incoming{Match: weft.Match{Tag: tag}, Buf: buf})
}

func (d *weftDriver) exchange() {
	if d.err == nil {
		d.err = d.ep.Exchange(d.ctx, d.sends, d.recvs)
	}
	d.sends, d.recvs = d.sends[:0], d.recvs[:0]
}

func (d *weftDriver) meet() {
	d.addRecv(tagSync, nil)
	d.addSend(tagSync, nil)
	d.exchange()
}

func (d *weftDriver) pingPong(count int) {
	in := d.incoming(0)
	for i := 0; d.next(i, count); i++ {
		if d.leader {
			d.send(tagData, d.outgoing(0, i))
			d.recv(tagData, in)
		} else {
			d.recv(tagData, in)
			d.send(tagData, d.outgoing(0, i))
		}
		d.arrived(0, i)
	}
}

func (d *weftDriver) stream(count int) {
	for i := 0; d.next(i, count); i += window {
		d.slide()
		if d.leader {
			for j := range window {
				d.addSend(tagData, d.outgoing(j, i+j))
			}
			d.exchange()
			d.recv(tagSync, nil)
		} else {
			for j := range window {
				d.addRecv(tagData, d.incoming(j))
			}
			d.exchange()
			d.arrivedAll(window, i)
			d.send(tagSync, nil)
		}
	}
}

func (d *weftDriver) remoteRead(count int) {
	in := d.incoming(0)
	for i := 0; d.leader && d.next(i, count); i++ {
		d.err = d.peer.Read(d.ctx, d.key, 0, in)
		d.arrived(0, 0)
	}
	d.meet()
}

func (d *weftDriver) fetchAdd(count int) {
	for i := 0; d.leader && d.next(i, count); i++ {
		var found uint64
		found, d.err = d.peer.FetchAdd(d.ctx, d.key, 0, addend)
		d.fetched(found)
	}
	d.meet()
}

func (d *weftDriver) matchInReverse(count int) {
	if d.leader {
		d.recv(tagSync, nil)
		for i := 0; d.next(i, count); i++ {
			last := count - 1 - i
			d.addSend(weft.Tag(tagFirstMatch+last), d.outgoing(last, last))
		}
		d.exchange()
	} else {
		for i := range count {
			d.addRecv(weft.Tag(tagFirstMatch+i), d.incoming(i))
		}
		d.addSend(tagSync, nil)
		d.exchange()
		d.arrivedAll(count, 0)
	}
	d.meet()
}
