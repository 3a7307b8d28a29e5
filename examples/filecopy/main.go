// Filecopy copies a file to another host, or runs a small storage server.
//
// For one file, both hosts need the same secret: see `weft secret`.
//
//	filecopy receive [-listen ADDRESS] DIRECTORY
//	filecopy send FILE HOST[:PORT]
//
// The server knows its clients by their certificates, whose organizational units are
// their rights: "read", "write" or both.
//
//	filecopy serve -cert FILE -ca FILE [-revoked FILE] [-listen ADDRESS] DIRECTORY
//	filecopy send -cert FILE -ca FILE FILE HOST[:PORT]
//	filecopy fetch -cert FILE -ca FILE [-into DIRECTORY] NAME HOST[:PORT]
//
// The sender writes each chunk from its file straight into the receiver's, by a grant for that
// chunk alone. On tcp in the clear, the kernel sends it with no copy through the process.
// Certificates rule that out, as they encrypt. Without them the server gives both rights to
// whoever has the secret, and WEFT_CLEARTEXT=1 at both ends leaves the bytes in the clear.
//
// A file appears in DIRECTORY itself, for its owner alone to read, once its checksum
// has matched. It never replaces another.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/weft/weft"
)

const (
	tagOffer   weft.Tag = iota // the file's size in 8 bytes, and then its name
	tagFetch                   // a name; an empty verdict is followed by that file's offer
	tagGrant                   // to the sender: the key by which it writes the next chunk
	tagChunk                   // the notice that it has
	tagDigest                  // the file's SHA-256
	tagVerdict                 // back to the client: nothing, or what went wrong
)

const (
	chunk       = 4 << 20
	maxText     = 4 << 10
	defaultPort = "7473"
)

var commands = map[string]func(context.Context, []string) error{
	"send": sendCommand, "receive": receiveCommand, "serve": serveCommand, "fetch": fetchCommand,
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		log.Fatal("usage: filecopy send|receive|serve|fetch -h")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process
	err := commands[os.Args[1]](ctx, os.Args[2:])
	stop()
	if err != nil {
		log.Fatal(err)
	}
}
