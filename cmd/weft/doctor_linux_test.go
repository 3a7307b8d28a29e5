package main

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/job"
	"github.com/weft/weft/internal/testing/testcert"
)

func TestDoctorShowsWhatAProcessWaitsFor(t *testing.T) {
	ep, err := weft.Open(weft.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer ep.Close()
	ep.StartRecv(weft.Match{Tag: 4711}, make([]byte, 99))
	pid := fmt.Sprint(os.Getpid())
	if out := strings.Join(strings.Fields(runWeft(t, "doctor", "--pid", pid).ok(t)), " "); !strings.Contains(out, "recv anyone - 4711 99 ") {
		t.Errorf("got %s", out)
	}
	all := objects[weft.Pending](t, runWeft(t, "doctor", "--pid", pid, "--json").ok(t))
	if last := all[len(all)-1]; last.Addr != ep.Addr() || len(last.Waiting) != 1 || last.Waiting[0].Len != 99 {
		t.Errorf("got %+v", all)
	}
	other := program(t, "sleep", "1000")
	wait := begin(t, other)
	if o := runWeft(t, "doctor", "--pid", fmt.Sprint(other.Process.Pid)); o.status != 1 || !strings.Contains(o.out, "no endpoint") {
		t.Errorf("for another program: %+v", o)
	}
	_ = other.Process.Kill() // wait would not return otherwise
	wait()
}

// pemFiles writes an authority's certificate, and one that it has signed with its key.
func pemFiles(t *testing.T, authority string) (ca, cert string) {
	own := testcert.Mutual(authority).Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(own.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	write := func(blocks ...pem.Block) string {
		var text []byte
		for _, b := range blocks {
			text = append(text, pem.EncodeToMemory(&b)...)
		}
		path := filepath.Join(t.TempDir(), "file.pem")
		if err := os.WriteFile(path, text, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	root, _ := testcert.Authority(authority)
	return write(pem.Block{Type: "CERTIFICATE", Bytes: root.Raw}),
		write(pem.Block{Type: "CERTIFICATE", Bytes: own.Certificate[0]}, pem.Block{Type: "PRIVATE KEY", Bytes: key})
}

func TestDoctorTakesCertificatesAndGivesTheRightRemedy(t *testing.T) {
	ep, err := weft.Open(weft.Config{Provider: "tcp", TLS: testcert.Mutual("ours")})
	if err != nil {
		t.Fatal(err)
	}
	defer ep.Close()
	ca, cert := pemFiles(t, "ours")
	otherCA, _ := pemFiles(t, "theirs")
	runWeft(t, "doctor", ep.Addr(), "--ca", ca, "--cert", cert).ok(t)

	stopped, err := net.Listen("tcp", "127.0.0.1:0") // as there, only the kernel answers
	if err != nil {
		t.Fatal(err)
	}
	defer stopped.Close()
	vacant, err := job.ReservePort()
	if err != nil {
		t.Fatal(err)
	}
	for line, want := range map[string]string{
		ep.Addr():                 "with --ca, and if it asks",
		ep.Addr() + " --ca " + ca: "give --cert",
		ep.Addr() + " --cert " + cert + " --ca " + otherCA:                    "with --ca, and check",
		ep.Addr() + " --server-name elsewhere --cert " + cert + " --ca " + ca: "--server-name",
		stopped.Addr().String():          "the process is stopped",
		fmt.Sprint("127.0.0.1:", vacant): "nothing listens",
	} {
		cmd := calledAs(t, "weft", append([]string{"doctor"}, strings.Fields(line)...)...)
		if !strings.HasPrefix(line, ep.Addr()) {
			cmd.Env = append(cmd.Env, "WEFT_PEER_TIMEOUT=500ms")
		}
		o := begin(t, cmd)()
		if _, remedy, _ := strings.Cut(o.out, "remedy:"); o.status != 1 || !strings.Contains(remedy, want) {
			t.Errorf("want a remedy with %q, got %+v", want, o)
		}
	}
}
