package faulttest

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/testing/testenv"
)

// sharedDirectory returns one whose path is short enough for sockets, and open to other users.
func (s stage) sharedDirectory(mode fs.FileMode) string {
	dir, err := os.MkdirTemp("", "weft")
	s.check(err)
	s.Cleanup(func() { os.RemoveAll(dir) })
	s.check(os.Chmod(dir, mode))
	return dir
}

// mapsARegionOf checks that near reaches p by shm, and maps its memory.
func (s stage) mapsARegionOf(near side, p *process) {
	s.Helper()
	p.talks(near)
	key, got := p.must("Expose", Order{Batch: Batch{Tag: 5, Size: 1 << 20}, Mapped: true}).Key, make([]byte, 1<<20)
	for range 2 {
		s.check(near.try(request{verb: read, key: key, buf: got}))
	}
	if stats := near.peer.(*weft.Peer).Stats(); stats.Path != "shm" || stats.Ways.Mapped != 1<<20 || !holds(got, 5) {
		s.Fatalf("the region was read wrong, or not mapped: %+v", stats)
	}
}

func isShm(p provider) bool { return p.name == "shm" }

func TestContainersThatShareADirectoryUseShm(t *testing.T) {
	isolated(t, isShm, func(s stage) {
		if s.api != "weft" {
			return
		}
		dir := s.sharedDirectory(0o700)
		options := Options{Provider: "shm,tcp", Address: farIP + ":7000", Secret: secret}
		p := s.openIn(s.otherHost(nearIP+"/24", farIP+"/24", "WEFT_SOCKET_DIR="+dir), options)
		var log book
		open := func(cfg weft.Config) weftEndpoint {
			cfg.Secret, cfg.Logger = []byte(secret), log.logger()
			e, err := weft.Open(cfg)
			s.check(err)
			s.Cleanup(func() { _ = e.Close() })
			return weftEndpoint{e}
		}
		s.mapsARegionOf(s.meet(open(weft.Config{SocketDir: dir, NoListen: true}), p), p)

		// Without the directory it falls back, and says so once.
		apart := open(weft.Config{NoListen: true})
		for range 2 {
			peer := s.connect(apart, p.addr).peer.(*weft.Peer)
			if stats := peer.Stats(); stats.Path != "tcp" || len(stats.Detours) != 1 || !strings.Contains(stats.Detours[0], "network namespace") {
				s.Fatalf("%+v", stats)
			}
			s.check(peer.Close())
		}
		if text := log.String(); strings.Count(text, "SocketDir") != 1 {
			s.Fatalf("the log has %q", text)
		}

		// A container with no network at all.
		alone := launch(s.ctx, s, syscall.CLONE_NEWNET|syscall.CLONE_NEWPID)
		s.openIn(alone, Options{Address: "unix://" + dir + "/alone.sock", Secret: secret})
		near := s.meet(open(weft.Config{SocketDir: dir}), alone)
		s.mapsARegionOf(near, alone)
		if !strings.HasPrefix(near.Addr(), "unix://"+dir+"/") {
			s.Errorf("an endpoint with only a SocketDir is at %s", near.Addr())
		}
	})
}

func TestAnotherUserNeedsTheFilesPermissionsAndTheSecret(t *testing.T) {
	inWeft(t, isShm, func(s stage) {
		if os.Geteuid() != 0 {
			testenv.Missing(s.T, "only root can become another user")
		}
		for _, c := range []struct {
			mode        fs.FileMode
			secret, why string
		}{{0o755, secret, "may not write"}, {0o777, "", "admits only its own user"}, {0o777, secret, ""}} {
			hub := s.open(Options{Address: "unix://" + s.sharedDirectory(c.mode) + "/hub.sock", Secret: c.secret})
			p := launch(s.ctx, s, 0, "WEFT_SECRET_FILE=none")
			p.must("Become", Order{Number: 4242})
			s.openIn(p, Options{NoListen: true, Secret: c.secret})
			_, err := p.begin("Connect", Order{Addr: hub.Addr()})()
			if c.why == "" {
				s.check(err)
				near := s.accept(hub)
				s.mapsARegionOf(near, p)
				if uid := near.peer.(*weft.Peer).Identity().UID; uid != 4242 {
					s.Errorf("the peer is user %d", uid)
				}
			} else if text := fmt.Sprint(err); !strings.Contains(text, c.why) || !strings.Contains(text, weft.ErrAuth.Error()) {
				s.Errorf("%+v: %v", c, err)
			}
		}
	})
}

func TestASocketFileHasItsDirectorysGroup(t *testing.T) {
	inWeft(t, isShm, func(s stage) {
		dir := s.sharedDirectory(0o770)
		if err := os.Chown(dir, -1, 4242); err != nil {
			testenv.Missing(s.T, "only root can give a directory to another group")
		}
		s.open(Options{Address: "unix://" + dir + "/hub.sock"})
		info, err := os.Stat(dir + "/hub.sock")
		s.check(err)
		if gid := info.Sys().(*syscall.Stat_t).Gid; gid != 4242 || info.Mode().Perm() != 0o770 {
			s.Errorf("the socket has group %d and mode %v", gid, info.Mode())
		}
	})
}

func TestASocketFileIsTakenOverOnlyFromTheDead(t *testing.T) {
	inWeft(t, isShm, func(s stage) {
		dir := s.sharedDirectory(0o700)
		file := filepath.Join(dir, "a.sock")
		at := Options{Address: "unix://" + file}
		first := s.spawn(at)
		_, err := openWeft(s.complete(at))
		s.want(err, syscall.EADDRINUSE, file)
		first.kill()
		second := s.open(at)
		s.converse(s.open(Options{}), second, at.Address)
		s.check(second.Close())
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			s.Fatalf("%v is left", left)
		}
		s.check(os.WriteFile(file, []byte("kept"), 0o600))
		for address, why := range map[string]string{
			at.Address: "not a socket", "unix://a.sock": "absolute", "unix://" + dir + "/no/a.sock": "no such file", "unix:///" + strings.Repeat("a", 107): "107 bytes",
		} {
			if _, err := weft.Open(weft.Config{Address: address}); !strings.Contains(fmt.Sprint(err), why) {
				s.Errorf("%s: %v", address, err)
			}
		}
		if _, err := weft.Open(weft.Config{Address: "unix://" + dir + "/b.sock", Provider: "tcp"}); !strings.Contains(fmt.Sprint(err), "needs the shm provider") {
			s.Error(err)
		}
	})
}
