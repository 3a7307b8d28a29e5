//go:build plugin

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft/internal/testing/testenv"
)

// These tests build the plug-in, and run C programs that load it.

func TestMain(m *testing.M) {
	if os.Getenv("WEFT_TEST_GUEST") != "" { // which is too slow to build, and is given FI_PROVIDER_PATH
		m.Run()
		return
	}
	dir, err := os.MkdirTemp("", "plugin")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	if out, err := exec.Command("go", "build", "-tags", "plugin", "-buildmode=c-shared", "-o", filepath.Join(dir, "libweft-fi.so")).CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, out))
	}
	os.Setenv("FI_PROVIDER_PATH", dir)
	m.Run()
}

func command(t *testing.T, program string, args ...string) *exec.Cmd {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		testenv.Missing(t, err.Error())
	}
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 5*time.Second // so that a launcher ends its ranks
	return cmd
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// installed returns the directory of a conda-forge package, which a variable names.
func installed(t *testing.T, variable string) string {
	dir := os.Getenv(variable)
	if dir == "" {
		testenv.Missing(t, variable+" is not set: see .ci/steps")
	}
	return dir
}

func onBothVersions(t *testing.T, test func(*testing.T)) {
	t.Run("system", test)
	t.Run("2.6", func(t *testing.T) {
		t.Setenv("LD_LIBRARY_PATH", filepath.Join(installed(t, "WEFT_TEST_LIBFABRIC2"), "lib"))
		test(t)
	})
}

// buildC builds a program of testdata against libfabric, and returns its path.
func buildC(t *testing.T, name string, flags ...string) string {
	program := filepath.Join(t.TempDir(), name)
	output(t, command(t, "gcc", append([]string{"-o", program, "testdata/" + name + ".c", "-lfabric"}, flags...)...))
	return program
}

func TestEveryCallIsTranslated(t *testing.T) {
	calls := buildC(t, "calls")
	t.Setenv("GOGC", "1") // the collector must find nothing wrong with C's values
	onBothVersions(t, func(t *testing.T) { runCases(t, calls) })
}

// runCases runs each case of a program that is built on rig.h, in a process of its own.
func runCases(t *testing.T, program string) {
	for _, name := range strings.Fields(output(t, command(t, program))) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			output(t, command(t, program, name))
		})
	}
}

func TestInfoListsTheProviderAndTheLogSaysWhyNot(t *testing.T) {
	onBothVersions(t, func(t *testing.T) {
		out := output(t, command(t, "fi_info", "-p", "weft", "-d", "lo"))
		for _, want := range []string{"provider: weft\n", "FI_EP_RDM", "FI_EP_MSG", "FI_EP_DGRAM"} {
			if !strings.Contains(out, want) {
				t.Errorf("no %s in\n%s", want, out)
			}
		}
		t.Setenv("FI_LOG_LEVEL", "info")
		t.Setenv("FI_LOG_PROV", "weft")
		if out, err := command(t, "fi_info", "-p", "weft", "-d", "nosuch").CombinedOutput(); err == nil || !strings.Contains(string(out), "asked nosuch, offered") {
			t.Errorf("%v\n%s", err, out)
		}
	})
}

// servePingPong starts a server, and returns its port.
func servePingPong(t *testing.T, args []string, tailor func(*exec.Cmd)) (*exec.Cmd, string) {
	port := testenv.FreePort(t)
	server := command(t, "fi_pingpong", append(args, "-B", port)...)
	tailor(server)
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	return server, port
}

func pingPong(t *testing.T, args []string, port string) (string, error) {
	for tries := 1; ; tries++ { // it does not wait for its server
		out, err := command(t, "fi_pingpong", append(args, "-P", port, "127.0.0.1")...).CombinedOutput()
		if tries == 500 || !strings.Contains(string(out), "failed to connect") {
			return string(out), err
		}
	}
}

func TestAnotherUserNeedsASecret(t *testing.T) {
	testenv.Root(t)
	t.Setenv("FI_PROVIDER", "weft")
	if err := os.Chmod(os.Getenv("FI_PROVIDER_PATH"), 0o755); err != nil {
		t.Fatal(err)
	}
	args := []string{"-e", "rdm", "-c", "-I", "1", "-S", "64", "-d", "lo"}
	asAnother := func(server *exec.Cmd) {
		server.Dir, server.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1001, Gid: 1001}}
	}

	// Neither end reads the failure of its first inject, so each would wait for ever.
	var serverLog io.Reader
	server, port := servePingPong(t, args, func(server *exec.Cmd) {
		asAnother(server)
		serverLog, _ = server.StderrPipe()
	})
	firstLine := func(cmd *exec.Cmd, log io.Reader) string {
		line, _ := bufio.NewReader(log).ReadString('\n')
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return line
	}
	complaint := "failed to connect"
	for tries := 0; tries < 500 && strings.Contains(complaint, "failed to connect"); tries++ {
		client := command(t, "fi_pingpong", append(args, "-P", port, "127.0.0.1")...)
		log, _ := client.StderrPipe()
		if err := client.Start(); err != nil {
			t.Fatal(err)
		}
		complaint = firstLine(client, log)
	}
	for _, line := range []string{complaint, firstLine(server, serverLog)} {
		if !strings.Contains(line, "admits only its own user") || !strings.Contains(line, "WEFT_SECRET") {
			t.Errorf("an end logged %q", line)
		}
	}

	for _, setting := range [][2]string{{"WEFT_INSECURE", "1"}, {"WEFT_SECRET", "a secret that both ends have"}} {
		t.Run(setting[0], func(t *testing.T) {
			t.Setenv(setting[0], setting[1])
			server, port := servePingPong(t, args, asAnother)
			if out, err := pingPong(t, args, port); err != nil || server.Wait() != nil {
				t.Errorf("%v\n%s", err, out)
			}
		})
	}
}

func TestPingPongRunsOnEachPathAndTypeOfEndpoint(t *testing.T) {
	onBothVersions(t, func(t *testing.T) {
		t.Setenv("FI_PROVIDER", "weft")
		for _, run := range [][2]string{{"shm", "rdm"}, {"", "msg"}, {"", "dgram"}, {"tcp", "rdm"}, {"tcp", "msg"}} {
			t.Setenv("FI_WEFT_PROVIDER", run[0])
			args := []string{"-e", run[1], "-c", "-I", "3", "-d", map[bool]string{true: "shm", false: "lo"}[run[0] == "shm"]}
			server, port := servePingPong(t, args, func(*exec.Cmd) {})
			out, err := pingPong(t, args, port)
			if err != nil || server.Wait() != nil || !strings.Contains(out, "\n1m      3       =3 ") {
				t.Fatalf("%v: %v\n%s", run, err, out)
			}
		}
	})
}

// wantTraffic checks that the perf hook saw each rank receive, and so that MPI did use Weft.
func wantTraffic(t *testing.T, out string, ranks int) {
	if n := strings.Count(out, "hook=perf op=trecv"); n < ranks {
		t.Errorf("%d of %d ranks received through Weft:\n%s", n, ranks, out)
	}
}

var openMPI = strings.Fields("--allow-run-as-root --oversubscribe -np 4 --mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include weft --mca oob_tcp_if_include lo --mca btl self -x FI_TCP_IFACE=lo")

func TestHPCCPassesUnderOpenMPI(t *testing.T) {
	input, err := os.ReadFile("/usr/share/doc/hpcc/examples/_hpccinf.txt")
	if err != nil {
		testenv.Missing(t, "Debian's hpcc is not installed")
	}
	run := command(t, "mpirun.openmpi", append(openMPI, "hpcc")...)
	run.Dir = t.TempDir()
	if err := os.WriteFile(filepath.Join(run.Dir, "hpccinf.txt"), input, 0o600); err != nil {
		t.Fatal(err)
	}
	output(t, run)
	report, err := os.ReadFile(filepath.Join(run.Dir, "hpccoutf.txt"))
	bad := regexp.MustCompile(`FAILED|\(failed\)|[1-9]\d* tests completed and failed|_Errors=[1-9]|with error [1-9]`).Find(report)
	if err != nil || bad != nil || !strings.Contains(string(report), "\nSuccess=1\n") {
		t.Errorf("%v, %q in\n%s", err, bad, report)
	}
}

func TestMPIProgramPassesUnderMPICH(t *testing.T) {
	dir, program := installed(t, "WEFT_TEST_MPICH"), filepath.Join(t.TempDir(), "mpi")
	lib := filepath.Join(dir, "lib")
	output(t, command(t, "gcc", "-O1", "-o", program, "testdata/mpi.c", "-I"+filepath.Join(dir, "include"), "-L"+lib, "-Wl,-rpath,"+lib, "-lmpi"))
	for _, paths := range []string{"shm,tcp", "tcp"} {
		run := command(t, filepath.Join(dir, "bin/mpiexec"), "-n", "3", program)
		run.Env = append(os.Environ(), "FI_PROVIDER=weft", "FI_WEFT_PROVIDER="+paths, "FI_TCP_IFACE=lo", "MPIR_CVAR_CH4_NETMOD=ofi", "MPIR_CVAR_NOLOCAL=1", "FI_HOOK=perf")
		out := output(t, run)
		if wantTraffic(t, out, 3); !strings.Contains(out, "all checks passed") {
			t.Errorf("on %s:\n%s", paths, out)
		}
	}
}
