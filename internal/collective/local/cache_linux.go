package local

import (
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Cache names the last-level cache and the NUMA node that this process is bound to. A process that
// may leave either has 0 for it, so that ranks are never grouped by where they happen to run.
var Cache = sync.OnceValue(func() uint64 {
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(processID, &allowed) != nil {
		return 0
	}
	return cacheOf(os.DirFS("/sys/devices/system/cpu"), &allowed)
})

func cacheOf(cpus fs.FS, allowed *unix.CPUSet) (name uint64) {
	first := 0
	for allowed.Count() > 0 && !allowed.IsSet(first) {
		first++
	}
	for _, pattern := range []string{"node*/cpulist", "cache/index3/shared_cpu_list"} {
		name <<= 32
		if paths, _ := fs.Glob(cpus, fmt.Sprintf("cpu%d/%s", first, pattern)); len(paths) > 0 {
			list, _ := fs.ReadFile(cpus, paths[0])
			name |= confinedTo(string(list), allowed)
		}
	}
	return name
}

// confinedTo returns one more than the lowest CPU of a list such as "0-3,8", or 0 if others are allowed too.
func confinedTo(list string, allowed *unix.CPUSet) (name uint64) {
	outside := *allowed
	for run := range strings.SplitSeq(strings.TrimSpace(list), ",") {
		low, high, _ := strings.Cut(run, "-")
		from, err := strconv.Atoi(low)
		if err != nil {
			return 0
		}
		to, _ := strconv.Atoi(high)
		for cpu := from; cpu <= max(from, to); cpu++ {
			outside.Clear(cpu)
		}
		if name == 0 {
			name = uint64(from) + 1
		}
	}
	if outside.Count() > 0 {
		return 0
	}
	return name
}
