package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/testing/testenv"
)

func TestDatagramsAreExchangedWithLibfabricEitherWayRound(t *testing.T) {
	for _, family := range []struct{ flags, host string }{{"", "127.0.0.1"}, {"-6", "::1"}} {
		args := strings.Fields("-p udp -e dgram -d lo -c -I 20 " + family.flags)
		ends := func() (server, client []string) {
			port := testenv.FreePort(t)
			return slices.Concat(args, []string{"-B", port}), slices.Concat(args, []string{"-P", port, family.host})
		}
		compare := func(ours, theirs outcome) {
			if got, want := ours.ok(t), theirs.ok(t); shape(got) != shape(want) || strings.Count(got, " 20      =20 ") != 3 {
				t.Errorf("on %s got\n%s\nand libfabric\n%s", family.host, got, want)
			}
		}
		serve, dial := ends()
		theirs := begin(t, libfabric(t, "fi_pingpong", serve...))
		compare(begin(t, calledAs(t, "fi_pingpong", dial...))(), theirs())

		serve, dial = ends()
		ours := begin(t, calledAs(t, "fi_pingpong", serve...))
		client := libfabricClient(t, dial...)
		compare(ours(), client)
	}
}
