// Package standin builds a stand-in for NVIDIA's driver library, for tests on
// machines with no GPU. testdata/libcuda.c says what it holds callers to.
package standin

import (
	_ "embed"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

//go:embed testdata/libcuda.c
var driver string

//go:embed testdata/ptx.c
var interpreter string

// Library is the name that the driver is loaded by.
const Library = "libcuda.so.1"

// Build compiles the library into dir, for use in LD_LIBRARY_PATH. The error is
// exec.ErrNotFound if there is no C compiler.
func Build(dir string) error {
	cc := exec.Command("cc", "-shared", "-fPIC", "-pthread", "-Wall", "-Wl,-soname,"+Library, "-o", filepath.Join(dir, Library), "-x", "c", "-")
	cc.Stdin = strings.NewReader(driver + interpreter)
	if output, err := cc.CombinedOutput(); err != nil {
		return fmt.Errorf("compiling the stand-in driver: %w\n%s", err, output)
	}
	return nil
}
