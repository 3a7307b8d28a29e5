package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
)

// fetchCommand copies a file from a server.
func fetchCommand(ctx context.Context, args []string) error {
	var proof credentials
	flags := flag.NewFlagSet("fetch", flag.ExitOnError)
	proof.addFlags(flags)
	into := flags.String("into", ".", "the `directory` to put the file in")
	_ = flags.Parse(args) // it exits on an error
	if flags.NArg() != 2 {
		return errors.New("usage: filecopy fetch [-cert FILE -ca FILE] [-into DIRECTORY] NAME HOST[:PORT]")
	}
	name := flags.Arg(0)
	dir, err := os.OpenRoot(*into)
	if err != nil {
		return err
	}
	defer dir.Close()
	e, peer, err := dial(ctx, proof, flags.Arg(1))
	if err != nil {
		return err
	}
	defer e.Close()
	if err := peer.Send(ctx, tagFetch, []byte(name)); err != nil {
		return err
	}
	if err := awaitVerdict(ctx, peer); err != nil {
		return err
	}
	offer := make([]byte, maxText)
	n, err := peer.Recv(ctx, tagOffer, offer)
	if err != nil {
		return err
	}
	if n < 8 || string(offer[8:n]) != name { // or the server could choose what file to make here
		return errors.New("the server offered another file")
	}
	_, digest, err := takeOffer(ctx, e, peer, dir, offer[:n])
	if err != nil {
		return err
	}
	fmt.Printf("%x  %s\n", digest, name)
	return nil
}
