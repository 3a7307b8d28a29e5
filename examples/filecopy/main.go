// Filecopy copies a file to another host.
//
//	export WEFT_SECRET=...       # the same on both; try: openssl rand -hex 16
//	filecopy receive [-listen ADDRESS] DIRECTORY
//	filecopy send FILE HOST[:PORT]
//
// The file appears in DIRECTORY itself, for its owner alone to read, once its
// checksum has matched. It never replaces another. The secret keeps strangers out,
// but hides nothing from those who can watch the network: for that, set Config.TLS too.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/weft/weft"
)

const (
	tagOffer   weft.Tag = iota // the file's size in 8 bytes, and then its name
	tagData                    // a chunk of it
	tagDigest                  // its SHA-256
	tagVerdict                 // back to the sender: nothing, or what went wrong
)

const (
	chunk       = 4 << 20
	maxText     = 4 << 10
	defaultPort = "7473"
)

func main() {
	log.SetFlags(0)
	commands := map[string]func(context.Context, []string) error{"send": sendCommand, "receive": receiveCommand}
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		log.Fatal("usage: filecopy receive [-listen ADDRESS] DIRECTORY | filecopy send FILE HOST[:PORT]")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := commands[os.Args[1]](ctx, os.Args[2:])
	if stop(); err != nil {
		log.Fatal(err)
	}
}

// open takes the secret from the environment, where other users cannot see it.
func open(cfg weft.Config) (*weft.Endpoint, error) {
	if cfg.Secret = []byte(os.Getenv("WEFT_SECRET")); len(cfg.Secret) == 0 {
		return nil, errors.New("set WEFT_SECRET, to the same text on both hosts")
	}
	return weft.Open(cfg)
}
