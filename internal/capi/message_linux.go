//go:build libweft || plugin

package capi

// #include "capi.h"
import "C"

import (
	"cmp"
	"context"
	"errors"

	"github.com/weft/weft"
)

type message struct {
	*weft.Message
	endpoint *endpoint
}

func (m *message) close(*C.capi_thread) error {
	m.Discard()
	return nil
}

// source is where a receive or a probe looks.
type source struct {
	endpoint *endpoint
	peer     *peer    // may be nil
	claimed  *message // likewise
	match    weft.Match
}

func (s *source) set(h handle, tag, ignore C.uint64_t) error {
	s.match.Tag, s.match.Ignore = weft.Tag(tag), weft.Tag(ignore)
	switch o := objectOf(h).(type) {
	case *peer:
		s.endpoint, s.peer, s.match.From = o.endpoint, o, o.Peer
	case *endpoint:
		s.endpoint = o
	case *message:
		s.endpoint, s.claimed = o.endpoint, o
	default:
		return badHandle(h, "peer, endpoint or message")
	}
	return nil
}

func (s *source) describe(from weft.Status, to *C.struct_weft_status) {
	if to == nil {
		return
	}
	*to = C.struct_weft_status{tag: C.uint64_t(from.Tag), len: C.size_t(from.Len)}
	if s.peer != nil && from.From != nil {
		to.peer = s.peer.handle
	} else {
		to.peer = s.endpoint.handleOf(from.From)
	}
}

//export capiSend
func capiSend(t *C.capi_thread, h C.weft_peer, tag C.uint64_t, data *C.struct_weft_buffer, timeout C.int) C.int {
	var b buffer
	p, err := lookUp[*peer](h, "peer")
	if err == nil {
		err = b.set(data)
	}
	if err != nil {
		return report(t, err)
	}
	ctx := blocking(t, timeout)
	defer recycle(ctx)
	if b.onDevice() {
		return report(t, p.SendDevice(ctx, weft.Tag(tag), b.device))
	}
	return report(t, p.Send(ctx, weft.Tag(tag), b.host))
}

//export capiStartSend
func capiStartSend(t *C.capi_thread, h C.weft_peer, tag C.uint64_t, data *C.struct_weft_buffer, result *C.weft_request) C.int {
	var b buffer
	p, err := lookUp[*peer](h, "peer")
	if err := cmp.Or(err, b.set(data), needs(result)); err != nil {
		return report(t, err)
	}
	r := &transfer{source: source{endpoint: p.endpoint}}
	if b.onDevice() {
		r.Request = p.StartSendDevice(weft.Tag(tag), b.device)
	} else {
		r.Request = p.StartSend(weft.Tag(tag), b.host)
	}
	*result = publish(r)
	return 0
}

//export capiRecv
func capiRecv(t *C.capi_thread, h C.weft_handle, tag, ignore C.uint64_t, into *C.struct_weft_buffer, timeout C.int, status *C.struct_weft_status) C.int {
	var s source
	var b buffer
	err := s.set(h, tag, ignore)
	if err == nil {
		err = b.set(into)
	}
	if err != nil {
		return report(t, err)
	}
	ctx := blocking(t, timeout)
	defer recycle(ctx)
	var found weft.Status
	switch {
	case s.claimed != nil:
		found, err = s.claimed.recv(ctx, &b)
	case b.onDevice():
		found, err = s.endpoint.RecvDevice(ctx, s.match, b.device)
	default:
		found, err = s.endpoint.Recv(ctx, s.match, b.host)
	}
	s.describe(found, status)
	return report(t, err)
}

func (m *message) recv(ctx context.Context, b *buffer) (_ weft.Status, err error) {
	if b.onDevice() {
		_, err = m.RecvDevice(ctx, b.device)
	} else {
		_, err = m.Recv(ctx, b.host)
	}
	if err != nil && !errors.Is(err, weft.ErrTruncated) {
		return weft.Status{}, err
	}
	return m.Status, err
}

//export capiStartRecv
func capiStartRecv(t *C.capi_thread, h C.weft_handle, tag, ignore C.uint64_t, into *C.struct_weft_buffer, result *C.weft_request) C.int {
	var b buffer
	r := new(transfer)
	if err := cmp.Or(r.source.set(h, tag, ignore), b.set(into), needs(result)); err != nil {
		return report(t, err)
	}
	switch s := &r.source; {
	case s.claimed != nil && b.onDevice():
		return report(t, invalid("only a blocking call receives a probe's message into device memory"))
	case s.claimed != nil:
		r.Request = s.claimed.StartRecv(b.host)
	case b.onDevice():
		r.Request = s.endpoint.StartRecvDevice(s.match, b.device)
	default:
		r.Request = s.endpoint.StartRecv(s.match, b.host)
	}
	*result = publish(r)
	return 0
}

func (s *source) probe(ctx context.Context, status *C.struct_weft_status) error {
	if s.claimed != nil {
		return invalid("a probe's source is a peer or an endpoint, not a message")
	}
	m, err := s.endpoint.Probe(ctx, s.match)
	if err == nil {
		s.describe(m.Status, status)
		status.message = publish(&message{m, s.endpoint})
	}
	return err
}

//export capiProbe
func capiProbe(t *C.capi_thread, h C.weft_handle, tag, ignore C.uint64_t, timeout C.int, status *C.struct_weft_status) C.int {
	var s source
	if err := cmp.Or(s.set(h, tag, ignore), needs(status)); err != nil {
		return report(t, err)
	}
	ctx := blocking(t, timeout)
	defer recycle(ctx)
	return report(t, s.probe(ctx, status))
}

//export capiStartProbe
func capiStartProbe(t *C.capi_thread, h C.weft_handle, tag, ignore C.uint64_t, result *C.weft_request) C.int {
	var s source
	if err := cmp.Or(s.set(h, tag, ignore), needs(result)); err != nil {
		return report(t, err)
	}
	r := &taskRequest{task: newTask()}
	r.start(C.WEFT_FOREVER, func(ctx context.Context) error { return s.probe(ctx, &r.found) })
	*result = publish(r)
	return 0
}

//export capiDrop
func capiDrop(t *C.capi_thread, h C.weft_peer, tag C.uint64_t) C.int {
	p, err := lookUp[*peer](h, "peer")
	if err == nil {
		p.Drop(weft.Tag(tag))
	}
	return report(t, err)
}
