package ofi

import (
	"cmp"
	"math"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/core"
	"github.com/weft/weft/internal/link"
)

// What an Info asks for, in core's terms.

var purposes = map[EPType]link.Purpose{EPRDM: link.Reliable, EPMsg: link.Connected, EPDgram: link.Datagram}

// connectConfig listens where info says. An AuthKey is the secret.
func connectConfig(info *Info) connect.Config {
	key := info.EP.AuthKey
	if len(key) == 0 {
		key = info.Domain.AuthKey
	}
	return connect.Config{
		Address: info.SrcAddr, Provider: info.Fabric.ProvName, Purpose: purposes[info.EP.Type],
		Secret: key, Insecure: info.Insecure, Cleartext: info.Cleartext,
		DSCP:       dscpOf(cmp.Or(info.Tx.TClass, info.Domain.TClass)),
		AnyAddress: true, WarnRefused: true, Libfabric: true, Logger: info.Logger,
	}
}

// TClassDSCP, with a DSCP of 0 to 63 in its low bits, is a TClass (fi_tc_dscp_set).
const TClassDSCP = 0x100

// dscpOf returns nil for a label such as FI_TC_BULK_DATA. Only the network's owner knows which
// DSCP that is, and a guess could take RoCE out of its lossless class.
func dscpOf(class uint32) *uint8 {
	if class&^63 != TClassDSCP {
		return nil
	}
	return new(uint8(class & 63))
}

func queueSize(asked int) int { return cmp.Or(max(asked, 0), defaultQueueSize) }

func (ep *Endpoint) config() core.ContextConfig {
	info, has := ep.info, func(c Caps) bool { return ep.caps&c != 0 }
	cfg := core.ContextConfig{
		Role: ep.role, General: (*general)(ep),
		TransmitSize: queueSize(info.Tx.Size), ReceiveSize: queueSize(info.Rx.Size), Order: orderOf(info.Tx.MsgOrder),
		Directed: has(CapDirectedRecv), Sources: has(CapSource), Strangers: has(CapSourceErr), Contexts: has(CapNamedRxCtx),
		MarksLast: info.Rx.MarksLast, Budget: int64(max(info.Rx.TotalBufferedRecv, 0)), Rights: rightsOf(Flags(capsOf(info))),
	}
	if info.EP.Type == EPMsg {
		cfg.Events = ep.report
	}
	return cfg
}

// orderOf returns what each kind of operation must follow.
func orderOf(order Order) [core.Atomic + 1]core.Order {
	const (
		reads  = OrderRAR | OrderRAW | OrderRMARAR | OrderRMARAW
		writes = OrderWAR | OrderWAW | OrderRMAWAR | OrderRMAWAW
		atomic = OrderAtomicRAR | OrderAtomicRAW | OrderAtomicWAR | OrderAtomicWAW
	)
	after := func(accesses, sends Order) core.Order {
		return core.Order{Accesses: order&accesses != 0, Sends: order&sends != 0}
	}
	return [...]core.Order{
		core.Send:   after(OrderSAR|OrderSAW, 0),
		core.Read:   after(reads, OrderRAS),
		core.Write:  after(writes, OrderWAS),
		core.Atomic: after(OrderRAR|OrderRAW|OrderWAR|OrderWAW|atomic, OrderRAS|OrderWAS),
	}
}

func rightsOf(access Flags) (rights core.Rights) {
	if access&FlagRemoteRead != 0 {
		rights |= core.RightRead
	}
	if access&FlagRemoteWrite != 0 {
		rights |= core.RightWrite
	}
	return rights
}

// setDefaults tells core which plain calls would pass check, by checking a sample
// of each. The caller holds mu.
func (ep *Endpoint) setDefaults() {
	plain := func(r request) core.Plain {
		if ep.checkArguments(&r) != nil {
			return core.Plain{}
		}
		return core.Plain{Flags: r.Flags, Below: int(min(ep.lengthLimit(&r), math.MaxInt-1)) + 1}
	}
	d := core.Defaults{
		Read:         plain(ep.withDefaults(accessRequest(core.Read, nil, 0, 0, 0, 0))),
		Write:        plain(ep.withDefaults(accessRequest(core.Write, nil, 0, 0, 0, 0))),
		FetchAdd:     plain(ep.withDefaults(atomicRequest[uint64](fetchAtomic, AtomicSum, nil, nil, nil, 0, 0, 0, 0))),
		MinMultiRecv: ep.minMultiRecv,
	}
	for _, space := range [...]core.Space{core.Tagged, core.Untagged} {
		d.Send[space] = plain(ep.withDefaults(messageRequest(core.Send, space, nil, 0, 0, 0, 0)))
		d.Recv[space] = plain(ep.withDefaults(messageRequest(core.Recv, space, nil, 0, 0, 0, 0)))
		d.Inject[space] = plain(injected(messageRequest(core.Send, space, nil, 0, 0, 0, 0)))
	}
	ep.core.SetDefaults(d)
}
