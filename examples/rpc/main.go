// Rpc is a service that computes SHA-256 digests, and its client.
//
//	rpc serve [-listen ADDRESS]
//	rpc call [-server ADDRESS] [-timeout DURATION] FILE...
//
// A request is a few bytes that name a region of the client's memory. The server
// pulls the data when it has a worker free, so its memory stays bounded however
// many clients call. Beyond loopback, give both sides the same WEFT_SECRET.
package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/weft/weft"
)

// request goes out under tagRequest. The reply comes back under the tag ID.
type request struct {
	ID      weft.Tag
	Key     weft.Key
	Len     int64
	Timeout time.Duration // a span, since two hosts' clocks differ
}

const tagRequest weft.Tag = 0

// A reply is one of these, and then a digest or the text of an error.
const (
	replyOK byte = iota
	replyFailed
)

const (
	maxReply       = 1 + 512
	defaultAddress = "127.0.0.1:7471"
)

func main() {
	log.SetFlags(0)
	commands := map[string]func([]string) error{"serve": serveCommand, "call": callCommand}
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		log.Fatal("usage: rpc serve [flags] | rpc call [flags] FILE...")
	}
	if err := commands[os.Args[1]](os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

func serveCommand(args []string) error {
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	address := flags.String("listen", defaultAddress, "the `address` to listen on")
	delay := flags.Duration("delay", 0, "pause this long before each pull, to play a busy server")
	_ = flags.Parse(args) // it exits on an error

	endpoint, err := weft.Open(weft.Config{Address: *address, Secret: []byte(os.Getenv("WEFT_SECRET"))})
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	log.Print("listening on ", endpoint.Addr())
	server{endpoint, *delay}.serve(ctx)
	log.Print("stopped")
	return endpoint.Close() // it waits for the last replies to arrive
}

func callCommand(args []string) error {
	flags := flag.NewFlagSet("call", flag.ExitOnError)
	address := flags.String("server", defaultAddress, "the server's `address`")
	timeout := flags.Duration("timeout", 10*time.Second, "how long each call may take")
	_ = flags.Parse(args) // it exits on an error
	if flags.NArg() == 0 {
		return errors.New("name at least one file")
	}

	// The server reads and replies over the connection that we open.
	endpoint, err := weft.Open(weft.Config{NoListen: true, Secret: []byte(os.Getenv("WEFT_SECRET"))})
	if err != nil {
		return err
	}
	defer endpoint.Close()
	peer, err := endpoint.Connect(context.Background(), *address)
	if err != nil {
		return err
	}
	c := &client{endpoint: endpoint, server: peer}
	var failures []error
	for _, name := range flags.Args() {
		var digest [sha256.Size]byte
		data, err := os.ReadFile(name)
		if err == nil {
			digest, err = c.digest(context.Background(), data, *timeout)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", name, err))
			continue
		}
		fmt.Printf("%x  %s\n", digest, name)
	}
	return errors.Join(failures...)
}
