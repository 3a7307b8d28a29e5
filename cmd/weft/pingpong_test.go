package main

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weft/weft/internal/link/shm"
	"github.com/weft/weft/internal/testing/testenv"
)

// shape keeps of a table all but its timings, and the columns that they stand in.
func shape(table string) string {
	const timings = 33
	var kept string
	for line := range strings.Lines(table) {
		if regexp.MustCompile(`^\d.{32}( *\d+\.\d\d)s( *\d+\.\d\d){3}\n$`).MatchString(line) {
			line = line[:timings] + strconv.Itoa(strings.IndexByte(line[timings:], 's')) + "\n"
		}
		kept += line
	}
	return kept
}

func TestPingPongRunsEveryTypeOfEndpointByItself(t *testing.T) {
	fastest := "tcp"
	if shm.Supported {
		fastest = "shm"
	}
	for args, provider := range map[string]string{
		"": fastest, "-e msg -m tagged": fastest, "-e DGRAM -S 1k": fastest, "-p tcp -m tagged": "tcp", "-p tcp -e msg -S 0": "tcp",
	} {
		o := runWeft(t, strings.Fields("pingpong --local -c -I 3 "+args)...)
		rows := map[bool]int{false: 6, true: 1}[strings.Contains(args, "-S")]
		if strings.Count(o.ok(t), " 3       =3 ") != rows || o.err != "The two processes used "+provider+".\n" {
			t.Errorf("weft pingpong %s: %+v", args, o)
		}
	}
}

func TestPingPongsEndsNoticeThatTheirOptionsDiffer(t *testing.T) {
	port := testenv.FreePort(t)
	t.Setenv("WEFT_PEER_TIMEOUT", "1m")
	server := begin(t, calledAs(t, "weft", "pingpong", "-s", "127.0.0.1", "-B", port, "-c"))
	client := runWeft(t, "pingpong", "-P", port, "127.0.0.1")
	if o := server(); o.status == 0 || client.status == 0 || !strings.Contains(o.err, "data check") {
		t.Errorf("with -c at one end: %+v and %+v", o, client)
	}
}

// libfabricClient runs fi_pingpong as a client. It does not wait for its server, so this does.
func libfabricClient(t *testing.T, args ...string) outcome {
	for tries := 100; ; tries-- {
		if o := begin(t, libfabric(t, "fi_pingpong", args...))(); !strings.Contains(o.err, "failed to connect") || tries == 0 {
			return o
		}
	}
}

func TestPingPongPrintsLibfabricsTable(t *testing.T) {
	port := testenv.FreePort(t)
	args := strings.Fields("-p tcp -e msg -d lo -I 1 -S all")
	server := begin(t, libfabric(t, "fi_pingpong", slices.Concat(args, []string{"-B", port})...))
	got := begin(t, calledAs(t, "fi_pingpong", slices.Concat(args, []string{"--local"})...))().ok(t)
	want := libfabricClient(t, slices.Concat(args, []string{"-P", port, "127.0.0.1"})...).ok(t)
	if server().ok(t); shape(got) != shape(want) {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
