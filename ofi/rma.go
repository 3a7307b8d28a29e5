package ofi

import (
	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/core"
)

// RMAIOV is a range of a peer's region (struct fi_rma_iov and fi_rma_ioc).
type RMAIOV struct {
	Addr uint64 // the region's [MR.Base], plus an offset
	Len  int    // in bytes, also for an atomic
	Key  uint64
}

// RMAMsg describes a read or a write in full (struct fi_msg_rma). It and its lists
// may be used again once the call returns.
type RMAMsg struct {
	IOV     [][]byte
	Device  hmem.Buffer   // in place of IOV, with CapHMEM
	Devices []hmem.Buffer // as in Msg
	Addr    Addr          // the peer
	Remote  []RMAIOV      // which must hold at least the local bytes
	Data    uint64        // with FlagRemoteCQData
	Context uint64
	Trigger Trigger // with FlagTrigger
}

func (m *RMAMsg) request(kind core.Kind, flags Flags) request {
	r := accessRequest(kind, nil, m.Addr, 0, 0, m.Context)
	r.Flags, r.Ranges, r.Data, r.trigger = core.Flags(flags), rangesOf(m.Remote), m.Data, m.Trigger
	r.setBuffers(m.IOV, m.Device)
	if len(m.Devices) > 0 {
		r.mixIn(m.IOV, m.Devices)
	}
	return r
}

func accessRequest(kind core.Kind, buf []byte, peer Addr, addr, key, context uint64) (r request) {
	r.Kind, r.Addr, r.Address, r.Key, r.Context, r.Buffer.Bytes = kind, core.Addr(peer), addr, key, context, buf
	return r
}

// Read fills buf from a peer's region (fi_read). addr is the region's [MR.Base]
// plus an offset. A wrong key, right or range completes with [EACCES].
func (ep *Endpoint) Read(buf []byte, src Addr, addr, key, context uint64) error {
	return ep.core.Read(buf, core.Addr(src), addr, key, context)
}

// Write copies buf to a peer's region, and completes once it is visible there (fi_write).
func (ep *Endpoint) Write(buf []byte, dest Addr, addr, key, context uint64) error {
	return ep.core.Write(buf, core.Addr(dest), addr, key, context)
}

func (ep *Endpoint) accessV(kind core.Kind, iov [][]byte, peer Addr, addr, key, context uint64) error {
	r := accessRequest(kind, nil, peer, addr, key, context)
	r.setBuffers(iov, hmem.Buffer{})
	return ep.postWithDefaults(&r)
}

// ReadV reads one range into several buffers (fi_readv).
func (ep *Endpoint) ReadV(iov [][]byte, src Addr, addr, key, context uint64) error {
	return ep.accessV(core.Read, iov, src, addr, key, context)
}

// WriteV writes several buffers to one range (fi_writev).
func (ep *Endpoint) WriteV(iov [][]byte, dest Addr, addr, key, context uint64) error {
	return ep.accessV(core.Write, iov, dest, addr, key, context)
}

// ReadMsg reads any ranges, with flags in place of the endpoint's (fi_readmsg).
func (ep *Endpoint) ReadMsg(m *RMAMsg, flags Flags) error {
	if m == nil {
		return nilError("read", "RMAMsg")
	}
	r := m.request(core.Read, flags)
	return ep.post(&r)
}

// WriteMsg writes any ranges, with flags in place of the endpoint's (fi_writemsg).
// If one range is refused, the others may be written and the write counted at the
// target, but no remote CQ data is delivered. So with several ranges and data, the
// last range leaves a round trip after the others.
func (ep *Endpoint) WriteMsg(m *RMAMsg, flags Flags) error {
	if m == nil {
		return nilError("write", "RMAMsg")
	}
	r := m.request(core.Write, flags)
	return ep.post(&r)
}

// WriteData is [Endpoint.Write] that then leaves an entry with data in the peer's
// queue (fi_writedata). It takes none of the peer's receives.
func (ep *Endpoint) WriteData(buf []byte, data uint64, dest Addr, addr, key, context uint64) error {
	r := accessRequest(core.Write, buf, dest, addr, key, context)
	r.Flags, r.Data = core.FlagRemoteCQData, data
	return ep.postWithDefaults(&r)
}

// InjectWrite is to [Endpoint.Write] as [Endpoint.Inject] is to Send (fi_inject_write).
func (ep *Endpoint) InjectWrite(buf []byte, dest Addr, addr, key uint64) error {
	r := accessRequest(core.Write, buf, dest, addr, key, 0)
	return ep.postInjected(&r)
}

// InjectWriteData is the same for [Endpoint.WriteData] (fi_inject_writedata).
func (ep *Endpoint) InjectWriteData(buf []byte, data uint64, dest Addr, addr, key uint64) error {
	r := accessRequest(core.Write, buf, dest, addr, key, 0)
	r.Flags, r.Data = core.FlagRemoteCQData, data
	return ep.postInjected(&r)
}
