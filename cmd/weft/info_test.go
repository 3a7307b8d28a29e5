package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/weft/weft/ofi"
)

// layout keeps what a script relies on: the labels and their indentation, of the
// first entry and up to its NIC, which libfabric's tcp provider leaves out.
func layout(out string) string {
	out = regexp.MustCompile(`(?m): .*$`).ReplaceAllString(out, ":")
	out, _, _ = strings.Cut(out, "    nic:")
	first, rest, _ := strings.Cut(out, "\n")
	rest, _, _ = strings.Cut(rest, first)
	return first + "\n" + rest
}

// libfabric's tools sleep as they start, so these tests run them all at once.

func TestInfoKeepsToLibfabricsLayoutAndStatus(t *testing.T) {
	var checks []func()
	both := func(args string, check func(theirs, ours outcome)) {
		theirs, ours := begin(t, libfabric(t, "fi_info", strings.Fields(args)...)), begin(t, calledAs(t, "fi_info", strings.Fields(args)...))
		checks = append(checks, func() { check(theirs(), ours()) })
	}
	for _, args := range []string{
		"-p tcp", "-p tcp -t FI_EP_MSG -v", "-p tcp -n 127.0.0.1 -P 7000 -a FI_SOCKADDR_IN -v", "-p tcp -s 127.0.0.1",
		"-p tcp -c FI_MSG|FI_RMA -m FI_CONTEXT -d lo -f 127.0.0.1/32", "--provider=tcp --ep_type=FI_EP_RDM --verbose",
		"-p nosuch", "-p tcp -a FI_SOCKADDR_IB", "-c FI_NOSUCH", "-t FI_EP_NOSUCH", "-a FI_NOSUCH", "-m FI_NOSUCH",
	} {
		both(args, func(want, got outcome) {
			if got.status != want.status || layout(got.out) != layout(want.out) {
				t.Errorf("fi_info %s: status %d and\n%s\nwant %d and\n%s", args, got.status, layout(got.out), want.status, layout(want.out))
			}
		})
	}
	for args, form := range map[string]string{
		"-l":             `(?m)^tcp:\n    version: \d+\.\d+$`,
		"-g fi_provider": `(?m)^# FI_PROVIDER: String\n# .+\n\n`,
		"-e":             `(?m)^# FI_TCP_PORT_LOW_RANGE: Integer\n# .+\n\n`,
		"--version":      `^\S*fi_info: [\d.]+\nlibfabric: [\d.]+\nlibfabric api: \d+\.\d+\n$`,

		"-v -p tcp -n 127.0.0.1 -P 7000": `\n    dest_addrlen: 16\n(.*\n)    dest_addr: fi_sockaddr_in://127.0.0.1:7000\n`,
	} {
		both(args, func(theirs, ours outcome) {
			for _, o := range []outcome{theirs, ours} {
				if !regexp.MustCompile(form).MatchString(o.ok(t)) {
					t.Errorf("fi_info %s printed:\n%s", args, o.out)
				}
			}
		})
	}
	for _, check := range checks {
		check()
	}
}

func TestLinkMakesTheCommandThatTool(t *testing.T) {
	self, _ := os.Executable()
	link := filepath.Join(t.TempDir(), "fi_strerror")
	if err := os.Symlink(self, link); err != nil {
		t.Skip(err)
	}
	if got := begin(t, program(t, link, "-0x109"))().ok(t); got != "Truncation error\n" {
		t.Errorf("got %q", got)
	}
}

func TestStrerrorAgreesWithLibfabric(t *testing.T) {
	codes := []int{0, 3, 32, 41, 270, 999}
	for n := 1; n < 270; n++ {
		if name, _ := ofi.Errno(n).MarshalText(); strings.HasPrefix(string(name), "FI_") {
			codes = append(codes, n)
		}
	}
	answers := map[int]func() outcome{}
	for _, n := range codes {
		answers[n] = begin(t, libfabric(t, "fi_strerror", strconv.Itoa(n)))
	}
	for n, answer := range answers {
		if got, want := errnoText(ofi.Errno(n))+"\n", answer().ok(t); got != want {
			t.Errorf("code %d is %q, want %q", n, got, want)
		}
	}
}

func TestInfoExplainsAndPrintsJSON(t *testing.T) {
	o := runWeft(t, "info", "-c", "rma_pmem", "-c", "rma", "--explain")
	if o.status != int(ofi.ENODATA) || !strings.Contains(o.out, "tcp: no: caps: asked FI_RMA|FI_RMA_PMEM, offered FI_RMA (no FI_RMA_PMEM)\n") {
		t.Errorf("got %+v", o)
	}
	if out := runWeft(t, "info", "-p", "TCP", "--explain").ok(t); !strings.Contains(out, "tcp: yes") {
		t.Errorf("got %s", out)
	}
	infos := objects[ofi.Info](t, runWeft(t, "info", "-p", "sockets", "-t", "rdm", "-n", "127.0.0.1", "-P", "7000", "--json=yes").ok(t))
	if len(infos) != 1 || infos[0].Fabric.ProvName != "tcp" || infos[0].EP.Type != ofi.EPRDM || infos[0].DestAddr != "127.0.0.1:7000" {
		t.Errorf("got %+v", infos)
	}
	t.Setenv("FI_PROVIDER", "tcp;ofi_rxm")
	if out := runWeft(t, "info", "-g", "fi_provider").ok(t); !strings.HasSuffix(out, "\nFI_PROVIDER='tcp;ofi_rxm'\n\n") {
		t.Errorf("got %s", out)
	}
}

func TestInfoReportsASlipInEveryMode(t *testing.T) {
	t.Setenv("FI_PROVIDR", "tcp")
	for _, mode := range []string{"-v", "-l", "--explain"} {
		if o := runWeft(t, "info", mode, "-p", "tpc"); o.status != int(ofi.ENODATA) || !strings.Contains(o.err, "FI_PROVIDR") {
			t.Errorf("%s: %+v", mode, o)
		}
	}
}
