//go:build plugin

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/testing/standin"
	"github.com/weft/weft/internal/testing/testenv"
)

func onBothPaths(t *testing.T, program string) {
	t.Setenv("GOGC", "1")
	t.Setenv("FI_TCP_IFACE", "lo")
	onBothVersions(t, func(t *testing.T) {
		for _, paths := range []string{"shm,tcp", "tcp"} {
			t.Run(paths, func(t *testing.T) {
				t.Setenv("FI_WEFT_PROVIDER", paths)
				runCases(t, program)
			})
		}
	})
}

func TestWhatLibfabricPutsUpWithIsAccepted(t *testing.T) {
	program := buildC(t, "edges")
	onBothPaths(t, program)
}

func TestTheRequestsOfGPUProgramsAreMet(t *testing.T) {
	dir := t.TempDir()
	if err := standin.Build(dir); err != nil {
		t.Fatal(err)
	}
	program := buildC(t, "programs", filepath.Join(dir, standin.Library), "-Wl,-rpath,"+dir)
	onBothPaths(t, program)
}

// inNamespace runs a script where the interfaces are lo, eth0 and eth1.
func inNamespace(t *testing.T, script string) string {
	testenv.Root(t)
	return output(t, command(t, "unshare", "-n", "sh", "-ec", `ip link set lo up; ip link add eth0 type veth peer name eth1
		for i in 0 1; do ip address add 198.51.10$i.1/24 dev eth$i; ip link set eth$i up; done
		`+script))
}

func TestLoopbackIsListedOnlyIfItIsAskedFor(t *testing.T) {
	if out := inNamespace(t, "fi_info -p weft"); strings.Contains(out, "domain: lo\n") || !strings.Contains(out, "domain: eth1\n") {
		t.Errorf("unasked:\n%s", out)
	}
	for _, query := range []string{"fi_info -p weft -d lo", "FI_TCP_IFACE=lo fi_info -p weft", "fi_info -p weft -s 127.0.0.1"} {
		if out := inNamespace(t, query); !strings.Contains(out, "domain: lo\n") {
			t.Errorf("%s:\n%s", query, out)
		}
	}
}

func TestNoNameIsTakenUnasked(t *testing.T) {
	onBothVersions(t, func(t *testing.T) {
		for alias, taken := range map[string]bool{"": false, "efa": false, "tcp": true} {
			t.Setenv("FI_WEFT_ALIAS", alias)
			out := output(t, command(t, "fi_info", "-v", "-p", "tcp", "-d", "lo"))
			if strings.Contains(out, "Weft, answering as tcp") != taken || strings.Contains(out, "is ignored") != (alias == "efa") {
				t.Errorf("with the alias %q:\n%s", alias, out)
			}
		}
	})
}

// pingPongScript moves 1 MiB each way with fi_pingpong, and logs the path that Weft took.
const pingPongScript = `export FI_LOG_LEVEL=debug FI_LOG_PROV=weft,verbs,ofi_mrail
	args="-e rdm -c -I 2 -S 1048576"
	fi_pingpong $args &
	until fi_pingpong $args 127.0.0.1; do kill -0 $!; done
	wait $!`

func TestRailsAreUsedIfTheyAreGiven(t *testing.T) {
	t.Setenv("FI_PROVIDER", "weft")
	t.Setenv("FI_OFI_MRAIL_ADDR", "eth0,eth1")
	inNamespace(t, "fi_info -p weft")
	t.Setenv("FI_WEFT_PROVIDER", "ofi_mrail") // shm would come first on one host
	if out := inNamespace(t, pingPongScript); !strings.Contains(out, "=ofi_mrail") {
		t.Errorf("the rails were not used:\n%s", out)
	}
}

func TestRDMAIsUsedOnlyIfItIsNamed(t *testing.T) {
	for _, core := range []string{"", "tcp", "verbs"} {
		if paths := (alias{core: core}).paths("", false); strings.Contains(paths, "verbs") != (core == "verbs") {
			t.Errorf("under the alias %q, the providers are %s", core, paths)
		}
		for given, want := range map[string]bool{"^shm": core == "verbs", "tcp": false, "shm, Verbs": true} {
			paths := alias{core: core}.paths(given, false)
			if filter, err := connect.ParseFilter(paths); err != nil || filter.Allows("verbs") != want {
				t.Errorf("under the alias %q, %q gives %s (%v)", core, given, paths, err)
			}
		}
	}
}

func TestVerbsCarriesMessagesUnderItsAdaptersName(t *testing.T) {
	if os.Getenv("WEFT_TEST_GUEST") == "" {
		t.Skip("it needs the adapter in the guest of .ci/rdma-vm")
	}
	t.Setenv("FI_WEFT_ALIAS", "verbs")
	t.Setenv("FI_WEFT_PROVIDER", "verbs")
	t.Setenv("FI_PROVIDER", "verbs;ofi_rxm")
	out := output(t, command(t, "sh", "-ec", "fi_info -v -d rxe0\n"+pingPongScript))
	for _, want := range []string{"name: rxe0", "Weft, answering as verbs;ofi_rxm", "=verbs"} {
		if !strings.Contains(out, want) {
			t.Errorf("no %q in\n%s", want, out)
		}
	}
}
