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
	"strings"

	"github.com/weft/weft"
)

// receiveCommand takes one file.
func receiveCommand(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("receive", flag.ExitOnError)
	address := flags.String("listen", ":"+defaultPort, "the `address` to listen on")
	_ = flags.Parse(args) // it exits on an error
	if flags.NArg() != 1 {
		return errors.New("usage: filecopy receive [-listen ADDRESS] DIRECTORY")
	}
	dir, err := os.OpenRoot(flags.Arg(0)) // no name that a sender gives can lead out of it
	if err != nil {
		return err
	}
	defer dir.Close()
	e, err := weft.Open(weft.Config{Address: *address}) // beyond loopback it needs a secret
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
	name, digest, err := takeOffer(ctx, e, status.From, dir, offer[:status.Len])
	if err != nil {
		_ = status.From.Send(ctx, tagVerdict, []byte(err.Error())) // it may be the one that has failed
		return fmt.Errorf("receiving %q: %q", name, err.Error())
	}
	fmt.Printf("%x  %q\n", digest, name)
	return status.From.Send(ctx, tagVerdict, nil)
}

// takeOffer receives the file that peer has offered.
func takeOffer(ctx context.Context, e *weft.Endpoint, peer *weft.Peer, dir *os.Root, offer []byte) (name string, digest []byte, err error) {
	if len(offer) <= 8 {
		return "", nil, errors.New("the sender named no file")
	}
	name = string(offer[8:])
	digest, err = store(ctx, e, peer, dir, name, int64(binary.LittleEndian.Uint64(offer)))
	return name, digest, err
}

// partialPrefix starts the name of a file that is still arriving.
const partialPrefix = ".filecopy-"

// checkName is needed because the root alone would let in ".ssh/authorized_keys".
func checkName(name string) error {
	if name != filepath.Base(name) || !filepath.IsLocal(name) || strings.HasPrefix(name, partialPrefix) {
		return errors.New("that is not a plain name")
	}
	return nil
}

func store(ctx context.Context, e *weft.Endpoint, peer *weft.Peer, dir *os.Root, name string, size int64) ([]byte, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	if _, err := dir.Lstat(name); !errors.Is(err, os.ErrNotExist) {
		return nil, cmp.Or(err, errors.New("that name is taken"))
	}
	partial := partialPrefix + rand.Text()
	file, err := dir.OpenFile(partial, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	defer dir.Remove(partial) //nolint:errcheck // at worst a hidden file stays
	digest, err := receive(ctx, e, peer, file, size)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return nil, err
	}
	return digest, dir.Link(partial, name) // unlike a rename, it replaces nothing
}

func receive(ctx context.Context, e *weft.Endpoint, peer *weft.Peer, file *os.File, size int64) ([]byte, error) {
	region, err := e.ExposeFile(weft.FileRange{File: file, Len: size}, weft.RemoteWrite)
	if err != nil {
		return nil, err
	}
	defer region.Close()
	hash, hashed := sha256.New(), int64(0)
	hashUpTo := func(end int64) error {
		n, err := io.CopyN(hash, io.NewSectionReader(file, hashed, end-hashed), end-hashed)
		hashed += n
		return err
	}
	for at := int64(0); at < size; at += chunk {
		if err := takeChunk(ctx, peer, region, at, min(size-at, chunk), func() error { return hashUpTo(at) }); err != nil {
			return nil, err
		}
	}
	digest := make([]byte, sha256.Size)
	n, err := peer.Recv(ctx, tagDigest, digest)
	if err == nil {
		err = hashUpTo(size)
	}
	if err == nil && !bytes.Equal(digest[:n], hash.Sum(nil)) {
		err = errors.New("the checksums differ")
	}
	return digest, err
}

// takeChunk lets peer write the n bytes at offset, and calls meanwhile as it does. Once the grant
// is revoked, peer cannot change bytes that have been checked.
func takeChunk(ctx context.Context, peer *weft.Peer, region *weft.Region, offset, n int64, meanwhile func() error) error {
	grant, err := region.Grant(offset, n, weft.RemoteWrite)
	if err != nil {
		return err
	}
	defer grant.Revoke()
	if err := peer.Send(ctx, tagGrant, weft.BytesOf([]weft.Key{grant.Key()})); err != nil {
		return err
	}
	if err := meanwhile(); err != nil {
		return err
	}
	_, err = peer.Recv(ctx, tagChunk, nil)
	return err
}
