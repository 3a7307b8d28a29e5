package cshared

/*
#cgo CFLAGS: -D_GNU_SOURCE
#cgo LDFLAGS: -Wl,--wrap=pthread_create -Wl,--wrap=pthread_getattr_np -Wl,--wrap=sigaction -Wl,--wrap=setenv
#include <unistd.h>
*/
import "C"

import (
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"github.com/weft/weft/internal/connect/forkmark"
	"github.com/weft/weft/internal/core"
)

func init() {
	core.ServeForeignThreads()
	forkmark.Enabled = true

	// Go would end the process when a log line meets a closed pipe. Only the runtime
	// hears of this: the program's action for the signal stays.
	signal.Ignore(syscall.SIGPIPE)
}

// weftGrowStack gives the calling thread's goroutine a stack of 1 MiB, which it keeps.
// A handler without SA_ONSTACK runs on whatever stack its thread is using, and a
// goroutine's usual 8 KiB can hardly hold the kernel's signal frame. Blocking signals
// instead would add two system calls to each call.
//
//export weftGrowStack
func weftGrowStack() { descend(8, false) }

// descend uses frames of 64 KiB. It does not touch them, so they take no memory.
//
//go:noinline
func descend(frames int, touch bool) byte {
	if touch {
		var frame [64 << 10]byte
		frame[frames] = 1
		return frame[len(frame)-frames]
	}
	if frames == 0 {
		return 0
	}
	return descend(frames-1, false)
}

var syncing sync.Mutex

// SyncEnvironment brings Go's copy of the environment up to date with C's. Calls that
// read parameters begin with it.
func SyncEnvironment() {
	syncing.Lock()
	defer syncing.Unlock()
	current := make(map[string]bool)
	for entry := C.environ; entry != nil && *entry != nil; entry = (**C.char)(unsafe.Add(unsafe.Pointer(entry), unsafe.Sizeof(*entry))) {
		name, value, ok := strings.Cut(C.GoString(*entry), "=")
		if !ok { // it is no variable, and to set it would add one to the program's
			continue
		}
		if old, set := os.LookupEnv(name); !current[name] && name != "GODEBUG" && (!set || old != value) {
			_ = os.Setenv(name, value) // it refuses only an empty name
		}
		current[name] = true
	}
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); !current[name] && name != "GODEBUG" {
			_ = os.Unsetenv(name)
		}
	}
}
