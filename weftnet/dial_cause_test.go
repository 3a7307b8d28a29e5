package weftnet_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/weftnet"
)

func TestTheDeadlineOfADialSaysThatNobodyListens(t *testing.T) {
	const cause = "no listener has answered"
	server, client := open(t, weft.Config{}), open(t, weft.Config{NoListen: true, PeerTimeout: time.Minute})
	must(client.Connect(t.Context(), server.Addr()))
	var err error
	// On a busy host the first deadlines may pass before the dial has begun.
	for patience := 20 * time.Millisecond; patience < 20*time.Second && !strings.Contains(fmt.Sprint(err), cause); patience *= 4 {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		_, err = weftnet.Dial(ctx, client, server.Addr())
		cancel()
	}
	if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v", err)
	}
}
