package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/testing/testprog"
)

func TestMain(m *testing.M) { testprog.Main(m, main) }

func check(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func startReceiver(t *testing.T, dir string) (receiver *testprog.Process, address string) {
	t.Setenv("WEFT_SECRET", "open sesame, open sesame")
	t.Setenv("FI_PROVIDER", "tcp") // as between hosts
	receiver = testprog.Start(t, "receive", "-listen", "127.0.0.1:0", dir)
	return receiver, receiver.Expect("listening on ")
}

func holds(t *testing.T, dir string, files int) {
	t.Helper()
	if entries, err := os.ReadDir(dir); err != nil || len(entries) != files {
		t.Fatalf("the directory holds %v, %v", entries, err)
	}
}

func TestAFileArrivesOnceAndOnlyWithTheSecret(t *testing.T) {
	for _, size := range []int{0, 2*chunk + 7} {
		data, from, dir := bytes.Repeat([]byte("0123456"), size/7), filepath.Join(t.TempDir(), "a file"), t.TempDir()
		check(t, os.WriteFile(from, data, 0o600))
		receiver, address := startReceiver(t, dir)
		t.Setenv("WEFT_SECRET", "a wrong guess at the secret")
		stranger := testprog.Start(t, "send", from, address)
		stranger.Expect("authentication failed")
		stranger.Exits(1)

		t.Setenv("WEFT_SECRET", "open sesame, open sesame")
		sender := testprog.Start(t, "send", from, address)
		sender.Expect("#] 100%")
		for _, p := range []*testprog.Process{sender, receiver} {
			p.Expect(fmt.Sprintf("%x", sha256.Sum256(data)))
			p.Exits(0)
		}

		check(t, os.WriteFile(from, append(data, '!'), 0o600))
		receiver, address = startReceiver(t, dir)
		sender = testprog.Start(t, "send", from, address)
		sender.Expect("that name is taken")
		sender.Exits(1)
		receiver.Exits(1)
		if got, err := os.ReadFile(filepath.Join(dir, "a file")); err != nil || !bytes.Equal(got, data) {
			t.Fatalf("the copy has %d bytes of %d, or other ones: %v", len(got), len(data), err)
		}
		if info, err := os.Stat(filepath.Join(dir, "a file")); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
			t.Errorf("the copy of a private file is %v, %v", info.Mode(), err)
		}
		holds(t, dir, 1)
	}
}

// sendData follows the offer of four bytes.
func sendData(ctx context.Context, peer *weft.Peer, digest []byte) error {
	key := []weft.Key{0}
	if _, err := peer.Recv(ctx, tagGrant, weft.BytesOf(key)); err != nil {
		return err
	}
	return errors.Join(peer.StartWriteAt(key[0], 0, []byte("data"), weft.Notice{Tag: tagChunk}).Wait(ctx), peer.Send(ctx, tagDigest, digest))
}

func TestAFailedCopyLeavesNothing(t *testing.T) {
	for _, c := range []struct{ name, digest, want string }{
		{"file", "wrong", "the checksums differ"},
		{"file", "", "peer lost"},
		{"../file", "", "not a plain name"},
		{"sub/file", "", "not a plain name"},
		{"link/", "", "not a plain name"},
		{"link", "", "that name is taken"},
	} {
		outer := t.TempDir()
		dir := filepath.Join(outer, "inner")
		check(t, os.MkdirAll(filepath.Join(dir, "sub"), 0o700))
		if err := os.Symlink(filepath.Join(outer, "file"), filepath.Join(dir, "link")); err != nil {
			t.Skip(err)
		}
		receiver, address := startReceiver(t, dir)
		e, err := weft.Open(weft.Config{})
		check(t, err)
		peer, err := e.Connect(t.Context(), address)
		check(t, err)
		check(t, peer.Send(t.Context(), tagOffer, append(binary.LittleEndian.AppendUint64(nil, 4), c.name...)))
		if c.digest != "" {
			check(t, sendData(t.Context(), peer, []byte(c.digest)))
		}
		e.Close()
		receiver.Expect(c.want)
		receiver.Exits(1)
		holds(t, dir, 2)
		holds(t, filepath.Join(dir, "sub"), 0)
		holds(t, outer, 1)
	}
}
