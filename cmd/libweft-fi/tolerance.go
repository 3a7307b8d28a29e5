//go:build plugin

package main

import "github.com/weft/weft/ofi"

// Package ofi refuses a flag that means nothing to a call, and a call that its capabilities do
// not name. libfabric's providers check neither, and programs have come to rely on that.

// The capabilities of libfabric 2.0 that are parts of older ones.
const (
	capTaggedDirectedRecv = 1 << 45
	capTaggedMultiRecv    = 1 << 46
	capExactDirectedRecv  = 1 << 48
	narrowCaps            = capTaggedDirectedRecv | capTaggedMultiRecv | capExactDirectedRecv
)

// unaskedCaps are the secondary capabilities that hints with no capability get.
const unaskedCaps = ofi.CapMultiRecv | ofi.CapTrigger | ofi.CapFence | ofi.CapSource | ofi.CapSharedAV | ofi.CapRMAEvent

// broaden replaces each of narrowCaps with the capability that includes it.
func broaden(caps ofi.Caps) ofi.Caps {
	if caps&(capTaggedDirectedRecv|capExactDirectedRecv) != 0 {
		caps |= ofi.CapDirectedRecv
	}
	if caps&capTaggedMultiRecv != 0 {
		caps |= ofi.CapMultiRecv
	}
	return caps &^ narrowCaps
}

// tolerant returns an entry's capabilities with those that cost nothing, and give peers no right.
func tolerant(i *ofi.Info) ofi.Caps {
	if i.Fabric.ProvName == "udp" {
		return i.Caps
	}
	caps := i.Caps | ofi.CapMultiRecv | ofi.CapFence | ofi.CapRMAEvent
	if caps&(ofi.CapMsg|ofi.CapTagged) != 0 {
		caps |= ofi.CapMsg | ofi.CapTagged
	}
	return caps
}

const (
	// kindFlags describe a completion. Programs pass them back to the call that they name.
	kindFlags = ofi.FlagMsg | ofi.FlagRMA | ofi.FlagTagged | ofi.FlagAtomic |
		ofi.FlagRead | ofi.FlagWrite | ofi.FlagRecv | ofi.FlagSend | ofi.FlagRemoteRead | ofi.FlagRemoteWrite
	transmitFlags = ofi.FlagInject | ofi.FlagRemoteCQData | ofi.FlagFence |
		ofi.FlagInjectComplete | ofi.FlagTransmitComplete | ofi.FlagDeliveryComplete | ofi.FlagMatchComplete
)

// relevant drops the flags that mean nothing in a direction.
func relevant(direction, flags ofi.Flags) ofi.Flags {
	if direction == ofi.FlagRecv {
		return flags &^ (kindFlags | transmitFlags)
	}
	return flags &^ (kindFlags | ofi.FlagMultiRecv)
}
