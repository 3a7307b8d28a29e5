package tcp

import (
	"errors"
	"testing"

	"go.uber.org/goleak"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/testing/connecttest"
	"github.com/weft/weft/internal/testing/linktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func pair(t testing.TB, newPipe pipeMaker, secure bool) (link.Conn, link.Conn) {
	x, y := connecttest.Admitted(t, secure)
	a, errA := open(x, newPipe)
	b, errB := open(y, newPipe)
	if err := errors.Join(errA, errB); err != nil {
		t.Fatal(err)
	}
	return a, b
}

func TestLink(t *testing.T) {
	for _, kind := range []struct {
		name    string
		newPipe pipeMaker
		secure  bool
	}{
		{"native", newNative, false},
		{"native+tls", newNative, true},
		{"rail", newRail, false},
		{"portable", newPortable, false},
		{"portable+tls", newPortable, true},
	} {
		t.Run(kind.name, func(t *testing.T) {
			linktest.Run(t, func(t *testing.T) (a, b link.Conn) { return pair(t, kind.newPipe, kind.secure) })
		})
	}
}
