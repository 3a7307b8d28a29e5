package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/cmd/weft/internal/doctor"
	"github.com/weft/weft/internal/link/shm"
)

func TestDoctorTestsEveryProviderAndGivesRemedies(t *testing.T) {
	t.Setenv("FI_PROVIDERS", "tcp")
	t.Setenv("FI_PROVIDER", "^ bgq, Sockets")
	findings := objects[doctor.Finding](t, runWeft(t, "doctor", "--json").ok(t))
	for _, f := range findings {
		if strings.Contains(f.Text, `"sockets"`) {
			t.Errorf("another name for tcp is taken for a slip: %+v", f)
		}
		if (f.Status == doctor.OK) != (f.Remedy == "") {
			t.Errorf("a remedy goes with each finding that is not ok, and no other: %+v", f)
		}
	}
	for _, want := range append(providerNames(), "FI_PROVIDERS", `FI_PROVIDER names "bgq"`) {
		if !slices.ContainsFunc(findings, func(f doctor.Finding) bool { return strings.HasPrefix(f.Text, want) }) {
			t.Errorf("nothing is said of %s: %+v", want, findings)
		}
	}
	t.Setenv("WEFT_BUDGET", "plenty")
	t.Setenv("FI_PROVIDER", "^tpc")
	if o := runWeft(t, "doctor"); o.status != 1 || !strings.Contains(o.out, `names "tpc"`) || !strings.Contains(o.out, `WEFT_BUDGET="plenty"`) {
		t.Errorf("with a bad variable: %+v", o)
	}
}

func TestDoctorTellsThePathToAnAddressAndWhy(t *testing.T) {
	const secret = "a secret that both ends have"
	ep, err := weft.Open(weft.Config{Provider: "tcp", Secret: []byte(secret)})
	if err != nil {
		t.Fatal(err)
	}
	defer ep.Close()
	out := runWeft(t, "doctor", ep.Addr(), "--key-file", keyFile(t, secret)).ok(t)
	if !strings.Contains(out, "is reached by tcp") || shm.Supported && !strings.Contains(out, "passed over shm: ") {
		t.Errorf("got\n%s", out)
	}
	if o := runWeft(t, "doctor", ep.Addr()); o.status != 1 || !strings.Contains(o.out, "--key-file") {
		t.Errorf("without the secret: %+v", o)
	}
}
