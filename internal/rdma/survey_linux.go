//go:build amd64 || arm64

package rdma

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/fault"
)

// leastLockable is what an endpoint needs to register for its first peers.
const leastLockable = 4 << 20

// Port is an active port of an adapter, by one of its IP addresses.
type Port struct {
	IP     netip.Addr
	Device *Device
	Number int
	MTU    int
}

// Present says why this host has no adapter that this process can open. Each
// reason comes with its remedy.
func Present() error {
	if err := Load(); err != nil {
		return err
	}
	var count int32
	if list, _ := getDeviceList.call(uintptr(unsafe.Pointer(&count))); list != 0 {
		freeDeviceList.free(list)
	}
	if count > 0 {
		return nil
	}
	known, _ := os.ReadDir(sysfs)
	if len(known) == 0 {
		return lack("load its adapter's driver, or make one in software with `rdma link add rxe0 type rxe netdev INTERFACE`", "this host has no RDMA device")
	}
	if nodes, _ := filepath.Glob("/dev/infiniband/uverbs*"); len(nodes) == 0 {
		return lack("run `modprobe ib_uverbs`, or give that directory to the container", "RDMA device %s has no node in /dev/infiniband", known[0].Name())
	}
	return lack("install ibverbs-providers", "rdma-core has no driver for RDMA device %s", known[0].Name())
}

const sysfs = "/sys/class/infiniband"

// Survey returns those of ips that lead to an active port, in their order. If
// there are none it says why, with the remedy.
func Survey(ips []netip.Addr) ([]Port, error) {
	if err := Present(); err != nil {
		return nil, err
	}
	if limit, limited := LockLimit(); limited && limit < leastLockable {
		return nil, fmt.Errorf("RDMA needs to lock at least %d KiB, and %w", leastLockable>>10, lowLockLimit(limit))
	}
	m, err := NewManager(true)
	switch {
	case errors.Is(err, unix.ENODEV) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission):
		return nil, lack("run `modprobe rdma_ucm`, and let this user open the files in /dev/infiniband", "%v", err)
	case err != nil:
		return nil, err
	}
	defer m.Close()
	var ports []Port
	for _, ip := range ips {
		id, err := m.Bind(ip)
		if errors.Is(err, unix.EMFILE) {
			return nil, err
		}
		if err != nil {
			continue
		}
		if active, mtu, err := id.Port(); err == nil && active {
			d, _ := id.Device() // Bind has found it
			ports = append(ports, Port{ip, d, id.PortNumber(), mtu})
		}
	}
	if len(ports) == 0 {
		return nil, whyNoPort()
	}
	return ports, nil
}

func whyNoPort() error {
	files, _ := filepath.Glob(sysfs + "/*/ports/*/state")
	var down []string
	for _, file := range files {
		text, _ := os.ReadFile(file)
		_, state, _ := strings.Cut(strings.TrimSpace(string(text)), ": ")
		parts := strings.Split(strings.TrimPrefix(file, sysfs+"/"), "/")
		name := fmt.Sprintf("port %s of %s", parts[2], parts[0])
		if state == "ACTIVE" {
			return lack("give its interface one, on InfiniBand through IPoIB", "%s is active, but no interface in use here has an IP address on it", name)
		}
		down = append(down, fmt.Sprintf("%s is %s", name, strings.ToLower(state)))
	}
	return lack("check the cable, bring the interface up with `ip link set INTERFACE up`, and on InfiniBand run a subnet manager",
		"no RDMA port is active (%s)", strings.Join(down, ", "))
}

// LockLimit returns how many bytes this process may register, if that is limited.
func LockLimit() (limit int64, limited bool) {
	var r unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &r) != nil || r.Cur > math.MaxInt64 {
		return 0, false
	}
	var caps [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0])
	return int64(r.Cur), err != nil || caps[0].Effective&(1<<unix.CAP_IPC_LOCK) == 0
}

func lowLockLimit(limit int64) error {
	return lack("raise it with `ulimit -l unlimited`, memlock in /etc/security/limits.conf, systemd's LimitMEMLOCK or Docker's --ulimit memlock=-1",
		"the locked-memory limit is %d KiB", limit>>10)
}

func lack(remedy, format string, args ...any) error {
	return fault.Lack{What: fmt.Sprintf(format, args...), Remedy: remedy}
}
