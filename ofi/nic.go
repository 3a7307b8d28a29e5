package ofi

import (
	"io/fs"
	"net"
	"os"
	"path"
	"strconv"
	"strings"
)

func describeNIC(ifc net.Interface) *NIC {
	return readNIC(os.DirFS("/sys/class/net"), ifc)
}

// readNIC adds what Linux's sysfs tells to what every system does.
func readNIC(sysfs fs.FS, ifc net.Interface) *NIC {
	nic := &NIC{Name: ifc.Name, Address: ifc.HardwareAddr.String(), MTU: ifc.MTU, State: LinkDown}
	if ifc.Flags&net.FlagRunning != 0 {
		nic.State = LinkUp
	}
	read := func(name string) string {
		text, _ := fs.ReadFile(sysfs, path.Join(ifc.Name, name))
		return strings.TrimSpace(string(text))
	}
	// In a network namespace that has not mounted its own, sysfs describes
	// another's interfaces.
	if read("ifindex") != strconv.Itoa(ifc.Index) || nic.Address != "" && read("address") != nic.Address {
		return nic
	}
	if megabits, err := strconv.ParseInt(read("speed"), 10, 32); err == nil && megabits > 0 {
		nic.Speed = megabits * 1e6
	}
	nic.NetworkType = map[string]string{"1": "Ethernet", "32": "InfiniBand", "772": "Loopback"}[read("type")]
	nic.VendorID, nic.DeviceID, nic.DeviceVersion = read("device/vendor"), read("device/device"), read("device/revision")
	for line := range strings.Lines(read("device/uevent")) {
		if driver, ok := strings.CutPrefix(line, "DRIVER="); ok {
			nic.Driver = strings.TrimSpace(driver)
		}
	}
	// The interface is a link into the tree of devices. The last PCI address on
	// the way is the NIC's, also where a virtio device lies between.
	target, _ := fs.ReadLink(sysfs, ifc.Name)
	for part := range strings.SplitSeq(target, "/") {
		if _, ok := parsePCI(part); ok {
			nic.PCI = part
		}
	}
	return nic
}

// parsePCI returns the domain, bus, device and function of "0000:3b:00.1".
func parsePCI(address string) (ids [4]uint64, ok bool) {
	parts := strings.FieldsFunc(address, func(r rune) bool { return r == ':' || r == '.' })
	if len(parts) != len(ids) {
		return ids, false
	}
	for i, part := range parts {
		var err error
		if ids[i], err = strconv.ParseUint(part, 16, 32); err != nil {
			return ids, false
		}
	}
	return ids, true
}
