package doctor

import (
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestEachLackOfTheSystemHasItsRemedy(t *testing.T) {
	files := fstest.MapFS{}
	for name, text := range map[string]string{
		"proc/sys/net/core/rmem_max":             "212992",
		"proc/sys/net/ipv4/tcp_rmem":             "4096\t131072\t6291456",
		"proc/sys/kernel/yama/ptrace_scope":      "1",
		rdmaClass + "/mlx5_0/ports/1/state":      "2: INIT",
		rdmaClass + "/mlx5_0/ports/1/link_layer": "InfiniBand",
		rdmaClass + "/mlx5_1/ports/1/state":      "4: ACTIVE",
		rdmaClass + "/mlx5_1/ports/2/state":      "1: DOWN",
	} {
		files[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	h := host{files}
	all := append(system(h), descriptors(1024), lockedMemory(h, 8<<20), lockedMemory(host{fstest.MapFS{}}, 64<<10))
	for _, want := range []Finding{
		{"buffers", Warn, "208 KiB", "sysctl -w net.core.rmem_max=4194304"},
		{"buffers", OK, "tcp_rmem allows 6 MiB", ""},
		{"shm", Note, "process_vm_readv", ""},
		{"rdma", Warn, "mlx5_0 port 1 is INIT", "subnet manager"},
		{"rdma", OK, "mlx5_1 port 1 is ACTIVE", ""},
		{"rdma", Warn, "mlx5_1 port 2 is DOWN", "cable"},
		{"rdma", Warn, "uverbs", "ib_uverbs"},
		{"descriptors", Warn, "1024", "nofile"},
		{"memlock", Warn, "8 MiB", "unlimited"},
		{"memlock", OK, "64 KiB", ""},
	} {
		if !slices.ContainsFunc(all, func(f Finding) bool {
			return f.Topic == want.Topic && f.Status == want.Status && strings.Contains(f.Text, want.Text) && strings.Contains(f.Remedy, want.Remedy)
		}) {
			t.Errorf("no finding is like %v, of %v", want, all)
		}
	}
}

func TestSysctlIsReadWhole(t *testing.T) {
	if n, _ := (host{os.DirFS("/")}).sysctl("kernel.pid_max"); n < 300 {
		t.Errorf("kernel.pid_max reads as %d", n)
	}
}
