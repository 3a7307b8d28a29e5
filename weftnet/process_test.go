package weftnet_test

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/weftnet"
)

// The test program is a client when this gives it an address.
const childVar = "WEFTNET_TEST_SERVER"

// child greets the server, and stays until it is killed or the server has gone.
func child(address string) {
	c := must(weftnet.Dial(context.Background(), must(weft.Open(weft.Config{NoListen: true})), address))
	must(c.Write([]byte("hello")))
	_, _ = c.Read(make([]byte, 1))
	os.Exit(1)
}

func TestAKilledPeerIsAnErrorAndNotAnEnd(t *testing.T) {
	onEveryPath(t, func(t *testing.T, s site) {
		cmd := exec.CommandContext(t.Context(), must(os.Executable()))
		cmd.Env = append(os.Environ(), childVar+"="+s.Addr().String(), "FI_PROVIDER="+s.provider)
		want(t, "start", cmd.Start(), nil)
		c := must(s.Accept())
		must(io.ReadFull(c, make([]byte, 2)))
		want(t, "kill", cmd.Process.Kill(), nil)
		_ = cmd.Wait() // it was killed
		rest, err := io.ReadAll(c)
		if want(t, "read", err, weft.ErrPeerLost); string(rest) != "llo" {
			t.Errorf("what had arrived was %q", rest)
		}
		if errors.Is(err, io.EOF) {
			t.Errorf("%v passes for an end", err)
		}
		_, err = c.Write(rest)
		want(t, "write", err, weft.ErrPeerLost)
	})
}
