//go:build plugin

package main

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/weft/weft"
)

func TestTwoPeersThatStateOneAddressEachGetTheirOwnAnswer(t *testing.T) {
	program := buildC(t, "answer")
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	server := command(t, program)
	server.Stderr = os.Stderr
	out, err := server.StdoutPipe()
	check(err)
	check(server.Start())
	var port int
	_, err = fmt.Fscan(out, &port)
	check(err)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	holder, err := weft.Open(weft.Config{})
	check(err)
	defer holder.Close()
	var peers [2]*weft.Peer
	for i := range peers {
		e, err := weft.Open(weft.Config{Advertise: holder.Addr()})
		check(err)
		defer e.Close()
		peers[i], err = e.Connect(ctx, fmt.Sprint("127.0.0.1:", port))
		check(err)
		check(peers[i].Send(ctx, 0, []byte{byte(i)}))
	}
	for i, p := range peers {
		got := []byte{0xff}
		if _, err := p.Recv(ctx, 0, got); err != nil || int(got[0]) != i {
			t.Errorf("client %d got %v, %v", i, got, err)
		}
	}
	check(server.Wait())
}
