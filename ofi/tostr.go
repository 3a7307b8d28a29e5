package ofi

import (
	"cmp"
	"fmt"
	"strings"
)

// String returns every field, in the layout of fi_tostr and `fi_info -v`. Of a
// key it gives the length alone.
func (i *Info) String() string {
	if i == nil {
		return "fi_info: (null)\n"
	}
	var o outline
	o.section("fi_info", func() {
		o.bits("caps", i.Caps)
		o.bits("mode", i.Mode)
		o.line("addr_format", i.AddrFormat.String())
		src, srcLen := addrText(i.SrcAddr)
		dest, destLen := addrText(i.DestAddr)
		o.count("src_addrlen", srcLen)
		o.count("dest_addrlen", destLen)
		o.line("src_addr", src)
		o.line("dest_addr", dest)
		o.line("handle", "(nil)")
		o.section("fi_tx_attr", func() { o.tx(&i.Tx) })
		o.section("fi_rx_attr", func() { o.rx(&i.Rx) })
		o.section("fi_ep_attr", func() { o.ep(&i.EP) })
		o.section("fi_domain_attr", func() { o.domain(&i.Domain) })
		o.section("fi_fabric_attr", func() {
			o.line("name", i.Fabric.Name)
			o.line("prov_name", i.Fabric.ProvName)
			o.line("prov_version", i.Fabric.ProvVersion.String())
			o.line("api_version", i.Fabric.APIVersion.String())
		})
		if i.NIC == nil {
			o.line("nic", "(nil)")
		} else {
			o.section("nic", func() { o.nic(i.NIC) })
		}
	})
	return o.String()
}

// addrText returns an address as libfabric prints it, and the size of its
// struct sockaddr.
func addrText(addr string) (string, int) {
	switch {
	case addr == "":
		return "", 0
	case strings.HasPrefix(addr, "["):
		return "fi_sockaddr_in6://" + addr, 28
	}
	return "fi_sockaddr_in://" + addr, 16
}

// outline writes indented "name: value" lines.
type outline struct {
	strings.Builder
	indent string
}

func (o *outline) section(name string, body func()) {
	outer := o.indent
	fmt.Fprintf(o, "%s%s:\n", outer, name)
	o.indent += "    "
	body()
	o.indent = outer
}

func (o *outline) line(name, value string) {
	fmt.Fprintf(o, "%s%s: %s\n", o.indent, name, cmp.Or(value, "(null)"))
}

func (o *outline) count(name string, n int)  { o.size(name, int64(n)) }
func (o *outline) size(name string, n int64) { o.line(name, fmt.Sprint(n)) }

func (o *outline) bits(name string, set fmt.Stringer) {
	o.line(name, "[ "+strings.ReplaceAll(set.String(), "|", ", ")+" ]")
}

func (o *outline) compOrder(order Order) {
	if order == OrderNone {
		o.line("comp_order", "[ FI_ORDER_NONE ]")
	} else {
		o.bits("comp_order", order)
	}
}

func (o *outline) contexts(name string, n int) {
	if n == SharedContext {
		o.line(name, "FI_SHARED_CONTEXT")
	} else {
		o.count(name, n)
	}
}

func (o *outline) tx(a *TxAttr) {
	o.bits("caps", a.Caps)
	o.bits("mode", a.Mode)
	o.bits("op_flags", a.OpFlags)
	o.bits("msg_order", a.MsgOrder)
	o.compOrder(a.CompOrder)
	o.count("inject_size", a.InjectSize)
	o.count("size", a.Size)
	o.count("iov_limit", a.IOVLimit)
	o.count("rma_iov_limit", a.RMAIOVLimit)
	o.line("tclass", fmt.Sprintf("%#x", a.TClass))
}

func (o *outline) rx(a *RxAttr) {
	o.bits("caps", a.Caps)
	o.bits("mode", a.Mode)
	o.bits("op_flags", a.OpFlags)
	o.bits("msg_order", a.MsgOrder)
	o.compOrder(a.CompOrder)
	o.count("total_buffered_recv", a.TotalBufferedRecv)
	o.count("size", a.Size)
	o.count("iov_limit", a.IOVLimit)
}

func (o *outline) ep(a *EPAttr) {
	o.line("type", a.Type.String())
	o.line("protocol", a.Protocol.String())
	o.count("protocol_version", a.ProtocolVersion)
	o.size("max_msg_size", a.MaxMsgSize)
	o.count("msg_prefix_size", a.MsgPrefixSize)
	o.size("max_order_raw_size", a.MaxOrderRAWSize)
	o.size("max_order_war_size", a.MaxOrderWARSize)
	o.size("max_order_waw_size", a.MaxOrderWAWSize)
	o.line("mem_tag_format", fmt.Sprintf("0x%016x", a.MemTagFormat))
	o.contexts("tx_ctx_cnt", a.TxCtxCnt)
	o.contexts("rx_ctx_cnt", a.RxCtxCnt)
	o.count("auth_key_size", len(a.AuthKey))
}

func (o *outline) domain(a *DomainAttr) {
	o.line("domain", "0x0")
	o.line("name", a.Name)
	o.line("threading", a.Threading.String())
	o.line("control_progress", a.ControlProgress.String())
	o.line("data_progress", a.DataProgress.String())
	o.line("resource_mgmt", a.ResourceMgmt.String())
	o.line("av_type", a.AVType.String())
	o.bits("mr_mode", a.MRMode)
	o.count("mr_key_size", a.MRKeySize)
	o.count("cq_data_size", a.CQDataSize)
	o.count("cq_cnt", a.CQCnt)
	o.count("ep_cnt", a.EPCnt)
	o.count("tx_ctx_cnt", a.TxCtxCnt)
	o.count("rx_ctx_cnt", a.RxCtxCnt)
	o.count("max_ep_tx_ctx", a.MaxEPTxCtx)
	o.count("max_ep_rx_ctx", a.MaxEPRxCtx)
	o.count("max_ep_stx_ctx", a.MaxEPSTxCtx)
	o.count("max_ep_srx_ctx", a.MaxEPSRxCtx)
	o.count("cntr_cnt", a.CntrCnt)
	o.count("mr_iov_limit", a.MRIOVLimit)
	o.bits("caps", a.Caps)
	o.bits("mode", a.Mode)
	o.count("auth_key_size", len(a.AuthKey))
	o.count("max_err_data", a.MaxErrData)
	o.count("mr_cnt", a.MRCnt)
	o.line("tclass", fmt.Sprintf("%#x", a.TClass))
}

func (o *outline) nic(n *NIC) {
	o.section("fi_device_attr", func() {
		o.line("name", n.Name)
		o.line("device_id", n.DeviceID)
		o.line("device_version", n.DeviceVersion)
		o.line("vendor_id", n.VendorID)
		o.line("driver", n.Driver)
		o.line("firmware", n.Firmware)
	})
	o.section("fi_bus_attr", func() {
		ids, ok := parsePCI(n.PCI)
		if !ok {
			o.line("bus_type", "FI_BUS_UNKNOWN")
			return
		}
		o.line("bus_type", "FI_BUS_PCI")
		o.section("fi_pci_attr", func() {
			for k, name := range []string{"domain_id", "bus_id", "device_id", "function_id"} {
				o.count(name, int(ids[k]))
			}
		})
	})
	o.section("fi_link_attr", func() {
		o.line("address", n.Address)
		o.count("mtu", n.MTU)
		o.size("speed", n.Speed)
		o.line("state", n.State.String())
		o.line("network_type", n.NetworkType)
	})
}
