package inspect

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/weft/weft/internal/connect/admit"
	"github.com/weft/weft/internal/connect/forkmark"
)

// The process listens on an abstract Unix socket, which leaves nothing behind. It reads
// nothing there: it writes its reports, as a JSON array, to its own user or to root. The
// name is random, so that nobody can take it first, and is found among the process's
// descriptors.

const (
	namePrefix = "@weft-pending/"
	// timeout bounds one answer, at both ends.
	timeout = 5 * time.Second
	// maxAnswer bounds what Ask reads.
	maxAnswer = 1 << 30
)

// serve returns nil if a sandbox forbids the socket, which costs only this view.
func serve() io.Closer {
	l, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: namePrefix + rand.Text()})
	if err != nil {
		return nil
	}
	forkmark.Socket(l)
	go func() {
		for {
			c, err := l.AcceptUnix()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil: // as when descriptors have run out
				time.Sleep(100 * time.Millisecond)
			default:
				answer(c)
			}
		}
	}()
	return l
}

func answer(c *net.UnixConn) {
	defer c.Close()
	if uid, _, err := admit.Process(c); err == nil && (uid == os.Geteuid() || uid == 0) {
		_ = c.SetDeadline(time.Now().Add(timeout))
		_ = json.NewEncoder(c).Encode(Reports()) // the reader finds it cut short
	}
}

// Ask decodes the reports of another process into a slice.
func Ask(pid int, into any) error {
	name, err := socketOf(pid)
	if err != nil {
		return err
	}
	c, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: name})
	if err != nil {
		return fmt.Errorf("%w: %w", ErrElsewhere, err)
	}
	defer c.Close()
	if _, owner, err := admit.Process(c); err != nil || owner != pid {
		return ErrElsewhere
	}
	_ = c.SetDeadline(time.Now().Add(timeout))
	err = json.NewDecoder(io.LimitReader(c, maxAnswer)).Decode(into)
	if errors.Is(err, io.EOF) {
		return os.ErrPermission
	}
	return err
}

func socketOf(pid int) (string, error) {
	dir := fmt.Sprintf("/proc/%d/", pid)
	fds, err := os.ReadDir(dir + "fd")
	if err != nil {
		return "", err
	}
	sockets, err := os.ReadFile(dir + "net/unix")
	if err != nil {
		return "", err
	}
	names := map[string]string{} // by what a descriptor's link says
	for line := range strings.Lines(string(sockets)) {
		if f := strings.Fields(line); len(f) == 8 && strings.HasPrefix(f[7], namePrefix) {
			names["socket:["+f[6]+"]"] = f[7]
		}
	}
	for _, fd := range fds {
		if target, _ := os.Readlink(dir + "fd/" + fd.Name()); names[target] != "" {
			return names[target], nil
		}
	}
	return "", ErrNoEndpoint
}
