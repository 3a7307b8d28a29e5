package ofi

import "github.com/weft/weft/ofi/internal/names"

// Flags is a set of flags for an operation, a completion, a binding or a
// registration. As in libfabric, some flags that never meet share a bit.
type Flags uint64

// The values of [Flags].
const (
	FlagMsg                 Flags = 1 << 1   // FI_MSG
	FlagRMA                 Flags = 1 << 2   // FI_RMA
	FlagTagged              Flags = 1 << 3   // FI_TAGGED
	FlagAtomic              Flags = 1 << 4   // FI_ATOMIC
	FlagMulticast           Flags = 1 << 5   // FI_MULTICAST
	FlagCollective          Flags = 1 << 6   // FI_COLLECTIVE
	FlagRead                Flags = 1 << 8   // FI_READ
	FlagWrite               Flags = 1 << 9   // FI_WRITE
	FlagRecv                Flags = 1 << 10  // FI_RECV
	FlagSend                Flags = 1 << 11  // FI_SEND
	FlagTransmit            Flags = FlagSend // FI_TRANSMIT
	FlagRemoteRead          Flags = 1 << 12  // FI_REMOTE_READ
	FlagRemoteWrite         Flags = 1 << 13  // FI_REMOTE_WRITE
	FlagMultiRecv           Flags = 1 << 16  // FI_MULTI_RECV
	FlagRemoteCQData        Flags = 1 << 17  // FI_REMOTE_CQ_DATA
	FlagMore                Flags = 1 << 18  // FI_MORE: another operation follows at once
	FlagPeek                Flags = 1 << 19  // FI_PEEK
	FlagTrigger             Flags = 1 << 20  // FI_TRIGGER
	FlagFence               Flags = 1 << 21  // FI_FENCE
	FlagCompletion          Flags = 1 << 24  // FI_COMPLETION
	FlagInject              Flags = 1 << 25  // FI_INJECT: the buffer is free when the call returns
	FlagInjectComplete      Flags = 1 << 26  // FI_INJECT_COMPLETE: complete once the buffer is free
	FlagTransmitComplete    Flags = 1 << 27  // FI_TRANSMIT_COMPLETE: complete once the peer has the data
	FlagDeliveryComplete    Flags = 1 << 28  // FI_DELIVERY_COMPLETE: complete once the data is in place
	FlagCommitComplete      Flags = 1 << 30  // FI_COMMIT_COMPLETE
	FlagMatchComplete       Flags = 1 << 31  // FI_MATCH_COMPLETE: complete once a receive has matched
	FlagAVUserID            Flags = 1 << 41  // FI_AV_USER_ID: completions name a peer by the user's own ID
	FlagFirewallAddr        Flags = 1 << 42  // FI_FIREWALL_ADDR: the peer cannot be dialled
	FlagNumericHost         Flags = 1 << 55  // FI_NUMERICHOST: for GetInfo, the node is never looked up
	FlagRMAEvent            Flags = 1 << 56  // FI_RMA_EVENT
	FlagSource              Flags = 1 << 57  // FI_SOURCE: for GetInfo, the node and service are local
	FlagDiscard             Flags = 1 << 58  // FI_DISCARD
	FlagClaim               Flags = 1 << 59  // FI_CLAIM
	FlagSelectiveCompletion Flags = 1 << 59  // FI_SELECTIVE_COMPLETION: for binding a queue
	FlagSymmetric           Flags = 1 << 59  // FI_SYMMETRIC: for an address vector
	FlagFetchAtomic         Flags = 1 << 58  // FI_FETCH_ATOMIC: for QueryAtomic
	FlagCompareAtomic       Flags = 1 << 59  // FI_COMPARE_ATOMIC: for QueryAtomic
	FlagProvAttrOnly        Flags = 1 << 54  // FI_PROV_ATTR_ONLY: for GetInfo, one entry for each provider
)

var flagsNames = names.Table[Flags]{Kind: "flag", Entries: []names.Entry[Flags]{
	{Value: FlagMsg, Name: "FI_MSG"},
	{Value: FlagRMA, Name: "FI_RMA"},
	{Value: FlagTagged, Name: "FI_TAGGED"},
	{Value: FlagAtomic, Name: "FI_ATOMIC"},
	{Value: FlagMulticast, Name: "FI_MULTICAST"},
	{Value: FlagCollective, Name: "FI_COLLECTIVE"},
	{Value: FlagRead, Name: "FI_READ"},
	{Value: FlagWrite, Name: "FI_WRITE"},
	{Value: FlagRecv, Name: "FI_RECV"},
	{Value: FlagSend, Name: "FI_SEND"},
	{Value: FlagTransmit, Name: "FI_TRANSMIT"},
	{Value: FlagRemoteRead, Name: "FI_REMOTE_READ"},
	{Value: FlagRemoteWrite, Name: "FI_REMOTE_WRITE"},
	{Value: FlagMultiRecv, Name: "FI_MULTI_RECV"},
	{Value: FlagRemoteCQData, Name: "FI_REMOTE_CQ_DATA"},
	{Value: FlagMore, Name: "FI_MORE"},
	{Value: FlagPeek, Name: "FI_PEEK"},
	{Value: FlagTrigger, Name: "FI_TRIGGER"},
	{Value: FlagFence, Name: "FI_FENCE"},
	{Value: FlagCompletion, Name: "FI_COMPLETION"},
	{Value: FlagInject, Name: "FI_INJECT"},
	{Value: FlagInjectComplete, Name: "FI_INJECT_COMPLETE"},
	{Value: FlagTransmitComplete, Name: "FI_TRANSMIT_COMPLETE"},
	{Value: FlagDeliveryComplete, Name: "FI_DELIVERY_COMPLETE"},
	{Value: FlagCommitComplete, Name: "FI_COMMIT_COMPLETE"},
	{Value: FlagMatchComplete, Name: "FI_MATCH_COMPLETE"},
	{Value: FlagAVUserID, Name: "FI_AV_USER_ID"},
	{Value: FlagFirewallAddr, Name: "FI_FIREWALL_ADDR"},
	{Value: FlagNumericHost, Name: "FI_NUMERICHOST"},
	{Value: FlagRMAEvent, Name: "FI_RMA_EVENT"},
	{Value: FlagSource, Name: "FI_SOURCE"},
	{Value: FlagDiscard, Name: "FI_DISCARD"},
	{Value: FlagClaim, Name: "FI_CLAIM"},
	{Value: FlagSelectiveCompletion, Name: "FI_SELECTIVE_COMPLETION"},
	{Value: FlagProvAttrOnly, Name: "FI_PROV_ATTR_ONLY"},
}}

// String returns libfabric's names for the bits, joined by "|".
func (f Flags) String() string { return flagsNames.Bits(f) }

// MarshalText returns what String does.
func (f Flags) MarshalText() ([]byte, error) { return []byte(f.String()), nil }

// UnmarshalText reads names in any case, with or without their prefix, between bars or commas.
func (f *Flags) UnmarshalText(text []byte) error { return flagsNames.ParseBits(f, string(text)) }

// Order is a set of promises about the order of operations or of completions
// (fi_endpoint). OrderRAW, for one, keeps a read after a write.
type Order uint64

// The values of [Order].
const (
	OrderRAR       Order = 1 << 0  // FI_ORDER_RAR
	OrderRAW       Order = 1 << 1  // FI_ORDER_RAW
	OrderRAS       Order = 1 << 2  // FI_ORDER_RAS
	OrderWAR       Order = 1 << 3  // FI_ORDER_WAR
	OrderWAW       Order = 1 << 4  // FI_ORDER_WAW
	OrderWAS       Order = 1 << 5  // FI_ORDER_WAS
	OrderSAR       Order = 1 << 6  // FI_ORDER_SAR
	OrderSAW       Order = 1 << 7  // FI_ORDER_SAW
	OrderSAS       Order = 1 << 8  // FI_ORDER_SAS
	OrderRMARAR    Order = 1 << 32 // FI_ORDER_RMA_RAR
	OrderRMARAW    Order = 1 << 33 // FI_ORDER_RMA_RAW
	OrderRMAWAR    Order = 1 << 34 // FI_ORDER_RMA_WAR
	OrderRMAWAW    Order = 1 << 35 // FI_ORDER_RMA_WAW
	OrderAtomicRAR Order = 1 << 36 // FI_ORDER_ATOMIC_RAR
	OrderAtomicRAW Order = 1 << 37 // FI_ORDER_ATOMIC_RAW
	OrderAtomicWAR Order = 1 << 38 // FI_ORDER_ATOMIC_WAR
	OrderAtomicWAW Order = 1 << 39 // FI_ORDER_ATOMIC_WAW
	OrderData      Order = 1 << 16 // FI_ORDER_DATA
	OrderStrict    Order = 0x1ff   // FI_ORDER_STRICT
	OrderNone      Order = 0x0     // FI_ORDER_NONE
)

var orderNames = names.Table[Order]{Kind: "order", Prefix: "ORDER_", Entries: []names.Entry[Order]{
	{Value: OrderRAR, Name: "FI_ORDER_RAR"},
	{Value: OrderRAW, Name: "FI_ORDER_RAW"},
	{Value: OrderRAS, Name: "FI_ORDER_RAS"},
	{Value: OrderWAR, Name: "FI_ORDER_WAR"},
	{Value: OrderWAW, Name: "FI_ORDER_WAW"},
	{Value: OrderWAS, Name: "FI_ORDER_WAS"},
	{Value: OrderSAR, Name: "FI_ORDER_SAR"},
	{Value: OrderSAW, Name: "FI_ORDER_SAW"},
	{Value: OrderSAS, Name: "FI_ORDER_SAS"},
	{Value: OrderRMARAR, Name: "FI_ORDER_RMA_RAR"},
	{Value: OrderRMARAW, Name: "FI_ORDER_RMA_RAW"},
	{Value: OrderRMAWAR, Name: "FI_ORDER_RMA_WAR"},
	{Value: OrderRMAWAW, Name: "FI_ORDER_RMA_WAW"},
	{Value: OrderAtomicRAR, Name: "FI_ORDER_ATOMIC_RAR"},
	{Value: OrderAtomicRAW, Name: "FI_ORDER_ATOMIC_RAW"},
	{Value: OrderAtomicWAR, Name: "FI_ORDER_ATOMIC_WAR"},
	{Value: OrderAtomicWAW, Name: "FI_ORDER_ATOMIC_WAW"},
	{Value: OrderData, Name: "FI_ORDER_DATA"},
	{Value: OrderStrict, Name: "FI_ORDER_STRICT"},
	{Value: OrderNone, Name: "FI_ORDER_NONE"},
}}

// String returns libfabric's names for the bits, joined by "|".
func (o Order) String() string { return orderNames.Bits(o) }

// MarshalText returns what String does.
func (o Order) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// UnmarshalText reads names in any case, with or without their prefix, between bars or commas.
func (o *Order) UnmarshalText(text []byte) error { return orderNames.ParseBits(o, string(text)) }
