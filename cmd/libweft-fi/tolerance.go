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

// directsOnlyTagged reports whether an untagged receive ignores its source, where a tagged one does not.
func directsOnlyTagged(stated ofi.Caps) bool {
	return stated&(capTaggedDirectedRecv|ofi.CapDirectedRecv) == capTaggedDirectedRecv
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
		if peekAndDiscard := ofi.FlagPeek | ofi.FlagDiscard; flags&peekAndDiscard == peekAndDiscard { // nothing is left to claim
			flags &^= ofi.FlagClaim
		}
		return flags &^ (kindFlags | transmitFlags)
	}
	return flags &^ (kindFlags | ofi.FlagMultiRecv)
}

// usual is relevant for the flags of the calls that take none. A group's address says that it is one.
func usual(direction, flags ofi.Flags) ofi.Flags {
	return relevant(direction, flags) &^ ofi.FlagMulticast
}

// checkAtomicFlags refuses FI_TAGGED, which relevant would drop. On an atomic it makes the key a tag.
func checkAtomicFlags(op string, flags ofi.Flags) error {
	if flags&ofi.FlagTagged != 0 {
		return refusal(op, ofi.EOPNOTSUPP, "an atomic acts on a region, and not on a tagged receive's buffer (FI_TAGGED)")
	}
	return nil
}
