package ofi

import (
	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/core"
)

// Msg describes a send or a receive in full (struct fi_msg and fi_msg_tagged).
// It and its list may be used again once the call returns.
type Msg struct {
	IOV     [][]byte
	Device  hmem.Buffer   // in place of IOV, with CapHMEM
	Devices []hmem.Buffer // or these, of which each that is not empty is in place of that entry of IOV
	Addr    Addr          // the destination, or the source
	Tag     uint64        // for the tagged calls
	Ignore  uint64        // the bits of Tag that a receive does not compare
	Data    uint64        // with FlagRemoteCQData
	Context uint64
	Trigger Trigger // with FlagTrigger
}

func messageRequest(kind core.Kind, space core.Space, buf []byte, addr Addr, tag, ignore, context uint64) (r request) {
	r.Kind, r.Space, r.Addr, r.Buffer.Bytes = kind, space, core.Addr(addr), buf
	r.Tag, r.Ignore, r.Context = tag, ignore, context
	return r
}

func (m *Msg) request(kind core.Kind, space core.Space, flags Flags) request {
	r := messageRequest(kind, space, nil, m.Addr, 0, 0, m.Context)
	r.Flags, r.Data, r.trigger = core.Flags(flags), m.Data, m.Trigger
	if space == core.Tagged {
		r.Tag, r.Ignore = m.Tag, m.Ignore
	}
	r.setBuffers(m.IOV, m.Device)
	if len(m.Devices) > 0 {
		r.mixIn(m.IOV, m.Devices)
	}
	return r
}

func (ep *Endpoint) postMsg(kind core.Kind, space core.Space, m *Msg, flags Flags) error {
	if m == nil {
		return nilError((&core.Operation{Kind: kind, Space: space}).Name(), "Msg")
	}
	r := m.request(kind, space, flags)
	return ep.post(&r)
}

func (ep *Endpoint) postDefault(kind core.Kind, space core.Space, m *Msg, flags Flags) error {
	r := m.request(kind, space, flags)
	return ep.postWithDefaults(&r)
}

func dataRequest(space core.Space, buf []byte, data uint64, dest Addr, tag, context uint64) request {
	r := messageRequest(core.Send, space, buf, dest, tag, 0, context)
	r.Flags, r.Data = core.FlagRemoteCQData, data
	return r
}

// Send sends a message (fi_send). Unless a flag asks for more, it completes when
// buf is free and the message no longer depends on this process. A connected endpoint
// ignores dest, here and in every call.
func (ep *Endpoint) Send(buf []byte, dest Addr, context uint64) error {
	return ep.core.Send(core.Untagged, buf, core.Addr(dest), 0, context)
}

// SendV sends several buffers as one message (fi_sendv).
func (ep *Endpoint) SendV(iov [][]byte, dest Addr, context uint64) error {
	return ep.postDefault(core.Send, core.Untagged, &Msg{IOV: iov, Addr: dest, Context: context}, 0)
}

// SendData is [Endpoint.Send] with data for the receiver's completion (fi_senddata).
func (ep *Endpoint) SendData(buf []byte, data uint64, dest Addr, context uint64) error {
	r := dataRequest(core.Untagged, buf, data, dest, 0, context)
	return ep.postWithDefaults(&r)
}

// SendMsg sends with flags in place of the endpoint's (fi_sendmsg): FlagCompletion,
// FlagInject, FlagRemoteCQData, FlagMore, FlagFence, FlagTrigger, and a level.
// With FlagMore the message waits for the next call that lacks it, so that both
// share a system call; if none comes, it leaves at the next poll or within 2 ms.
// FlagTransmitComplete and FlagDeliveryComplete wait until the peer has taken the
// message in, and FlagMatchComplete until it lies in a receive's buffer.
func (ep *Endpoint) SendMsg(m *Msg, flags Flags) error {
	return ep.postMsg(core.Send, core.Untagged, m, flags)
}

// Inject sends up to InjectSize bytes, which are free when it returns (fi_inject).
// It is counted, but leaves an entry only if it fails.
func (ep *Endpoint) Inject(buf []byte, dest Addr) error {
	return ep.core.Inject(core.Untagged, buf, core.Addr(dest), 0)
}

// InjectData is [Endpoint.Inject] with data for the receiver's completion (fi_injectdata).
func (ep *Endpoint) InjectData(buf []byte, data uint64, dest Addr) error {
	r := dataRequest(core.Untagged, buf, data, dest, 0, 0)
	return ep.postInjected(&r)
}

// Recv posts a buffer for the next untagged message (fi_recv). With
// [CapDirectedRecv], a src other than [AddrUnspec] is the only sender to accept,
// and the receive fails if that peer is lost.
func (ep *Endpoint) Recv(buf []byte, src Addr, context uint64) error {
	return ep.core.Recv(core.Untagged, buf, core.Addr(src), 0, 0, context)
}

// RecvV receives one message into several buffers (fi_recvv).
func (ep *Endpoint) RecvV(iov [][]byte, src Addr, context uint64) error {
	return ep.postDefault(core.Recv, core.Untagged, &Msg{IOV: iov, Addr: src, Context: context}, 0)
}

// RecvMsg receives with flags in place of the endpoint's (fi_recvmsg).
//
// With FlagMultiRecv the buffer takes many messages, each with an entry whose Buf
// is the message. After the last of them, an entry with FlagMultiRecv alone
// releases the buffer.
//
// FlagPeek describes a message that has arrived without taking it, or completes
// with [ENOMSG]. With FlagClaim too, the message is set aside until a call with
// the same Context and FlagClaim alone. FlagDiscard, with either, drops it.
func (ep *Endpoint) RecvMsg(m *Msg, flags Flags) error {
	return ep.postMsg(core.Recv, core.Untagged, m, flags)
}

// TSend is [Endpoint.Send] with a tag (fi_tsend).
func (ep *Endpoint) TSend(buf []byte, dest Addr, tag, context uint64) error {
	return ep.core.Send(core.Tagged, buf, core.Addr(dest), tag, context)
}

// TSendV is [Endpoint.SendV] with a tag (fi_tsendv).
func (ep *Endpoint) TSendV(iov [][]byte, dest Addr, tag, context uint64) error {
	return ep.postDefault(core.Send, core.Tagged, &Msg{IOV: iov, Addr: dest, Tag: tag, Context: context}, 0)
}

// TSendData is [Endpoint.SendData] with a tag (fi_tsenddata).
func (ep *Endpoint) TSendData(buf []byte, data uint64, dest Addr, tag, context uint64) error {
	r := dataRequest(core.Tagged, buf, data, dest, tag, context)
	return ep.postWithDefaults(&r)
}

// TSendMsg is [Endpoint.SendMsg] with a tag (fi_tsendmsg).
func (ep *Endpoint) TSendMsg(m *Msg, flags Flags) error {
	return ep.postMsg(core.Send, core.Tagged, m, flags)
}

// TInject is [Endpoint.Inject] with a tag (fi_tinject).
func (ep *Endpoint) TInject(buf []byte, dest Addr, tag uint64) error {
	return ep.core.Inject(core.Tagged, buf, core.Addr(dest), tag)
}

// TInjectData is [Endpoint.InjectData] with a tag (fi_tinjectdata).
func (ep *Endpoint) TInjectData(buf []byte, data uint64, dest Addr, tag uint64) error {
	r := dataRequest(core.Tagged, buf, data, dest, tag, 0)
	return ep.postInjected(&r)
}

// TRecv is [Endpoint.Recv] for the next message whose tag is the same as this
// one, apart from the bits of ignore (fi_trecv).
func (ep *Endpoint) TRecv(buf []byte, src Addr, tag, ignore, context uint64) error {
	return ep.core.Recv(core.Tagged, buf, core.Addr(src), tag, ignore, context)
}

// TRecvV is [Endpoint.RecvV] with a tag (fi_trecvv).
func (ep *Endpoint) TRecvV(iov [][]byte, src Addr, tag, ignore, context uint64) error {
	return ep.postDefault(core.Recv, core.Tagged, &Msg{IOV: iov, Addr: src, Tag: tag, Ignore: ignore, Context: context}, 0)
}

// TRecvMsg is [Endpoint.RecvMsg] with a tag (fi_trecvmsg).
func (ep *Endpoint) TRecvMsg(m *Msg, flags Flags) error {
	return ep.postMsg(core.Recv, core.Tagged, m, flags)
}
