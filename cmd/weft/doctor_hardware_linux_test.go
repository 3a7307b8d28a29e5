//go:build !weft_static && (amd64 || arm64)

package main

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/weft/weft/internal/testing/standin"
	"github.com/weft/weft/internal/testing/testenv"
)

func saysAll(t *testing.T, o outcome, status int, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if o.status != status || !strings.Contains(o.out, text) {
			t.Fatalf("want the status %d and %q, got %+v", status, text, o)
		}
	}
}

func TestDoctorTimesARoute(t *testing.T) {
	t.Setenv("FI_PROVIDER", "tcp")
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	saysAll(t, runWeft(t, "doctor", "--test"), 0, "tcp, host to host: read of 8 B")
}

func TestLongDoctorTestsEachGPU(t *testing.T) {
	testenv.Long(t)
	dir := t.TempDir()
	if err := standin.Build(dir); errors.Is(err, exec.ErrNotFound) {
		testenv.Missing(t, "the stand-in driver needs a C compiler")
	} else if err != nil {
		t.Fatal(err)
	}
	t.Setenv("LD_LIBRARY_PATH", dir)
	t.Setenv("FI_PROVIDER", "shm")
	saysAll(t, runWeft(t, "doctor", "--test"), 0, "GPU 1: the kernel that reduces gave", "a send waited for it", "GPUs 1 and 0, cuMemMap to cuMemMap: read")
	t.Setenv("STANDIN_FAIL", "cuMemcpyHtoDAsync_v2")
	saysAll(t, runWeft(t, "doctor", "--test"), 1, "host to host: read", "GPU to GPU: 8 bytes: hmem: write: CUDA device 0: cuMemcpyHtoDAsync_v2")
}
