//go:build plugin

package main

// #include "plugin.h"
import "C"

import (
	"net/netip"
	"slices"

	"github.com/weft/weft/internal/capi"
	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/rdma"
	"github.com/weft/weft/ofi"
)

// alias is the provider of libfabric's that the plug-in stands in for. The zero value is none.
type alias struct {
	name, core string
	layered    bool
}

func currentAlias() alias {
	a := C.weft_alias()
	if a == nil {
		return alias{}
	}
	return alias{C.GoString(a.name), C.GoString(a.core), bool(a.layered)}
}

// paths returns the providers to use, given FI_WEFT_PROVIDER. RDMA is not encrypted, even
// with a secret, so it is among them only if the user has named it, there or by the alias.
func (a alias) paths(given string, rails bool) string {
	switch {
	case given != "" && a.core == "verbs":
		return given
	case given != "":
		return capi.WithoutUnnamedRDMA(given)
	case rails:
		return "shm,ofi_mrail,tcp"
	case a.core == "verbs":
		return "shm,verbs,tcp"
	}
	return "shm,tcp"
}

// verbsMRMode is what libfabric's verbs requires. Its users may refuse a provider that does not.
const verbsMRMode = ofi.MRVirtAddr | ofi.MRAllocated | ofi.MRProvKey

// protocol returns the one that a program expects of an endpoint of that name.
func (a alias) protocol(t ofi.EPType) ofi.Protocol {
	switch {
	case a.layered:
		return C.FI_PROTO_RXM
	case t == ofi.EPMsg:
		return C.FI_PROTO_SOCK_TCP
	}
	return ofi.ProtoXNet
}

// getInfo is ofi.GetInfo as the provider of that name would answer. hinted is false for null hints.
func (a alias) getInfo(node, service string, flags ofi.Flags, asked *ofi.Info, hinted bool) ([]*ofi.Info, error) {
	if a.name == "" {
		return ofi.GetInfo(node, service, flags, asked)
	}
	own, adapters := asked.Clone(), a.adapters()
	own.EP.Protocol, own.EP.ProtocolVersion = 0, 0
	for _, adapter := range adapters {
		if adapter == own.Domain.Name {
			own.Domain.Name = ""
		}
	}
	infos, err := ofi.GetInfo(node, service, flags, own)
	if err != nil {
		return nil, err
	}
	onAdapter := func(i *ofi.Info) bool { return adapters[i.Domain.Name] != "" }
	adaptersOnly := slices.ContainsFunc(infos, onAdapter)
	infos = slices.DeleteFunc(infos, func(i *ofi.Info) bool {
		return i.EP.Type == ofi.EPDgram || a.layered && i.EP.Type != ofi.EPRDM || adaptersOnly && !onAdapter(i) ||
			asked.EP.Protocol != 0 && asked.EP.Protocol != a.protocol(i.EP.Type) && (a.layered || asked.EP.Protocol != ofi.ProtoXNet)
	})
	if len(infos) == 0 {
		return nil, refusal("getinfo", ofi.ENODATA, "as %s, Weft has no endpoint of type %v with protocol %v", a.name, asked.EP.Type, asked.EP.Protocol)
	}
	for _, i := range infos {
		i.EP.Protocol = a.protocol(i.EP.Type)
		if i.NIC == nil {
			i.NIC = &ofi.NIC{Name: i.Domain.Name, State: ofi.LinkUp}
		}
		i.NIC.Firmware = "Weft, answering as " + a.name
		if onAdapter(i) { // programs look the adapter up in /sys/class/infiniband
			i.Domain.Name = adapters[i.Domain.Name]
			i.NIC.Name = i.Domain.Name
		}
		switch {
		case a.core != "verbs" || i.Domain.MRMode != 0:
		case hinted:
			i.Domain.MRMode = asked.Domain.MRMode & verbsMRMode
		default:
			i.Domain.MRMode = verbsMRMode
		}
	}
	return infos, nil
}

// adapters returns the RDMA adapter of each interface that has one, if the alias is verbs.
func (a alias) adapters() map[string]string {
	if a.core != "verbs" || rdma.Present() != nil {
		return nil
	}
	host, _ := connect.HostAddrs() // GetInfo reports its failure
	names := make(map[string]string)
	for _, h := range host {
		if h.IP.IsLoopback() {
			continue
		}
		if ports, err := rdma.Survey([]netip.Addr{h.IP}); err == nil {
			names[h.Interface.Name] = ports[0].Device.Name
		}
	}
	return names
}
