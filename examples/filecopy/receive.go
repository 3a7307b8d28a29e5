package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/weft/weft"
)

// receiveCommand takes one file.
func receiveCommand(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("receive", flag.ExitOnError)
	address := flags.String("listen", ":"+defaultPort, "the `address` to listen on")
	if _ = flags.Parse(args); flags.NArg() != 1 { // it exits on an error
		return errors.New("usage: filecopy receive [-listen ADDRESS] DIRECTORY")
	}
	dir, err := os.OpenRoot(flags.Arg(0)) // no name that a sender gives can lead out of it
	if err != nil {
		return err
	}
	defer dir.Close()
	e, err := open(weft.Config{Address: *address})
	if err != nil {
		return err
	}
	defer e.Close() // it waits for the verdict to arrive
	log.Print("listening on ", e.Addr())

	offer := make([]byte, maxText)
	status, err := e.Recv(ctx, weft.Match{Tag: tagOffer}, offer)
	if err != nil {
		return err
	}
	if status.Len <= 8 {
		return errors.New("the sender named no file")
	}
	name := string(offer[8:status.Len])
	digest, err := store(ctx, status.From, dir, name, binary.LittleEndian.Uint64(offer))
	if err != nil {
		_ = status.From.Send(ctx, tagVerdict, []byte(err.Error())) // it may be the one that has failed
		return fmt.Errorf("receiving %q: %q", name, err.Error())
	}
	fmt.Printf("%x  %q\n", digest, name)
	return status.From.Send(ctx, tagVerdict, nil)
}

func store(ctx context.Context, peer *weft.Peer, dir *os.Root, name string, size uint64) ([]byte, error) {
	// The root alone would let in ".ssh/authorized_keys".
	if name != filepath.Base(name) || !filepath.IsLocal(name) {
		return nil, errors.New("that is not a plain name")
	}
	if _, err := dir.Lstat(name); !errors.Is(err, os.ErrNotExist) {
		return nil, cmp.Or(err, errors.New("that name is taken"))
	}
	partial := ".filecopy-" + rand.Text()
	file, err := dir.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	defer dir.Remove(partial) //nolint:errcheck // at worst a hidden file stays
	digest, err := receive(ctx, peer, file, size)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return nil, err
	}
	return digest, dir.Link(partial, name) // unlike a rename, it replaces nothing
}

func receive(ctx context.Context, peer *weft.Peer, file io.Writer, size uint64) ([]byte, error) {
	hash, buf := sha256.New(), make([]byte, chunk)
	for size > 0 {
		n, err := peer.Recv(ctx, tagData, buf[:min(size, chunk)])
		if err == nil {
			_, err = io.MultiWriter(file, hash).Write(buf[:n])
		}
		if size -= uint64(n); err != nil {
			return nil, err
		}
	}
	n, err := peer.Recv(ctx, tagDigest, buf)
	if err == nil && !bytes.Equal(buf[:n], hash.Sum(nil)) {
		err = errors.New("the checksums differ")
	}
	return hash.Sum(nil), err
}
