package doctor

import (
	"fmt"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/weft/weft/internal/rdma/topology"
)

func TestEveryGPUAndAdapterIsOnSomeRoute(t *testing.T) {
	h := host{fstest.MapFS{
		"sys/class/infiniband/mlx5_0/ports/1/state":             {Data: []byte("4: ACTIVE\n")},
		"sys/class/infiniband/mlx5_0/ports/1/gid_attrs/ndevs/0": {Data: []byte("eth4\n")},
		"sys/class/infiniband/mlx5_1/ports/1/state":             {Data: []byte("4: ACTIVE\n")},
		"sys/class/infiniband/mlx5_1/device/net/ib0/mtu":        {},
		"sys/class/infiniband/mlx5_2/ports/1/state":             {Data: []byte("1: DOWN\n")},
	}}
	ports := h.adapterPorts(topology.Tree{FS: h})
	for i := range ports {
		ports[i].Node = 1 - i
	}
	var got []string
	for _, r := range routes([]string{"shm", "verbs", "tcp"}, []topology.Place{{Node: 0}, {Node: 1}}, ports) {
		got = append(got, fmt.Sprint(r))
	}
	if want := []string{
		"shm, GPUs 0 and 1", "shm, GPUs 1 and 0", "verbs on eth4, GPUs 1 and 1", "verbs on ib0, GPUs 0 and 0",
		"ofi_mrail over verbs, GPUs 0 and 0", "tcp, GPUs 0 and 0",
	}; !slices.Equal(got, want) {
		t.Errorf("the routes are %q", got)
	}
}
