package ofi

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/param"
)

// demand is one hint that was given, as a test of offers.
type demand struct {
	name    string // the field, as fi_info prints it
	asked   string
	met     func(offer *Info) bool
	offered func(offer *Info) string
}

// demands collects the tests for a set of hints.
type demands struct {
	hints *Info
	list  []demand
}

// require adds the test of one field, unless the hint for it is zero.
func require[T comparable](d *demands, name string, field func(*Info) T, met func(asked, offered T) bool) {
	var unset T
	asked := field(d.hints)
	if asked == unset {
		return
	}
	d.list = append(d.list, demand{
		name:    name,
		asked:   fmt.Sprint(asked),
		met:     func(o *Info) bool { return met(asked, field(o)) },
		offered: func(o *Info) string { return cmp.Or(fmt.Sprint(field(o)), "none") },
	})
}

func equal[T comparable](asked, offered T) bool     { return asked == offered }
func atMost[T cmp.Ordered](asked, offered T) bool   { return asked <= offered }
func subset[T ~uint64](asked, offered T) bool       { return asked&^offered == 0 }
func withinLimit[T int | int64](asked, most T) bool { return asked > 0 && asked <= most }

func contextsFit(asked, most int) bool {
	return asked == SharedContext && most > 1 || withinLimit(asked, most)
}

func formatFits(asked, offered AddrFormat) bool {
	return asked == offered || asked == FormatSockaddr || asked == FormatStr
}

// demandsOf returns the tests for hints, with those first that users most often
// get wrong. Modes, threading, progress, resource management, the type of
// address vector and the mode of registration need none: Weft can do them all.
func demandsOf(hints *Info) []demand {
	d := &demands{hints: hints}
	require(d, "ep_attr.type", func(i *Info) EPType { return i.EP.Type }, equal)
	d.caps("caps", func(i *Info) Caps { return i.Caps })
	require(d, "addr_format", func(i *Info) AddrFormat { return i.AddrFormat }, formatFits)
	require(d, "domain_attr.name", func(i *Info) string { return i.Domain.Name }, strings.EqualFold)
	require(d, "fabric_attr.name", func(i *Info) string { return i.Fabric.Name }, strings.EqualFold)
	require(d, "fabric_attr.prov_version", func(i *Info) Version { return i.Fabric.ProvVersion }, atMost)
	d.endpoint()
	d.contexts()
	d.domain()
	d.nic()
	return d.list
}

// caps tests against all of an offer's capabilities, as applications commonly
// repeat the endpoint's in its contexts.
func (d *demands) caps(name string, field func(*Info) Caps) {
	asked := field(d.hints)
	if asked == 0 {
		return
	}
	d.list = append(d.list, demand{
		name:  name,
		asked: asked.String(),
		met:   func(o *Info) bool { return subset(asked, o.Caps) },
		offered: func(o *Info) string {
			missing := asked &^ o.Caps
			text := fmt.Sprintf("%s (no %s)", cmp.Or((asked&o.Caps).String(), "none"), missing)
			if missing&CapHMEM != 0 {
				if why := hmem.Check(); why != nil {
					text += ": " + why.Error()
				}
			}
			return text
		},
	})
}

func (d *demands) endpoint() {
	require(d, "ep_attr.protocol", func(i *Info) Protocol { return i.EP.Protocol }, equal)
	require(d, "ep_attr.protocol_version", func(i *Info) int { return i.EP.ProtocolVersion }, withinLimit)
	require(d, "ep_attr.max_msg_size", func(i *Info) int64 { return i.EP.MaxMsgSize }, withinLimit)
	require(d, "ep_attr.max_order_raw_size", func(i *Info) int64 { return i.EP.MaxOrderRAWSize }, withinLimit)
	require(d, "ep_attr.max_order_war_size", func(i *Info) int64 { return i.EP.MaxOrderWARSize }, withinLimit)
	require(d, "ep_attr.max_order_waw_size", func(i *Info) int64 { return i.EP.MaxOrderWAWSize }, withinLimit)
	require(d, "ep_attr.tx_ctx_cnt", func(i *Info) int { return i.EP.TxCtxCnt }, contextsFit)
	require(d, "ep_attr.rx_ctx_cnt", func(i *Info) int { return i.EP.RxCtxCnt }, contextsFit)
}

func (d *demands) contexts() {
	d.caps("tx_attr.caps", func(i *Info) Caps { return i.Tx.Caps })
	require(d, "tx_attr.op_flags", func(i *Info) Flags { return i.Tx.OpFlags }, subset)
	require(d, "tx_attr.msg_order", func(i *Info) Order { return i.Tx.MsgOrder }, subset)
	require(d, "tx_attr.comp_order", func(i *Info) Order { return i.Tx.CompOrder }, subset)
	require(d, "tx_attr.inject_size", func(i *Info) int { return i.Tx.InjectSize }, withinLimit)
	require(d, "tx_attr.size", func(i *Info) int { return i.Tx.Size }, withinLimit)
	require(d, "tx_attr.iov_limit", func(i *Info) int { return i.Tx.IOVLimit }, withinLimit)
	require(d, "tx_attr.rma_iov_limit", func(i *Info) int { return i.Tx.RMAIOVLimit }, withinLimit)
	d.caps("rx_attr.caps", func(i *Info) Caps { return i.Rx.Caps })
	require(d, "rx_attr.op_flags", func(i *Info) Flags { return i.Rx.OpFlags }, subset)
	require(d, "rx_attr.msg_order", func(i *Info) Order { return i.Rx.MsgOrder }, subset)
	require(d, "rx_attr.comp_order", func(i *Info) Order { return i.Rx.CompOrder }, subset)
	require(d, "rx_attr.total_buffered_recv", func(i *Info) int { return i.Rx.TotalBufferedRecv }, withinLimit)
	require(d, "rx_attr.size", func(i *Info) int { return i.Rx.Size }, withinLimit)
	require(d, "rx_attr.iov_limit", func(i *Info) int { return i.Rx.IOVLimit }, withinLimit)
}

func (d *demands) domain() {
	limit := func(name string, field func(*DomainAttr) int) {
		require(d, "domain_attr."+name, func(i *Info) int { return field(&i.Domain) }, withinLimit)
	}
	d.caps("domain_attr.caps", func(i *Info) Caps { return i.Domain.Caps })
	limit("mr_key_size", func(a *DomainAttr) int { return a.MRKeySize })
	limit("cq_data_size", func(a *DomainAttr) int { return a.CQDataSize })
	limit("cq_cnt", func(a *DomainAttr) int { return a.CQCnt })
	limit("ep_cnt", func(a *DomainAttr) int { return a.EPCnt })
	limit("tx_ctx_cnt", func(a *DomainAttr) int { return a.TxCtxCnt })
	limit("rx_ctx_cnt", func(a *DomainAttr) int { return a.RxCtxCnt })
	limit("max_ep_tx_ctx", func(a *DomainAttr) int { return a.MaxEPTxCtx })
	limit("max_ep_rx_ctx", func(a *DomainAttr) int { return a.MaxEPRxCtx })
	limit("max_ep_stx_ctx", func(a *DomainAttr) int { return a.MaxEPSTxCtx })
	limit("max_ep_srx_ctx", func(a *DomainAttr) int { return a.MaxEPSRxCtx })
	limit("cntr_cnt", func(a *DomainAttr) int { return a.CntrCnt })
	limit("mr_iov_limit", func(a *DomainAttr) int { return a.MRIOVLimit })
	limit("mr_cnt", func(a *DomainAttr) int { return a.MRCnt })
}

func (d *demands) nic() {
	of := func(i *Info) *NIC { return cmp.Or(i.NIC, &NIC{}) }
	text := func(name string, field func(*NIC) string) {
		require(d, "nic."+name, func(i *Info) string { return field(of(i)) }, strings.EqualFold)
	}
	text("name", func(n *NIC) string { return n.Name })
	text("device_id", func(n *NIC) string { return n.DeviceID })
	text("device_version", func(n *NIC) string { return n.DeviceVersion })
	text("vendor_id", func(n *NIC) string { return n.VendorID })
	text("driver", func(n *NIC) string { return n.Driver })
	text("firmware", func(n *NIC) string { return n.Firmware })
	text("pci", func(n *NIC) string { return n.PCI })
	text("address", func(n *NIC) string { return n.Address })
	text("network_type", func(n *NIC) string { return n.NetworkType })
	require(d, "nic.mtu", func(i *Info) int { return of(i).MTU }, atMost)
	require(d, "nic.speed", func(i *Info) int64 { return of(i).Speed }, atMost)
	require(d, "nic.state", func(i *Info) LinkState { return of(i).State }, equal)
}

// sift returns the offers that meet every demand, or else the first demand that
// leaves none, in words.
func sift(offers []*Info, demands []demand) ([]*Info, string) {
	for _, d := range demands {
		var kept []*Info
		var offered []string
		for _, o := range offers {
			if d.met(o) {
				kept = append(kept, o)
			} else if text := d.offered(o); !slices.Contains(offered, text) {
				offered = append(offered, text)
			}
		}
		if len(kept) == 0 {
			return nil, mismatch(d.name, d.asked, strings.Join(offered, ", "))
		}
		offers = kept
	}
	return offers, ""
}

func mismatch(hint, asked, offered string) string {
	return fmt.Sprintf("%s: asked %s, offered %s", hint, asked, offered)
}

// grant narrows an offer to what hints ask for, and fills in the defaults.
func (i *Info) grant(hints *Info) {
	i.Caps = grantCaps(hints.Caps, hints.Tx.Caps|hints.Rx.Caps|hints.Domain.Caps, i.Caps)
	i.spreadCaps()
	if hints.Tx.Caps != 0 {
		i.Tx.Caps &= withSides(hints.Tx.Caps)
	}
	if hints.Rx.Caps != 0 {
		i.Rx.Caps &= withSides(hints.Rx.Caps)
	}
	i.AddrFormat = cmp.Or(hints.AddrFormat, i.AddrFormat)
	i.Logger, i.Hooks, i.Insecure, i.Cleartext = hints.Logger, hints.Hooks, hints.Insecure, hints.Cleartext

	// Any order beyond that of sends can hold an operation back, so it is
	// granted only on request.
	order := hints.Tx.MsgOrder | hints.Rx.MsgOrder | OrderSAS
	i.Tx.MsgOrder &= order
	i.Rx.MsgOrder &= order
	i.Tx.OpFlags, i.Rx.OpFlags = hints.Tx.OpFlags, hints.Rx.OpFlags
	i.Tx.Size = min(i.Tx.Size, cmp.Or(hints.Tx.Size, defaultQueueSize))
	i.Rx.Size = min(i.Rx.Size, cmp.Or(hints.Rx.Size, defaultQueueSize))
	i.Rx.TotalBufferedRecv = min(i.Rx.TotalBufferedRecv, cmp.Or(hints.Rx.TotalBufferedRecv, int(param.Budget.Get())))

	if i.EP.Protocol == ProtoUDP {
		i.EP.MaxMsgSize = max(hints.EP.MaxMsgSize, udpMessage)
	}
	i.EP.MemTagFormat = cmp.Or(hints.EP.MemTagFormat, i.EP.MemTagFormat)
	i.EP.TxCtxCnt = cmp.Or(hints.EP.TxCtxCnt, 1)
	i.EP.RxCtxCnt = cmp.Or(hints.EP.RxCtxCnt, 1)
	i.EP.AuthKey = slices.Clone(hints.EP.AuthKey)

	d, asked := &i.Domain, &hints.Domain
	d.Threading = cmp.Or(asked.Threading, ThreadSafe)
	d.ControlProgress = cmp.Or(asked.ControlProgress, ProgressAuto)
	d.DataProgress = cmp.Or(asked.DataProgress, ProgressAuto)
	d.ResourceMgmt = RMEnabled
	d.AVType = asked.AVType
	d.AuthKey = slices.Clone(asked.AuthKey)
	d.TClass, i.Tx.TClass = asked.TClass, hints.Tx.TClass
	// The other bits say what the application would put up with.
	d.MRMode = asked.MRMode & MRScalable
	if d.MRMode == 0 {
		d.MRMode = asked.MRMode & MRBasic
	}
}

// grantCaps applies the manual's rules. A primary capability is granted only if
// it is asked for, or if none is. extra is what the attributes ask for.
func grantCaps(asked, extra, offered Caps) Caps {
	caps := asked | extra
	if caps&(CapMsg|CapTagged|CapRMA|CapAtomic|CapCollective) == 0 {
		// FI_SOURCE_ERR turns a stranger's message into an error, and FI_HMEM and
		// FI_AV_USER_ID change what arguments mean: nobody gets them unasked.
		caps |= offered & primaryCaps &^ (CapHMEM | CapAVUserID)
		if asked == 0 {
			caps |= offered &^ (primaryCaps | CapSourceErr)
		}
	}
	if caps&CapSourceErr != 0 {
		caps |= CapSource
	}
	// A side that one context names does not take the other context's away.
	sides := withSides(caps&^(messageSides|memorySides) | asked&(messageSides|memorySides))
	return (caps | sides | reachCaps) & offered
}

// withSides adds the modifiers that a primary capability implies when none of
// them is named.
func withSides(caps Caps) Caps {
	if caps&(CapMsg|CapTagged|CapCollective) != 0 && caps&messageSides == 0 {
		caps |= messageSides
	}
	if caps&(CapRMA|CapAtomic) != 0 && caps&memorySides == 0 {
		caps |= memorySides
	}
	return caps
}
