package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/testing/testenv"
)

func TestLongPingPongIsEitherEndOfLibfabrics(t *testing.T) {
	testenv.Long(t)
	for _, c := range []struct{ version, provider, args string }{
		{"2.6", "tcp", "-e rdm"}, {"2.6", "tcp", "-e rdm -m tagged"}, {"2.6", "tcp", "-e msg"},
		{"1.17", "net", "-e rdm"}, {"1.17", "net", "-e msg"}, {"1.17", "tcp", "-e msg"},
	} {
		t.Run(c.version+" "+c.provider+" "+c.args, func(t *testing.T) {
			args := strings.Fields("-c -I 3 -d lo " + c.args)
			theirs := func(more ...string) *exec.Cmd {
				cmd := libfabric(t, "fi_pingpong", slices.Concat(args, []string{"-p", c.provider}, more)...)
				if cmd.Env = append(cmd.Env, "FI_PROVIDER="+c.provider); c.version == "2.6" {
					cmd.Env = append(cmd.Env, testenv.Libfabric2(t))
				}
				return cmd
			}
			ours := func(more ...string) *exec.Cmd {
				return calledAs(t, "weft", slices.Concat([]string{"pingpong"}, args, more)...)
			}
			for _, ends := range [][2]func(...string) *exec.Cmd{{theirs, ours}, {ours, theirs}} {
				port := testenv.FreePort(t)
				theirs() // so that nothing is started if it is missing
				server := begin(t, ends[0]("-B", port))
				client := outcome{err: "failed to connect"}
				for tries := 0; tries < 1000 && strings.Contains(client.err, "failed to connect"); tries++ { // fi_pingpong does not wait
					client = begin(t, ends[1]("-P", port, "127.0.0.1"))()
				}
				if tables := client.ok(t) + server().ok(t); strings.Count(tables, " 3       =3 ") != 12 {
					t.Errorf("not every size went three times each way:\n%s", tables)
				}
			}
		})
	}
}
