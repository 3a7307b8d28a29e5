package mem

import (
	"errors"
	"runtime"
	"runtime/debug"
)

// Memory that a program exposes can stop being there: its file is truncated, or it is
// unmapped or protected. A peer's access would then kill the process. Go's runtime can
// turn that signal into a panic of one goroutine, so no handler of our own is needed.

// ErrFault says that memory could not be read or written.
var ErrFault = errors.New("the memory faulted")

// Guard runs f, and returns ErrFault if a load or a store of f's faults. f stops there,
// so what it was changing must be left consistent at each such access.
func Guard(f func()) (err error) {
	was := debug.SetPanicOnFault(true)
	defer func() {
		debug.SetPanicOnFault(was)
		if err == nil {
			return
		}
		switch cause := recover().(type) {
		case nil: // runtime.Goexit
		case interface {
			runtime.Error
			Addr() uintptr
		}:
		default:
			panic(cause)
		}
	}()
	err = ErrFault
	f()
	return nil
}

// TryCopy is copy under Guard.
func TryCopy(dst, src []byte) (n int, err error) {
	return min(len(dst), len(src)), Guard(func() { copy(dst, src) })
}
