package main

import (
	"testing"

	"github.com/weft/weft/internal/testing/testprog"
)

func TestMain(m *testing.M) { testprog.Main(m, main) }

func TestEveryPageIsInPlaceAtTheNotice(t *testing.T) {
	for _, provider := range []string{"", "tcp"} {
		t.Setenv("FI_PROVIDER", provider)
		decoder := testprog.Start(t, "decode", "-listen", "127.0.0.1:0")
		worker := testprog.Start(t, "prefill", "-decoder", decoder.Expect("listening on "), "-blocks", "100")
		worker.Expect("sent 3200 pages by " + provider)
		decoder.Expect("received 3200 pages")
		worker.Exits(0)
		decoder.Exits(0)
	}
}

func TestTheNextRequestTakesThePagesOfOneThatIsAborted(t *testing.T) {
	for _, provider := range []string{"", "tcp"} {
		t.Setenv("FI_PROVIDER", provider)
		decoder := testprog.Start(t, "decode", "-listen", "127.0.0.1:0", "-requests", "2", "-abort-after", "3")
		worker := testprog.Start(t, "prefill", "-decoder", decoder.Expect("listening on "), "-requests", "2", "-blocks", "40")
		decoder.Expect("request 0: aborted after 3 layers")
		decoder.Expect("request 1: received 1280 pages")
		worker.Exits(0)
		decoder.Exits(0)
	}
}
