//go:build amd64 || arm64

package cuda_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/weft/weft/hmem"
	_ "github.com/weft/weft/hmem/cuda"
	"github.com/weft/weft/internal/testing/standin"
	"github.com/weft/weft/internal/testing/testenv"
)

// The tests run on the stand-in driver, or with WEFT_TEST_GPU=1 on the real one.
// They fill and inspect device memory by their own calls to it, as an application would.
var (
	realGPU  = os.Getenv("WEFT_TEST_GPU") != ""
	library  uintptr
	noDriver error
)

const standInVariable = "WEFT_TEST_STANDIN" // its directory, for child processes

func TestMain(m *testing.M) {
	path := standin.Library
	if !realGPU {
		dir := os.Getenv(standInVariable)
		if dir == "" {
			dir = must(os.MkdirTemp("", "weft-cuda"))
			defer os.RemoveAll(dir)
			noDriver = standin.Build(dir)
			os.Setenv(standInVariable, dir)
		}
		path = filepath.Join(dir, path) // once it is loaded, its name alone finds it
	}
	if noDriver == nil {
		library, noDriver = purego.Dlopen(path, purego.RTLD_NOW)
	}
	m.Run()
}

func needDriver(tb testing.TB) {
	tb.Helper()
	if errors.Is(noDriver, exec.ErrNotFound) {
		testenv.Missing(tb, "the stand-in driver needs a C compiler")
	}
	check(tb, noDriver)
}

func needStandIn(t *testing.T) {
	t.Helper()
	if needDriver(t); realGPU {
		t.Skip("it needs a driver that fails on request")
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

//go:uintptrescapes
func cu(name string, args ...uintptr) {
	if result, _, _ := purego.SyscallN(must(purego.Dlsym(library, name)), args...); int32(result) != 0 {
		panic(fmt.Sprintf("%s returned %d", name, int32(result)))
	}
}

func cString(s string) unsafe.Pointer { return unsafe.Pointer(&append([]byte(s), 0)[0]) }

var primaryContext = sync.OnceValue(func() (context uintptr) {
	cu("cuInit", 0)
	cu("cuDevicePrimaryCtxRetain", uintptr(unsafe.Pointer(&context)), 0)
	return context
})

// enter makes device 0's context current, until the function that it returns.
func enter() func() {
	runtime.LockOSThread()
	cu("cuCtxPushCurrent_v2", primaryContext())
	return func() {
		var popped uintptr
		cu("cuCtxPopCurrent_v2", uintptr(unsafe.Pointer(&popped)))
		runtime.UnlockOSThread()
	}
}

func rawAlloc(size int) (base uintptr) {
	defer enter()()
	cu("cuMemAlloc_v2", uintptr(unsafe.Pointer(&base)), uintptr(max(size, 1)))
	return base
}

func rawFree(base uintptr) {
	defer enter()()
	cu("cuMemFree_v2", base)
}

// malloc allocates as an application does, until the test ends.
func malloc(tb testing.TB, size int) hmem.Buffer {
	base := rawAlloc(size)
	tb.Cleanup(func() { rawFree(base) })
	return must(hmem.Wrap(base, int64(size)))
}

func fill(b hmem.Buffer, data []byte) hmem.Buffer {
	defer enter()()
	if len(data) > 0 {
		cu("cuMemcpyHtoD_v2", b.Address(), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)))
	}
	return b
}

// contents returns what a kernel that is launched now would see in b.
func contents(b hmem.Buffer) []byte {
	defer enter()()
	data, from := make([]byte, b.Len()), b.Address()
	if len(data) == 0 {
		return data
	}
	if realGPU {
		var seen uintptr
		cu("cuMemAlloc_v2", uintptr(unsafe.Pointer(&seen)), uintptr(len(data)))
		defer cu("cuMemFree_v2", seen)
		launchCopy(seen, from, len(data))
		from = seen
	}
	cu("cuMemcpyDtoH_v2", uintptr(unsafe.Pointer(&data[0])), from, uintptr(len(data)))
	return data
}

const copyPTX = `
.version 6.0
.target sm_50
.address_size 64
.visible .entry copy(.param .u64 to, .param .u64 from, .param .u64 n) {
	.reg .pred %past;
	.reg .u32 %block, %thread, %byte;
	.reg .u64 %i, %j, %to, %from, %n;
	ld.param.u64 %to, [to];
	ld.param.u64 %from, [from];
	ld.param.u64 %n, [n];
	mov.u32 %block, %ctaid.x;
	mov.u32 %thread, %tid.x;
	cvt.u64.u32 %j, %thread;
	mad.wide.u32 %i, %block, 256, %j;
	setp.ge.u64 %past, %i, %n;
	@%past ret;
	add.u64 %from, %from, %i;
	add.u64 %to, %to, %i;
	ld.u8 %byte, [%from];
	st.u8 [%to], %byte;
	ret;
}`

var copyKernel = sync.OnceValue(func() (kernel uintptr) {
	var module uintptr
	cu("cuModuleLoadData", uintptr(unsafe.Pointer(&module)), uintptr(cString(copyPTX)))
	cu("cuModuleGetFunction", uintptr(unsafe.Pointer(&kernel)), module, uintptr(cString("copy")))
	return kernel
})

func launchCopy(to, from uintptr, n int) {
	parameters := []unsafe.Pointer{unsafe.Pointer(&to), unsafe.Pointer(&from), unsafe.Pointer(&n)}
	cu("cuLaunchKernel", copyKernel(), uintptr(n/256+1), 1, 1, 256, 1, 1, 0, 0, uintptr(unsafe.Pointer(&parameters[0])), 0)
}

// fail makes a function of the stand-in fail, until the next call or the test's end.
func fail(t *testing.T, name string) {
	cu("standInFail", uintptr(cString(name)))
	t.Cleanup(func() { cu("standInFail", uintptr(cString(""))) })
}

// counter returns a function that counts the stand-in's calls of name from now on.
func counter(name string) func() int {
	calls := func() (n int) {
		cu("standInCalls", uintptr(cString(name)), uintptr(unsafe.Pointer(&n)))
		return n
	}
	before := calls()
	return func() int { return calls() - before }
}

func noise(n, seed int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8), byte(n >> 16), byte(seed), byte(seed >> 8)}).Read(b)
	return b
}

func same(tb testing.TB, what string, got, want []byte) {
	tb.Helper()
	if !bytes.Equal(got, want) {
		at := 0
		for at < min(len(got), len(want)) && got[at] == want[at] {
			at++
		}
		tb.Errorf("%s: %d bytes differ from the %d expected, from offset %d", what, len(got), len(want), at)
	}
}
