package ofi

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/weft/weft/internal/core"
)

// Info describes one way to communicate: a provider, an interface and a kind
// of endpoint (struct fi_info). As hints for [GetInfo], a zero field asks for
// nothing, and a limit asks for at least that much.
type Info struct {
	Caps       Caps       `json:"caps"`
	Mode       Mode       `json:"mode"`
	AddrFormat AddrFormat `json:"addr_format"`
	SrcAddr    string     `json:"src_addr"`  // the "ip:port" to listen on; port 0 takes a free one
	DestAddr   string     `json:"dest_addr"` // the peer's "ip:port", if one was named
	Tx         TxAttr     `json:"tx_attr"`
	Rx         RxAttr     `json:"rx_attr"`
	EP         EPAttr     `json:"ep_attr"`
	Domain     DomainAttr `json:"domain_attr"`
	Fabric     FabricAttr `json:"fabric_attr"`
	NIC        *NIC       `json:"nic"` // nil if no network interface is involved

	// Logger takes the log of what is opened from this Info. Nil means standard
	// error, as FI_LOG_LEVEL says. GetInfo copies it from the hints.
	Logger *slog.Logger `json:"-"`
	// Hooks watch each operation of a domain that is opened from this Info, in
	// FI_HOOK's syntax. Empty means that variable. GetInfo copies it too.
	Hooks string `json:"-"`
	// Insecure, or WEFT_INSECURE=1, makes an endpoint that has no secret trust its network,
	// as libfabric does. Without it, such an endpoint talks only to this user's processes on
	// this host. GetInfo copies it too.
	Insecure bool `json:"-"`
	// Cleartext, or WEFT_CLEARTEXT=1, keeps the proof of the secret and drops the cipher, if
	// the peer does the same. GetInfo copies it too.
	Cleartext bool `json:"-"`

	request *core.ConnRequest // of an EventConnReq
}

// TxAttr describes a transmit context (struct fi_tx_attr).
type TxAttr struct {
	Caps        Caps   `json:"caps"`
	Mode        Mode   `json:"mode"`
	OpFlags     Flags  `json:"op_flags"` // for the calls that take no flags
	MsgOrder    Order  `json:"msg_order"`
	CompOrder   Order  `json:"comp_order"`
	InjectSize  int    `json:"inject_size"`
	Size        int    `json:"size"` // operations that may be outstanding
	IOVLimit    int    `json:"iov_limit"`
	RMAIOVLimit int    `json:"rma_iov_limit"`
	TClass      uint32 `json:"tclass"`
}

// RxAttr describes a receive context (struct fi_rx_attr).
type RxAttr struct {
	Caps              Caps  `json:"caps"`
	Mode              Mode  `json:"mode"`
	OpFlags           Flags `json:"op_flags"` // for the calls that take no flags
	MsgOrder          Order `json:"msg_order"`
	CompOrder         Order `json:"comp_order"`
	TotalBufferedRecv int   `json:"total_buffered_recv"` // bytes held for messages that nobody has asked for yet
	Size              int   `json:"size"`                // receives that may be posted
	IOVLimit          int   `json:"iov_limit"`

	// MarksLast releases a buffer that a message has filled in that message's own entry, which
	// then has FlagMultiRecv too. It is read when the endpoint is opened.
	MarksLast bool `json:"-"`
}

// SharedContext, as EPAttr.TxCtxCnt or RxCtxCnt, asks for an endpoint that uses
// a shared context (FI_SHARED_CONTEXT).
const SharedContext = -1

// EPAttr describes an endpoint (struct fi_ep_attr).
type EPAttr struct {
	Type            EPType   `json:"type"`
	Protocol        Protocol `json:"protocol"`
	ProtocolVersion int      `json:"protocol_version"`
	MaxMsgSize      int64    `json:"max_msg_size"`
	MsgPrefixSize   int      `json:"msg_prefix_size"`
	MaxOrderRAWSize int64    `json:"max_order_raw_size"`
	MaxOrderWARSize int64    `json:"max_order_war_size"`
	MaxOrderWAWSize int64    `json:"max_order_waw_size"`
	MemTagFormat    uint64   `json:"mem_tag_format"`
	TxCtxCnt        int      `json:"tx_ctx_cnt"`
	RxCtxCnt        int      `json:"rx_ctx_cnt"`
	AuthKey         []byte   `json:"-"` // a secret that peers must prove; nil means the domain's
}

// DomainAttr describes a domain (struct fi_domain_attr).
type DomainAttr struct {
	Name            string       `json:"name"` // the network interface
	Threading       Threading    `json:"threading"`
	ControlProgress Progress     `json:"control_progress"`
	DataProgress    Progress     `json:"data_progress"`
	ResourceMgmt    ResourceMgmt `json:"resource_mgmt"`
	AVType          AVType       `json:"av_type"`
	MRMode          MRMode       `json:"mr_mode"`
	MRKeySize       int          `json:"mr_key_size"`
	CQDataSize      int          `json:"cq_data_size"`
	CQCnt           int          `json:"cq_cnt"`
	EPCnt           int          `json:"ep_cnt"`
	TxCtxCnt        int          `json:"tx_ctx_cnt"`
	RxCtxCnt        int          `json:"rx_ctx_cnt"`
	MaxEPTxCtx      int          `json:"max_ep_tx_ctx"`
	MaxEPRxCtx      int          `json:"max_ep_rx_ctx"`
	MaxEPSTxCtx     int          `json:"max_ep_stx_ctx"`
	MaxEPSRxCtx     int          `json:"max_ep_srx_ctx"`
	CntrCnt         int          `json:"cntr_cnt"`
	MRIOVLimit      int          `json:"mr_iov_limit"`
	Caps            Caps         `json:"caps"`
	Mode            Mode         `json:"mode"`
	AuthKey         []byte       `json:"-"` // a secret of 16 bytes or more that peers must prove; nil means the environment's or the user's, if any
	MaxErrData      int          `json:"max_err_data"`
	MRCnt           int          `json:"mr_cnt"`
	TClass          uint32       `json:"tclass"`
}

// FabricAttr describes a fabric (struct fi_fabric_attr).
type FabricAttr struct {
	Name        string  `json:"name"`      // the subnet
	ProvName    string  `json:"prov_name"` // in hints, a list in FI_PROVIDER's syntax
	ProvVersion Version `json:"prov_version"`
	APIVersion  Version `json:"api_version"`
}

// NIC describes a network interface (struct fid_nic). What the system does not
// tell is left zero.
type NIC struct {
	Name          string    `json:"name"`
	DeviceID      string    `json:"device_id"`
	DeviceVersion string    `json:"device_version"`
	VendorID      string    `json:"vendor_id"`
	Driver        string    `json:"driver"`
	Firmware      string    `json:"firmware"`
	PCI           string    `json:"pci"`     // such as "0000:3b:00.1"
	Address       string    `json:"address"` // the link's own address
	MTU           int       `json:"mtu"`
	Speed         int64     `json:"speed"` // in bits a second
	State         LinkState `json:"state"`
	NetworkType   string    `json:"network_type"`
}

// Version holds a major number in its upper half and a minor one in its lower
// (FI_VERSION).
type Version uint32

// String returns the version as "major.minor".
func (v Version) String() string { return fmt.Sprintf("%d.%d", v>>16, v&0xffff) }

// MarshalText returns what String does.
func (v Version) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText reads "major.minor".
func (v *Version) UnmarshalText(text []byte) error {
	var major, minor uint16
	if _, err := fmt.Sscanf(string(text), "%d.%d", &major, &minor); err != nil {
		return fmt.Errorf("bad version %q: want major.minor", text)
	}
	*v = Version(major)<<16 | Version(minor)
	return nil
}

// Clone returns a copy that shares no memory with the original (fi_dupinfo).
// The copy of nil is empty.
func (i *Info) Clone() *Info {
	if i == nil {
		return new(Info)
	}
	c := *i
	c.EP.AuthKey = slices.Clone(i.EP.AuthKey)
	c.Domain.AuthKey = slices.Clone(i.Domain.AuthKey)
	if i.NIC != nil {
		c.NIC = new(*i.NIC)
	}
	return &c
}
