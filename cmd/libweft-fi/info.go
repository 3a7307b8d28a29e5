//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"sync"
	"unsafe"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/cshared"
	"github.com/weft/weft/internal/param"
	"github.com/weft/weft/ofi"
)

// What libfabric's installed headers lack, in one version or all.
const (
	progressUnified  = 3          // FI_PROGRESS_CONTROL_UNIFIED
	formatSockaddrIP = 17         // FI_SOCKADDR_IP
	version15        = 1<<16 | 5  // which changed mr_mode and err_data
	version110       = 1<<16 | 10 // which added device memory
	version20        = 2 << 16
	longestKey       = 1 << 16
	maxErrData       = 1024
)

// statedIOVLimit is the length of a vector that an entry admits to, unless the hints ask for more.
// It is that of libfabric's tcp, since fi_ubertest miscounts its bytes with more. Calls take longer
// vectors all the same.
const statedIOVLimit = 4

// paths names the providers of package ofi that stand behind this one.
var paths = sync.OnceValues(func() (string, error) {
	a := currentAlias()
	choice := a.paths(param.PluginProvider.Get(), param.Rails.Get() != "")
	if a.name != "" {
		logger().Info("Weft answers in place of a provider of libfabric's", param.ProviderKey, "weft", "alias", a.name)
	}
	infos, err := ofi.GetInfo("", "", 0, &ofi.Info{Fabric: ofi.FabricAttr{ProvName: choice}})
	if err != nil {
		logger().Warn("the provider weft cannot work", "why", err)
		return "", &ofi.Error{Op: "getinfo", Code: ofi.ENODATA, Err: err}
	}
	return infos[0].Fabric.ProvName, nil
})

//export weftGetInfo
func weftGetInfo(version C.uint32_t, node, service *C.char, flags C.uint64_t, hints *C.struct_fi_info, out **C.struct_fi_info) C.int {
	asked, err := infoOf("getinfo", hints)
	if err != nil {
		return status(refusal("getinfo", ofi.ENODATA, "%w", err))
	}
	// A C program that does not ask for threads of the provider's expects none.
	asked.Domain.DataProgress = cmp.Or(asked.Domain.DataProgress, ofi.ProgressManual)
	if version < version15 && asked.Domain.MRMode == 0 {
		asked.Domain.MRMode = ofi.MRScalable
	}
	if version >= version20 && hints != nil && hints.domain_attr != nil && C.weft_later_domain_attr(hints.domain_attr).max_group_id != 0 {
		return status(refusal("getinfo", ofi.ENODATA, "peer groups (max_group_id) are not supported"))
	}
	// MPICH chooses among the answers to no hints. Trying the device starts its driver, which
	// only a program that has loaded it should pay for.
	if hints == nil && bool(C.weft_cuda_is_loaded()) && hmem.Check() == nil {
		asked.Caps, asked.Domain.MRMode = ofi.CapHMEM|unaskedCaps, ofi.MRHMEM
	}
	as := currentAlias()
	infos, err := as.getInfo(C.GoString(node), C.GoString(service), ofi.Flags(flags)&(ofi.FlagSource|ofi.FlagNumericHost), asked, hints != nil)
	if err != nil {
		return status(err)
	}
	infos = slices.DeleteFunc(infos, func(i *ofi.Info) bool { return i.Fabric.ProvName != asked.Fabric.ProvName })
	if len(infos) == 0 {
		return status(refusal("getinfo", ofi.ENODATA, "only a part of %s meets the hints: name it in %s", asked.Fabric.ProvName, param.PluginProvider.Name()))
	}
	// Programs spread their ranks over the entries, or count them as adapters.
	if slices.ContainsFunc(infos, func(i *ofi.Info) bool { return !onLoopback(i) }) {
		infos = slices.DeleteFunc(infos, onLoopback)
	}
	for _, i := range infos {
		if i.Caps&ofi.CapHMEM != 0 {
			i.Domain.MRMode |= asked.Domain.MRMode & ofi.MRHMEM
		}
		i.Tx.IOVLimit, i.Rx.IOVLimit = max(asked.Tx.IOVLimit, statedIOVLimit), max(asked.Rx.IOVLimit, statedIOVLimit)
		c := newInfo(i)
		if as.layered {
			c.fabric_attr.prov_name = C.CString(as.core)
		}
		if hints != nil {
			c.caps |= hints.caps & narrowCaps
			c.rx_attr.caps |= hints.caps & narrowCaps
			if directsOnlyTagged(statedCaps(hints)) {
				c.caps &^= C.FI_DIRECTED_RECV
				c.rx_attr.caps &^= C.FI_DIRECTED_RECV
			}
			c.handle = pointerAt(&hints.handle)
			if hints.domain_attr != nil {
				c.domain_attr.domain = pointerAt(&hints.domain_attr.domain)
			}
			if hints.fabric_attr != nil {
				c.fabric_attr.fabric = pointerAt(&hints.fabric_attr.fabric)
			}
		}
		give(out, c)
		out = &c.next
	}
	return 0
}

func onLoopback(i *ofi.Info) bool {
	at, _ := netip.ParseAddrPort(i.SrcAddr)
	return at.Addr().IsLoopback()
}

// wildField names a pointer of an fi_info that cannot be followed, or returns "".
func wildField(c *C.struct_fi_info) string {
	switch {
	case wild(&c.tx_attr) || wild(&c.rx_attr) || wild(&c.ep_attr) || wild(&c.domain_attr) || wild(&c.fabric_attr):
		return "a structure of attributes"
	case wildBytes(&c.src_addr):
		return "src_addr"
	case wildBytes(&c.dest_addr):
		return "dest_addr"
	case c.domain_attr != nil && wild(&c.domain_attr.name):
		return "the domain's name"
	case c.fabric_attr != nil && wild(&c.fabric_attr.name):
		return "the fabric's name"
	}
	return ""
}

// statedCaps returns the capabilities of an fi_info that infoOf has passed, with the narrow ones as they are.
func statedCaps(c *C.struct_fi_info) ofi.Caps {
	if c.rx_attr == nil {
		return ofi.Caps(c.caps)
	}
	return ofi.Caps(c.caps | c.rx_attr.caps)
}

// infoOf reads an fi_info, any part of which may be missing.
func infoOf(op string, c *C.struct_fi_info) (i *ofi.Info, err error) {
	cshared.SyncEnvironment() // each call that opens something begins here
	i = new(ofi.Info)
	if i.Fabric.ProvName, err = paths(); err != nil || c == nil {
		return i, err
	}
	if field := wildField(c); field != "" {
		return i, refusal(op, ofi.EINVAL, "in the fi_info, %s is at an address that no memory can have", field)
	}
	if r, err := lookUp[*request](op, pointerAt(&c.handle)); err == nil {
		i = r.info.Clone()
	}
	if ep, d := c.ep_attr, c.domain_attr; ep != nil && ep.auth_key_size != 0 && pointerAt(&ep.auth_key) == nil || d != nil && d.auth_key_size != 0 && pointerAt(&d.auth_key) == nil {
		return i, refusal(op, ofi.EINVAL, "auth_key_size is set and auth_key is null; keys in the address vector (FI_AV_AUTH_KEY) are not supported")
	}
	if ep, d := c.ep_attr, c.domain_attr; ep != nil && ep.auth_key_size > longestKey || d != nil && d.auth_key_size > longestKey {
		return i, refusal(op, ofi.EINVAL, "an auth_key has at most %d bytes", longestKey)
	}
	toGo.info(c, i)
	i.Caps = broaden(i.Caps)
	for _, size := range []*int64{&i.EP.MaxMsgSize, &i.EP.MaxOrderRAWSize, &i.EP.MaxOrderWARSize, &i.EP.MaxOrderWAWSize} {
		if *size < 0 { // SIZE_MAX
			*size = math.MaxInt64
		}
	}
	i.Rx.MarksLast = true // Mercury takes every entry of such a buffer for a message
	if i.Caps&ofi.CapMulticast != 0 || i.EP.Protocol == ofi.ProtoUDP {
		i.Fabric.ProvName = "udp"
	}
	if i.AddrFormat == formatSockaddrIP {
		i.AddrFormat = ofi.FormatSockaddr
	}
	if c.src_addr != nil {
		i.SrcAddr, _, err = decode(op, i.AddrFormat, c.src_addr, c.src_addrlen)
	}
	if c.dest_addr != nil && err == nil {
		i.DestAddr, _, err = decode(op, i.AddrFormat, c.dest_addr, c.dest_addrlen)
	}
	return i, err
}

// newInfo returns an fi_info for the application to free.
func newInfo(i *ofi.Info) *C.struct_fi_info {
	c := C.weft_new_info()
	toC.info(c, i)
	c.domain_attr.max_err_data = maxErrData
	c.src_addr, c.src_addrlen = newBytes(i.SrcAddr != "", encode(i.AddrFormat, i.SrcAddr))
	c.dest_addr, c.dest_addrlen = newBytes(i.DestAddr != "", encode(i.AddrFormat, i.DestAddr))
	if i.NIC != nil {
		c.nic = newNIC(i.NIC)
	}
	return c
}

func newBytes(wanted bool, b []byte) (unsafe.Pointer, C.size_t) {
	if !wanted || len(b) == 0 {
		return nil, 0
	}
	return C.CBytes(b), C.size_t(len(b))
}

func newNIC(n *ofi.NIC) *C.struct_fid_nic {
	c := C.weft_new_nic()
	d, l := c.device_attr, c.link_attr
	for field, value := range map[**C.char]*string{
		&d.name: &n.Name, &d.device_id: &n.DeviceID, &d.device_version: &n.DeviceVersion, &d.vendor_id: &n.VendorID,
		&d.driver: &n.Driver, &d.firmware: &n.Firmware, &l.address: &n.Address, &l.network_type: &n.NetworkType,
	} {
		toC.text(field, value)
	}
	l.mtu, l.speed, l.state = C.size_t(n.MTU), C.size_t(n.Speed), uint32(n.State)
	pci := (*C.struct_fi_pci_attr)(unsafe.Pointer(&c.bus_attr.attr))
	if _, err := fmt.Sscanf(n.PCI, "%x:%x:%x.%x", &pci.domain_id, &pci.bus_id, &pci.device_id, &pci.function_id); err == nil {
		c.bus_attr.bus_type = C.FI_BUS_PCI
	}
	return c
}

// direction is which way attributes are copied, so that one list serves both.
type direction bool

const toC, toGo direction = true, false

type integer interface {
	~int | ~int32 | ~int64 | ~uint8 | ~uint32 | ~uint64
}

func tie[A, B integer](d direction, c *A, g *B) {
	if d == toC {
		*c = A(*g)
	} else {
		*g = B(*c) // FI_SHARED_CONTEXT becomes -1, as it should
	}
}

func (d direction) text(c **C.char, g *string) {
	if d == toGo {
		*g = C.GoString(*c)
	} else if *g != "" {
		*c = C.CString(*g)
	}
}

func (d direction) key(c **C.uint8_t, size *C.size_t, g *[]byte) {
	if d == toGo {
		if *size > 0 {
			*g = slices.Clone(bytesAt(unsafe.Pointer(*c), *size))
		}
		return
	}
	p, n := newBytes(true, *g)
	*c, *size = (*C.uint8_t)(p), n
}

func (d direction) info(c *C.struct_fi_info, g *ofi.Info) {
	tie(d, &c.caps, &g.Caps)
	tie(d, &c.mode, &g.Mode)
	tie(d, &c.addr_format, &g.AddrFormat)
	d.tx(c.tx_attr, &g.Tx)
	d.rx(c.rx_attr, &g.Rx)
	d.endpoint(c.ep_attr, &g.EP)
	d.domain(c.domain_attr, &g.Domain)
	if c.fabric_attr != nil {
		d.text(&c.fabric_attr.name, &g.Fabric.Name)
	}
}

func (d direction) tx(c *C.struct_fi_tx_attr, g *ofi.TxAttr) {
	if c == nil {
		return
	}
	tie(d, &c.caps, &g.Caps)
	tie(d, &c.mode, &g.Mode)
	tie(d, &c.op_flags, &g.OpFlags)
	tie(d, &c.msg_order, &g.MsgOrder)
	tie(d, &c.comp_order, &g.CompOrder)
	tie(d, &c.inject_size, &g.InjectSize)
	tie(d, &c.size, &g.Size)
	tie(d, &c.iov_limit, &g.IOVLimit)
	tie(d, &c.rma_iov_limit, &g.RMAIOVLimit)
	tie(d, &c.tclass, &g.TClass)
	g.Caps, g.OpFlags = g.Caps&^narrowCaps, usual(ofi.FlagTransmit, g.OpFlags)
}

func (d direction) rx(c *C.struct_fi_rx_attr, g *ofi.RxAttr) {
	if c == nil {
		return
	}
	tie(d, &c.caps, &g.Caps)
	tie(d, &c.mode, &g.Mode)
	tie(d, &c.op_flags, &g.OpFlags)
	tie(d, &c.msg_order, &g.MsgOrder)
	tie(d, &c.comp_order, &g.CompOrder)
	tie(d, &c.total_buffered_recv, &g.TotalBufferedRecv)
	tie(d, &c.size, &g.Size)
	tie(d, &c.iov_limit, &g.IOVLimit)
	g.Caps, g.OpFlags = broaden(g.Caps), usual(ofi.FlagRecv, g.OpFlags)
}

func (d direction) endpoint(c *C.struct_fi_ep_attr, g *ofi.EPAttr) {
	if c == nil {
		return
	}
	tie(d, &c._type, &g.Type)
	tie(d, &c.protocol, &g.Protocol)
	tie(d, &c.protocol_version, &g.ProtocolVersion)
	tie(d, &c.max_msg_size, &g.MaxMsgSize)
	tie(d, &c.msg_prefix_size, &g.MsgPrefixSize)
	tie(d, &c.max_order_raw_size, &g.MaxOrderRAWSize)
	tie(d, &c.max_order_war_size, &g.MaxOrderWARSize)
	tie(d, &c.max_order_waw_size, &g.MaxOrderWAWSize)
	tie(d, &c.mem_tag_format, &g.MemTagFormat)
	tie(d, &c.tx_ctx_cnt, &g.TxCtxCnt)
	tie(d, &c.rx_ctx_cnt, &g.RxCtxCnt)
	d.key(&c.auth_key, &c.auth_key_size, &g.AuthKey)
}

func (d direction) domain(c *C.struct_fi_domain_attr, g *ofi.DomainAttr) {
	if c == nil {
		return
	}
	d.text(&c.name, &g.Name)
	tie(d, &c.threading, &g.Threading)
	tie(d, &c.control_progress, &g.ControlProgress)
	tie(d, C.weft_data_progress(c), &g.DataProgress)
	tie(d, &c.resource_mgmt, &g.ResourceMgmt)
	tie(d, &c.av_type, &g.AVType)
	tie(d, &c.mr_mode, &g.MRMode)
	tie(d, &c.mr_key_size, &g.MRKeySize)
	tie(d, &c.cq_data_size, &g.CQDataSize)
	tie(d, &c.cq_cnt, &g.CQCnt)
	tie(d, &c.ep_cnt, &g.EPCnt)
	tie(d, &c.tx_ctx_cnt, &g.TxCtxCnt)
	tie(d, &c.rx_ctx_cnt, &g.RxCtxCnt)
	tie(d, &c.max_ep_tx_ctx, &g.MaxEPTxCtx)
	tie(d, &c.max_ep_rx_ctx, &g.MaxEPRxCtx)
	tie(d, &c.max_ep_stx_ctx, &g.MaxEPSTxCtx)
	tie(d, &c.max_ep_srx_ctx, &g.MaxEPSRxCtx)
	tie(d, &c.cntr_cnt, &g.CntrCnt)
	tie(d, &c.mr_iov_limit, &g.MRIOVLimit)
	tie(d, &c.caps, &g.Caps)
	tie(d, &c.mode, &g.Mode)
	d.key(&c.auth_key, &c.auth_key_size, &g.AuthKey)
	tie(d, &c.max_err_data, &g.MaxErrData)
	tie(d, &c.mr_cnt, &g.MRCnt)
	tie(d, &c.tclass, &g.TClass)
}
