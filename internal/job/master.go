package job

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/param"
)

var errNoRoot = fault.Errorf(fault.Invalid, "nothing says where rank 0 is")

func noRoot(c claim) error {
	return fmt.Errorf("%w: by %s this is rank %d of %d, but %w: set MASTER_ADDR and MASTER_PORT, "+
		"or use a launcher with PMI or PMIx, such as srun --mpi=pmix, %s", fault.Invalid, c.source, c.rank, c.size, errNoRoot, orAlone)
}

// rootHosts returns the names that rank 0's host may go by.
func rootHosts(ctx context.Context, c claim) (hosts []string, err error) {
	switch master := getenv("MASTER_ADDR"); {
	case master != "":
		hosts, err = firstOfHostList("MASTER_ADDR")
	case c.launcher.name == "slurm" && getenv("SLURM_STEP_NODELIST") != "":
		hosts, err = firstOfHostList("SLURM_STEP_NODELIST")
	case c.launcher.name == "lws" && getenv("LWS_LEADER_ADDRESS") != "":
		hosts = []string{getenv("LWS_LEADER_ADDRESS")}
	case c.launcher.name == "kubernetes":
		hosts = firstPod(ctx, c.rank)
	case c.onOneHost() && c.launcher.name != "env":
		hosts = []string{loopback}
	}
	if err == nil && len(hosts) == 0 {
		err = noRoot(c)
	}
	return hosts, err
}

// firstOfHostList returns the first host in a variable, which may have a list in Slurm's
// form, such as "rack[1-2]node[08-11,14],login".
func firstOfHostList(variable string) ([]string, error) {
	list := getenv(variable)
	if _, err := netip.ParseAddr(strings.Trim(list, "[]")); err == nil {
		return []string{strings.Trim(list, "[]")}, nil
	}
	var host string
	for {
		at := strings.IndexAny(list, "[,")
		if at < 0 || list[at] == ',' {
			last, _, _ := strings.Cut(list, ",")
			return []string{host + strings.TrimSpace(last)}, nil
		}
		ranges, rest, closed := strings.Cut(list[at+1:], "]")
		first := ranges[:strings.IndexAny(ranges+",", ",-")]
		if _, err := strconv.ParseUint(first, 10, 64); err != nil || !closed {
			return nil, fmt.Errorf("%w: %s is neither a host nor a list of them, such as node[01-04]", fault.Invalid, describe(variable))
		}
		host, list = host+list[:at]+first, rest
	}
}

// firstPod returns the names of an indexed Job's first pod. Each pod is named JOB-INDEX,
// and with a headless Service, JOB-INDEX.SERVICE and so on is its full name.
func firstPod(ctx context.Context, index int) []string {
	own, _ := os.Hostname()
	own = cmp.Or(getenv("HOSTNAME"), own)
	short, domain, _ := strings.Cut(own, ".")
	job, ok := strings.CutSuffix(short, "-"+strconv.Itoa(index))
	if !ok {
		return nil
	}
	if domain == "" {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		full, _ := net.DefaultResolver.LookupCNAME(ctx, own) // which the pod's /etc/hosts has
		_, domain, _ = strings.Cut(strings.TrimSuffix(full, "."), ".")
	}
	if domain == "" {
		return []string{job + "-0"}
	}
	return []string{job + "-0." + domain, job + "-0"}
}

// podPort is where rank 0 listens in a pod, whose ports are all its own.
const podPort = 29500

// rootPorts returns the ports of which rank 0 takes the first that is free.
func (m *member) rootPorts(c claim) ([]uint16, error) {
	if getenv("MASTER_PORT") != "" {
		port, err := param.ParsePort(getenv("MASTER_PORT"))
		if err != nil || port == 0 {
			return nil, fmt.Errorf("%w: MASTER_PORT=%.40q is not a port from 1 to 65535", fault.Invalid, getenv("MASTER_PORT"))
		}
		// torchrun's agent listens on MASTER_PORT itself when it sets this.
		if taken, _ := param.ParseBool(getenv("TORCHELASTIC_USE_AGENT_STORE")); !taken {
			return []uint16{port}, nil
		}
		m.identity.addHints("MASTER_PORT")
		return sparePorts(strconv.Itoa(int(port))), nil
	}
	switch reserved := getenv("SLURM_STEP_RESV_PORTS"); {
	case c.launcher.name == "lws" || c.launcher.name == "kubernetes":
		return append([]uint16{podPort}, sparePorts("")...), nil // the rest are for hostNetwork
	case m.identity.ID == "": // so another job at one of the spare ports would pass for this one
		return nil, noRoot(c)
	case c.launcher.name == "slurm" && reserved != "":
		if port, err := param.ParsePort(reserved[:strings.IndexAny(reserved+",", ",-")]); err == nil && port != 0 {
			return append([]uint16{port}, sparePorts(m.identity.ID)...), nil
		}
	}
	return sparePorts(m.identity.ID), nil
}

// A job that nobody has reserved a port for must not depend on any one being free. Its ranks
// derive the same few from its name. Rank 0 takes the first that it can, and the others look
// at each, and tell their own job by its identity. The range is below the ports that the
// kernel gives out, and below the 29400 and up that torchrun's users choose.
const (
	spareCount                = 4
	spareLow, spareHigh int64 = 20000, 28999
)

func sparePorts(name string) (ports []uint16) {
	low, high := int64(param.PortLow.Get()), int64(param.PortHigh.Get())
	if low == 0 && high == 0 {
		low, high = spareLow, spareHigh
	}
	low, high = cmp.Or(low, min(1024, high)), cmp.Or(high, math.MaxUint16)
	sum, span := sha256.Sum256([]byte(name)), max(high-low+1, 1)
	// Some of a narrow range must be left for the other ranks on rank 0's host.
	count := min(spareCount, max(span/4, 1))
	for i := range count {
		ports = append(ports, uint16(low+(int64(binary.LittleEndian.Uint32(sum[:]))+i*(span/count))%span))
	}
	return ports
}
