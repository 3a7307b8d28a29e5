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

	"github.com/weft/weft"
)

func sendCommand(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("send", flag.ExitOnError)
	if _ = flags.Parse(args); flags.NArg() != 2 { // it exits on an error
		return errors.New("usage: filecopy send FILE HOST[:PORT]")
	}
	name, address := flags.Arg(0), flags.Arg(1)
	if _, _, err := net.SplitHostPort(address); err != nil {
		address = net.JoinHostPort(strings.Trim(address, "[]"), defaultPort)
	}
	info, err := os.Stat(name)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", name)
	}

	e, err := open(weft.Config{NoListen: true})
	if err != nil {
		return err
	}
	defer e.Close()
	peer, err := e.Connect(ctx, address)
	if err != nil {
		return err
	}
	digest, err := send(ctx, peer, name, info.Size())
	if err != nil && !errors.Is(err, weft.ErrPeerLost) {
		return err
	}
	// A receiver that gives up says why and hangs up. What it said is still here.
	verdict := make([]byte, maxText)
	n, verdictErr := peer.Recv(ctx, tagVerdict, verdict)
	switch {
	case n > 0:
		return fmt.Errorf("the receiver says %q", verdict[:n])
	case verdictErr != nil:
		return verdictErr
	}
	fmt.Printf("%x  %s\n", digest, name)
	return nil
}

func send(ctx context.Context, peer *weft.Peer, name string, size int64) (digest []byte, err error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	offer := append(binary.LittleEndian.AppendUint64(nil, uint64(size)), filepath.Base(name)...)
	if err := peer.Send(ctx, tagOffer, offer); err != nil {
		return nil, err
	}
	bar := newBar(os.Stderr, size)
	defer bar.close()
	hash, buf := sha256.New(), make([]byte, chunk)
	for left := size; left > 0; left -= chunk {
		part := buf[:min(left, chunk)]
		if _, err := io.ReadFull(file, part); err != nil {
			return nil, fmt.Errorf("reading %s: %w", name, err)
		}
		hash.Write(part)
		// A large Send waits for its receive, so a slow disk there holds us back.
		if err := peer.Send(ctx, tagData, part); err != nil {
			return nil, err
		}
		bar.add(len(part))
	}
	digest = hash.Sum(nil)
	return digest, peer.Send(ctx, tagDigest, digest)
}
