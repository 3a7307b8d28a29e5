//go:build amd64 || arm64

package fi

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Offer is one way that a provider has to open an endpoint.
type Offer struct {
	Provider string     // with its layers, as in "verbs;ofi_rxm"
	Domain   string     // the device
	Source   netip.Addr // invalid unless the provider's addresses are IP's

	fabric string
	asked  uint64 // the capabilities
	info   *info  // never freed
	tagged bool
	reads  Reads
}

// Core returns the provider's name without its layers.
func (o *Offer) Core() string {
	core, _, _ := strings.Cut(o.Provider, ";")
	return strings.ToLower(core)
}

// builtIn is the providers that the library has, with or without their hardware.
var builtIn []string

// place is a provider, and an address of this host.
type place struct {
	provider string
	ip       netip.Addr
}

var asked struct {
	sync.Mutex
	offers map[string][]*Offer
	at     map[place][]*Offer
}

// Offers returns the offers of the provider with that name, or with none of every
// provider, best first. It gives the same pointers each time.
func Offers(name string) ([]*Offer, error) {
	version, err := Version()
	if err != nil {
		return nil, err
	}
	asked.Lock()
	defer asked.Unlock()
	offers := asked.offers[name]
	if offers != nil {
		return offers, nil
	}
	core, _, _ := strings.Cut(name, ";")
	if name != "" && !slices.ContainsFunc(builtIn, func(p string) bool { return strings.EqualFold(p, core) }) {
		return nil, fmt.Errorf("libfabric %s has no provider %q (put the directory of the vendor's libfabric in LD_LIBRARY_PATH, or of its plug-in in %s)", version, core, pathVariable)
	}
	kinds := []uint64{capMsg, capTagged} // mxm has only tagged messages
	if readsOf(strings.ToLower(core)) != NoReads {
		kinds = slices.Insert(kinds, 0, capMsg|capRMA|capRead|capRemoteRead|capSend|capRecv)
	}
	for _, caps := range kinds {
		offers, err = getInfo(name, caps)
		if len(offers) > 0 {
			if asked.offers == nil {
				asked.offers = make(map[string][]*Offer)
			}
			asked.offers[name] = offers
			return offers, nil
		}
	}
	if err == nil || errors.Is(err, errNoData) {
		err = errors.New("it finds no device with reliable datagrams (FI_LOG_LEVEL=info has it say why)")
	}
	return nil, fmt.Errorf("libfabric %s: %w", strings.TrimSpace(version+" "+name), err)
}

// At returns o's provider's offers on an address that this host has gained since o was made,
// as when an interface comes up late. It asks only once, and gives the same pointers each time.
func (o *Offer) At(ip netip.Addr) []*Offer {
	asked.Lock()
	defer asked.Unlock()
	offers, known := asked.at[place{o.Provider, ip}]
	if !known {
		offers, _ = getInfo(o.Provider, o.asked) // with none, the caller takes the nearest that it has
		offers = slices.DeleteFunc(offers, func(other *Offer) bool { return other.Source != ip || other.Provider != o.Provider })
		if asked.at == nil {
			asked.at = make(map[place][]*Offer)
		}
		asked.at[place{o.Provider, ip}] = offers
	}
	return offers
}

func getInfo(name string, caps uint64) ([]*Offer, error) {
	defer keepSignals()()
	hints := pointer[info](call(library.dupinfo, 0))
	if hints == nil {
		return nil, unix.ENOMEM
	}
	defer call(library.freeinfo, uintptr(unsafe.Pointer(hints)))
	hints.caps = caps
	// With no vectors, writes or completion data, several of these ask nothing of us.
	hints.mode = modeContext | modeContext2 | modePrefix | modeRxCQData | modeAsyncIOV
	if library.version >= firstWithRegModes {
		hints.domain.regModes = regLocal | regEndpoint | regVirtAddr | regAllocated | regProvKey | regRaw | regMMUNotify
	} else {
		hints.mode |= modeLocalMR
	}
	hints.ep.kind = endpointRDM
	hints.domain.threading, hints.domain.dataProgress, hints.domain.resourceManagement = threadDomain, progressManual, managed
	if name != "" {
		hints.fabric.provider = pointer[byte](call(library.strdup, uintptr(cString(name))))
	}
	var list *info
	result := call(library.getinfo, uintptr(min(library.version, newestKnown)), 0, 0, 0, uintptr(unsafe.Pointer(hints)), uintptr(unsafe.Pointer(&list)))
	var offers []*Offer
	for i := list; i != nil; i = i.next {
		o := &Offer{
			Provider: unix.BytePtrToString(i.fabric.provider), Domain: unix.BytePtrToString(i.domain.name), Source: i.source(),
			fabric: unix.BytePtrToString(i.fabric.name), asked: caps, info: i, tagged: caps == capTagged,
		}
		o.reads = o.usableReads()
		if o.Core() != "weft" { // if the program had started libfabric before
			offers = append(offers, o)
		}
	}
	// efa lists first its fabric for raw access, whose messages hold only 8 KiB.
	raw := slices.DeleteFunc(slices.Clone(offers), func(o *Offer) bool { return o.fabric != "efa-direct" })
	offers = append(slices.DeleteFunc(offers, func(o *Offer) bool { return slices.Contains(raw, o) }), raw...)
	return offers, status("fi_getinfo", result)
}

func (i *info) source() netip.Addr {
	if i.src == nil || i.addrFormat < formatSockaddr || i.addrFormat > formatSockaddrIn6 {
		return netip.Addr{}
	}
	switch a := unsafe.Pointer(i.src); (*unix.RawSockaddr)(a).Family {
	case unix.AF_INET:
		return netip.AddrFrom4((*unix.RawSockaddrInet4)(a).Addr)
	case unix.AF_INET6:
		return netip.AddrFrom16((*unix.RawSockaddrInet6)(a).Addr)
	}
	return netip.Addr{}
}
