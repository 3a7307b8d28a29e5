package ofi

import (
	"math"
	"slices"
	"strings"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/link/rxd"
)

const (
	providerVersion Version = 0<<16 | 2
	apiVersion      Version = 1<<16 | 17 // the manual pages that this package follows
)

// The classes of capability in fi_getinfo's manual page.
const (
	primaryCaps = CapMsg | CapRMA | CapTagged | CapAtomic | CapMulticast | CapNamedRxCtx |
		CapDirectedRecv | CapVariableMsg | CapHMEM | CapCollective | CapAVUserID
	messageSides = CapSend | CapRecv
	memorySides  = CapRead | CapWrite | CapRemoteRead | CapRemoteWrite
	reachCaps    = CapLocalComm | CapRemoteComm
)

// The capabilities that belong to one context alone, and to the domain.
const (
	txOnlyCaps = CapSend | CapRead | CapWrite | CapFence | CapMulticast | CapNamedRxCtx
	rxOnlyCaps = CapRecv | CapRemoteRead | CapRemoteWrite | CapMultiRecv | CapDirectedRecv |
		CapSource | CapSourceErr | CapRMAEvent
	domainCaps = reachCaps | CapSharedAV | CapAVUserID
)

// engineCaps is what every reliable provider has, since the engine does it.
const engineCaps = CapMsg | CapRMA | CapTagged | CapAtomic | messageSides | memorySides |
	CapMultiRecv | CapTrigger | CapFence | CapSource | CapSourceErr | CapSharedAV |
	CapRMAEvent | CapNamedRxCtx | CapDirectedRecv | CapAVUserID

const (
	engineOrders = OrderStrict | OrderRMARAR | OrderRMARAW | OrderRMAWAR | OrderRMAWAW |
		OrderAtomicRAR | OrderAtomicRAW | OrderAtomicWAR | OrderAtomicWAW
	txOpFlags = FlagCompletion | FlagInject | FlagInjectComplete | FlagTransmitComplete | FlagDeliveryComplete
	rxOpFlags = FlagCompletion | FlagMultiRecv
)

const (
	injectSize       = 4096
	iovLimit         = 1024
	contextLimit     = 256
	defaultQueueSize = 65536
	// unlimited stands for a count that memory alone bounds.
	unlimited = math.MaxInt32
)

// provider is a provider, or several that work as one, as discovery sees it.
type provider struct {
	name      string // as connect.Select takes it
	aliases   []string
	local     bool         // it reaches this host alone
	usable    func() error // may be nil
	types     []EPType     // best first
	tailor    func(*Info)  // makes the common offer the provider's own; may be nil
	datagrams bool         // its endpoints send bare datagrams
}

func (o provider) has(t EPType) bool { return slices.Contains(o.types, t) }

var everyEPType = []EPType{EPRDM, EPMsg, EPDgram}

// providers returns every provider in this program, fastest first. f only chooses
// among those that are found at run time.
func providers(f connect.Filter) []provider {
	var all []provider
	for _, p := range connect.Discover(f) {
		if p.Name == rxd.Name { // the name "udp" selects both
			all = append(all, udpProvider())
		}
		all = append(all, provider{name: p.Name, aliases: p.Aliases, local: p.Local, usable: p.Usable, types: everyEPType})
	}
	return all
}

// combined returns the provider that takes, for each peer, the fastest of the
// providers that spec selects. There is none unless that is a choice.
func combined(spec string) (provider, bool) {
	chosen, _ := connect.Select(spec)
	o := provider{local: true, types: everyEPType}
	var names []string
	for _, p := range chosen {
		if p.Usable == nil || p.Usable() == nil {
			names = append(names, p.Name)
			o.local = o.local && p.Local
		}
	}
	o.name = strings.Join(names, ",")
	return o, len(names) > 1
}

// offer returns the most that o can grant to an endpoint of type t.
func (o provider) offer(t EPType) *Info {
	caps := engineCaps | CapLocalComm
	if !o.local {
		caps |= CapRemoteComm
	}
	if t == EPRDM && !o.datagrams {
		caps |= CapCollective
	}
	i := &Info{
		Caps: caps,
		Tx: TxAttr{
			OpFlags: txOpFlags, MsgOrder: engineOrders, InjectSize: injectSize,
			Size: unlimited, IOVLimit: iovLimit, RMAIOVLimit: iovLimit,
		},
		Rx: RxAttr{
			OpFlags: rxOpFlags, MsgOrder: engineOrders, TotalBufferedRecv: math.MaxInt,
			Size: unlimited, IOVLimit: iovLimit,
		},
		EP: EPAttr{
			Type: t, Protocol: ProtoWeft, ProtocolVersion: 1, MaxMsgSize: math.MaxInt64,
			MaxOrderRAWSize: math.MaxInt64, MaxOrderWARSize: math.MaxInt64, MaxOrderWAWSize: math.MaxInt64,
			MemTagFormat: 0xaaaaaaaaaaaaaaaa, // 64 fields of one bit: any mask works
			TxCtxCnt:     contextLimit, RxCtxCnt: contextLimit,
		},
		Domain: DomainAttr{
			MRKeySize: 8, CQDataSize: 8, MRIOVLimit: iovLimit,
			CQCnt: unlimited, EPCnt: unlimited, CntrCnt: unlimited, MRCnt: unlimited,
			TxCtxCnt: contextLimit, RxCtxCnt: contextLimit, MaxEPTxCtx: contextLimit, MaxEPRxCtx: contextLimit,
			MaxEPSTxCtx: unlimited, MaxEPSRxCtx: unlimited,
		},
		Fabric: FabricAttr{ProvName: o.name, ProvVersion: providerVersion, APIVersion: apiVersion},
	}
	if o.tailor != nil {
		o.tailor(i)
	}
	i.spreadCaps()
	return i
}

// spreadCaps gives the contexts and the domain their shares of i.Caps.
func (i *Info) spreadCaps() {
	i.Tx.Caps = i.Caps &^ (rxOnlyCaps | domainCaps)
	i.Rx.Caps = i.Caps &^ (txOnlyCaps | domainCaps)
	i.Domain.Caps = i.Caps & domainCaps
}
