package control

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// Pin binds every thread of this process to the nth of the CPUs that it may
// use, counting from zero. It reports false, and does nothing, unless there are
// at least two.
func Pin(n int) (bool, error) {
	var allowed, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return false, fmt.Errorf("reading the CPU affinity: %w", err)
	}
	if allowed.Count() < 2 {
		return false, nil
	}
	for cpu := 0; n >= 0; cpu++ {
		if allowed.IsSet(cpu) {
			one.Zero()
			one.Set(cpu)
			n--
		}
	}
	// A new thread inherits from its maker, which may not have been bound yet,
	// so go round until there are no new ones.
	bound := map[int]bool{}
	for before := -1; len(bound) > before; {
		before = len(bound)
		tasks, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return false, err
		}
		for _, task := range tasks {
			tid, _ := strconv.Atoi(task.Name())
			if err := unix.SchedSetaffinity(tid, &one); err != nil && !errors.Is(err, unix.ESRCH) {
				return false, fmt.Errorf("setting the CPU affinity: %w", err)
			}
			bound[tid] = true
		}
	}
	// The runtime would notice by itself, but in the middle of a measurement.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.SetDefaultGOMAXPROCS()
	}
	return true, nil
}
