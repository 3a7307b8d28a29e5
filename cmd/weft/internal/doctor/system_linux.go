package doctor

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/mem"
	"github.com/weft/weft/internal/rdma/pincache"
)

func system(h host) []Finding {
	return slices.Concat(
		[]Finding{descriptors(limit(unix.RLIMIT_NOFILE))}, socketBuffers(h), []Finding{offload(), pulling(h)},
		rdmaDevices(h), registrations(h), []Finding{lockedMemory(h, limit(unix.RLIMIT_MEMLOCK))})
}

const noLimit = math.MaxInt64

func limit(resource int) int64 {
	var l unix.Rlimit
	if unix.Getrlimit(resource, &l) != nil {
		return noLimit
	}
	return int64(min(l.Cur, noLimit))
}

func descriptors(limit int64) Finding {
	const enough = 16384
	f := found("descriptors", "the limit is %d, and each peer takes one or two", limit)
	if limit < enough {
		return f.but(Warn, "raise the hard limit: nofile in /etc/security/limits.conf, LimitNOFILE= in a unit, or docker run --ulimit nofile=65536")
	}
	return f
}

func socketBuffers(h host) (all []Finding) {
	const want = 4 << 20
	for _, b := range []struct{ sysctl, user, remedy string }{
		{"net.core.rmem_max", "UDP", "%d"}, {"net.core.wmem_max", "UDP", "%d"},
		{"net.ipv4.tcp_rmem", "TCP", "'4096 131072 %d'"}, {"net.ipv4.tcp_wmem", "TCP", "'4096 16384 %d'"},
	} {
		n, known := h.sysctl(b.sysctl)
		if !known { // a network namespace hides some
			continue
		}
		f := found("buffers", "%s allows %s", b.sysctl, bytesText(n))
		if n < want {
			f.Text += ", which bounds the bandwidth of " + b.user
			f = f.but(Warn, fmt.Sprintf("sysctl -w %s="+b.remedy, b.sysctl, want))
		}
		all = append(all, f)
	}
	return all
}

func offload() Finding {
	const topic = "offload"
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return found(topic, "no UDP socket: %v", err).but(Warn, "allow UDP sockets in this sandbox, or use tcp")
	}
	defer unix.Close(fd)
	if err := unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_SEGMENT, 0); err != nil {
		return found(topic, "UDP has no GSO: %v", err).but(Warn, "use Linux 5.0 or later, or tcp for bulk data")
	}
	if err := unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_GRO, 1); err != nil {
		return found(topic, "UDP has GSO but no GRO: %v", err).but(Warn, "use Linux 5.0 or later, or tcp for bulk data")
	}
	return found(topic, "UDP has GSO and GRO")
}

// pulling tells whether large local messages have their second way.
func pulling(h host) Finding {
	const topic, loss = "shm", "; large messages always go through the ring, which is slower between distant cores"
	from, to := []byte{1}, []byte{0}
	_, err := unix.ProcessVMReadv(os.Getpid(), []unix.Iovec{{Base: &to[0], Len: 1}}, []unix.RemoteIovec{{Base: mem.Address(from), Len: 1}}, 0)
	if err != nil {
		return found(topic, "process_vm_readv fails: %v%s", err, loss).but(Note, "allow it in the seccomp profile, as docker run --cap-add SYS_PTRACE does")
	}
	if scope, _ := h.sysctl("kernel.yama.ptrace_scope"); scope > 0 {
		return found(topic, "kernel.yama.ptrace_scope is %d, which forbids process_vm_readv between unprivileged peers%s", scope, loss).
			but(Note, "sysctl -w kernel.yama.ptrace_scope=0, if a user's processes may read each other")
	}
	return found(topic, "process_vm_readv is allowed")
}

const rdmaClass = "sys/class/infiniband"

func rdmaDevices(h host) (all []Finding) {
	const topic = "rdma"
	ports, _ := fs.Glob(h, rdmaClass+"/*/ports/*")
	for _, port := range ports {
		_, state, _ := strings.Cut(h.text(port+"/state"), ": ")
		layer := h.text(port + "/link_layer")
		f := found(topic, "%s port %s is %s: %s, %s", path.Base(path.Dir(path.Dir(port))), path.Base(port), state, layer, h.text(port+"/rate"))
		switch {
		case state == "INIT" && layer == "InfiniBand":
			f = f.but(Warn, "start a subnet manager, such as opensm")
		case state != "ACTIVE":
			f = f.but(Warn, "check the cable, and that the port's interface is up")
		}
		all = append(all, f)
	}
	if len(ports) == 0 {
		return []Finding{found(topic, "there is no RDMA device").
			but(Note, "load the NIC's RDMA driver; to try without one, rdma link add rxe0 type rxe netdev eth0")}
	}
	if nodes, _ := fs.Glob(h, "dev/infiniband/uverbs*"); len(nodes) == 0 {
		all = append(all, found(topic, "/dev/infiniband has no uverbs device").
			but(Warn, "modprobe ib_uverbs, or give the container /dev/infiniband"))
	}
	return all
}

func registrations(h host) []Finding {
	const topic = "userfaultfd"
	if devices, _ := fs.ReadDir(h, rdmaClass); len(devices) == 0 {
		return nil
	}
	if err := pincache.Watchable(); err != nil {
		return []Finding{found(topic, "RDMA registers memory outside Go's heap anew for each transfer: %v", err).
			but(Note, "use Linux 5.11 or later (6.10 on arm64), and allow userfaultfd in the container's seccomp profile")}
	}
	return []Finding{found(topic, "RDMA registrations of memory outside Go's heap are cached")}
}

func lockedMemory(h host, limit int64) Finding {
	const topic = "memlock"
	if limit == noLimit {
		return found(topic, "locked memory has no limit")
	}
	f := found(topic, "the limit on locked memory is %s", bytesText(limit))
	if devices, _ := fs.ReadDir(h, rdmaClass); len(devices) > 0 {
		f.Text += ", and RDMA locks all that it registers"
		return f.but(Warn, "set memlock to unlimited in /etc/security/limits.conf, LimitMEMLOCK=infinity in a unit, or docker run --ulimit memlock=-1")
	}
	f.Text += ", which only RDMA needs"
	return f
}
