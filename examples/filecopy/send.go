package main

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/weft/weft"
)

func sendCommand(ctx context.Context, args []string) error {
	var proof credentials
	flags := flag.NewFlagSet("send", flag.ExitOnError)
	proof.addFlags(flags)
	_ = flags.Parse(args) // it exits on an error
	if flags.NArg() != 2 {
		return errors.New("usage: filecopy send [-cert FILE -ca FILE] FILE HOST[:PORT]")
	}
	file, size, err := openRegular(os.Stat, os.Open, flags.Arg(0))
	if err != nil {
		return err
	}
	defer file.Close()
	e, peer, err := dial(ctx, proof, flags.Arg(1))
	if err != nil {
		return err
	}
	defer e.Close()
	bar := newBar(os.Stderr, size)
	digest, err := send(ctx, peer, file, size, nil, bar.set)
	bar.close()
	if err != nil && !errors.Is(err, weft.ErrPeerLost) {
		return err
	}
	// A receiver that gives up says why and hangs up. What it said is still here.
	if err := awaitVerdict(ctx, peer); err != nil {
		return err
	}
	fmt.Printf("%x  %s\n", digest, file.Name())
	return nil
}

// openRegular looks first, since opening a pipe would wait for its other end.
func openRegular(stat func(string) (os.FileInfo, error), open func(string) (*os.File, error), name string) (*os.File, int64, error) {
	info, err := stat(name)
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		return nil, 0, fmt.Errorf("%s is not a regular file", name)
	}
	file, err := open(name)
	return file, info.Size(), err
}

// dial proves this side by its certificate, or with none by the secret that Weft finds.
func dial(ctx context.Context, proof credentials, address string) (*weft.Endpoint, *weft.Peer, error) {
	if _, _, err := net.SplitHostPort(address); err != nil {
		address = net.JoinHostPort(strings.Trim(address, "[]"), defaultPort)
	}
	config, err := proof.load()
	if err != nil {
		return nil, nil, err
	}
	e, err := weft.Open(weft.Config{NoListen: true, TLS: config})
	if err != nil {
		return nil, nil, err
	}
	peer, err := e.Connect(ctx, address)
	if err != nil {
		return nil, nil, errors.Join(err, e.Close())
	}
	return e, peer, nil
}

func awaitVerdict(ctx context.Context, peer *weft.Peer) error {
	verdict := make([]byte, maxText)
	n, err := peer.Recv(ctx, tagVerdict, verdict)
	if n > 0 {
		return fmt.Errorf("the other side says %q", verdict[:min(n, maxText)])
	}
	return err
}

// send returns the file's digest. If the caller knows that, this process never reads the file.
func send(ctx context.Context, peer *weft.Peer, file *os.File, size int64, digest []byte, progress func(done int64)) ([]byte, error) {
	offer := append(binary.LittleEndian.AppendUint64(nil, uint64(size)), filepath.Base(file.Name())...)
	if err := peer.Send(ctx, tagOffer, offer); err != nil {
		return nil, err
	}
	hash := sha256.New()
	for at := int64(0); at < size; at += chunk {
		part := weft.FileRange{File: file, Offset: at, Len: min(size-at, chunk)}
		write, err := startChunk(ctx, peer, part)
		if err != nil {
			return nil, err
		}
		if digest == nil { // while the chunk moves
			_, err = io.Copy(hash, io.NewSectionReader(file, part.Offset, part.Len))
		}
		if err := errors.Join(follow(ctx, write, func(moved int64) { progress(at + moved) }), err); err != nil {
			return nil, err
		}
	}
	if digest == nil {
		digest = hash.Sum(nil)
	}
	return digest, peer.Send(ctx, tagDigest, digest)
}

// startChunk waits for the receiver's grant, so a slow disk there holds us back.
func startChunk(ctx context.Context, peer *weft.Peer, part weft.FileRange) (*weft.Request, error) {
	key := []weft.Key{0}
	if _, err := peer.Recv(ctx, tagGrant, weft.BytesOf(key)); err != nil {
		return nil, err
	}
	batch, err := weft.NewBatch([]weft.Extent{{Key: key[0], File: part}})
	if err != nil {
		return nil, err
	}
	return peer.StartWrite(batch, weft.Notice{Tag: tagChunk}), nil
}

// follow waits for a request, and reports its progress meanwhile.
func follow(ctx context.Context, r *weft.Request, progress func(moved int64)) error {
	for ended := false; !ended; {
		select {
		case <-r.Done():
			ended = true
		case <-ctx.Done():
			return r.Cancel()
		case <-time.After(redraw):
		}
		moved, _ := r.Progress()
		progress(moved)
	}
	return r.Err()
}
