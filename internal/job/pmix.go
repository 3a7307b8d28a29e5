package job

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/fault"
)

// PMIx has no stable protocol, only a C library, and a program must be able to do without
// the system's loader. So there are three ways to start under a launcher that serves PMIx:
//
//  1. The program imports launcher/pmix, which loads the library.
//  2. Every rank is on this host. The launcher's variables then say enough.
//  3. The weft command is on the PATH. It loads the library, and answers PMI in its place.

// LoadPMIx is set by package launcher/pmix. Its error wraps ErrNoPMIx.
var LoadPMIx func() (Store, error)

// ErrNoPMIx says that PMIx cannot be used, and that nothing has been said to its server.
var ErrNoPMIx = fault.Errorf(fault.Invalid, "the launcher offers PMIx, which cannot be used")

// RelayCommand is the subcommand of weft that runs Relay.
const RelayCommand = "pmix-relay"

func offersPMIx() bool {
	return getenv("PMIX_RANK") != "" && getenv("PMIX_NAMESPACE") != "" &&
		slices.ContainsFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "PMIX_SERVER_URI") })
}

// servedByPMIx reports whether PMIx is the way to the other ranks of c's launch.
func (c claim) servedByPMIx() bool {
	return offersPMIx() && (c.size == unknown || c.size > 1 && getenv("MASTER_ADDR") == "" && getenv("PMIX_RANK") == strconv.Itoa(c.rank))
}

func (c claim) onOneHost() bool {
	return c.launcher.local != "" && getenv(c.launcher.local) == strconv.Itoa(c.size)
}

func fromPMIx(ctx context.Context, c claim, open opener) (*member, error) {
	if storeUsed.Load() {
		return nil, errStoreUsed
	}
	var s Store
	var err error
	switch {
	case LoadPMIx != nil:
		s, err = LoadPMIx()
	case c.onOneHost():
		err = ErrNoPMIx
	default:
		s, err = startRelay(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: with %s, %w. Install libpmix, and either import github.com/weft/weft/launcher/pmix "+
			"or put the weft command on every host's PATH; or %s", fault.Invalid, c.source, err, setAll)
	}
	storeUsed.Store(true)
	m, err := exchange(&interruptible{ctx: ctx, inner: s}, open)
	if err == nil && c.size != unknown && m.size != c.size {
		err = fmt.Errorf("%w: %s and PMIx, which has %d ranks, describe different jobs: %s", fault.Invalid, c.source, m.size, setAll)
	}
	return m, err
}

// interruptible is a Store whose Fence ends with a context. A call into C cannot be cut
// short, so it is left to run, and the Store is not used again.
type interruptible struct {
	ctx       context.Context
	inner     Store
	abandoned bool
}

func (s *interruptible) Open() (rank, size int, name string, err error) { return s.inner.Open() }

func (s *interruptible) Put(key, value string) {
	if !s.abandoned {
		s.inner.Put(key, value)
	}
}

func (s *interruptible) Fence() {
	if s.abandoned {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.inner.Fence()
	}()
	select {
	case <-done:
	case <-s.ctx.Done():
		s.abandoned = true
	}
}

func (s *interruptible) Get(rank int, key string) string {
	if s.abandoned {
		return ""
	}
	return s.inner.Get(rank, key)
}

func (s *interruptible) Close() error {
	if s.abandoned {
		return context.Cause(s.ctx)
	}
	return s.inner.Close()
}

// relayReady is the relay's first line, if it has loaded the library.
const relayReady = "cmd=ready"

func startRelay(ctx context.Context) (Store, error) {
	cmd := exec.CommandContext(ctx, "weft", RelayCommand)
	var complaint strings.Builder
	cmd.Stderr = &complaint
	input, inErr := cmd.StdinPipe()
	output, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, fmt.Errorf("%w: %s", ErrNoPMIx, err.Error())
	}
	r := &pmi{requests: input, lines: bufio.NewScanner(output)}
	if !r.lines.Scan() || r.lines.Text() != relayReady {
		input.Close()
		_ = cmd.Process.Kill() // it may be some other program of that name
		_ = cmd.Wait()         // its words say more
		return nil, fmt.Errorf("%w: %s says %.300q", ErrNoPMIx, cmd.Path, strings.TrimSpace(complaint.String()))
	}
	r.hangUp = func() {
		input.Close()
		_ = cmd.Wait() // its answers have said how it went
	}
	return r, nil
}

// Relay answers the PMI requests of its parent from a Store.
func Relay(s Store, requests io.Reader, answers io.Writer) error {
	fmt.Fprintln(answers, relayReady)
	var name string
	for lines := bufio.NewScanner(requests); lines.Scan(); {
		answer, words := "", parseWords(lines.Text())
		switch key := words["key"]; words["cmd"] {
		case "initack":
			rank, size, job, err := s.Open()
			if err != nil {
				fmt.Fprintln(answers, "cmd=initack", outcome(err))
				return err
			}
			name, answer = digest(job), fmt.Sprintf("initack\ncmd=set size=%d\ncmd=set rank=%d\ncmd=set debug=0", size, rank)
		case "init":
			answer = "response_to_init"
		case "get_my_kvsname":
			answer = "my_kvsname kvsname=" + name
		case "put":
			s.Put(key, words["value"])
			answer = "put_result"
		case "barrier_in":
			s.Fence()
			answer = "barrier_out"
		case "get":
			rank, _ := strconv.Atoi(key[strings.LastIndexByte(key, '-')+1:])
			answer = "get_result value=" + s.Get(rank, key)
		case "finalize":
			answer = "finalize_ack " + outcome(s.Close())
		}
		if _, err := fmt.Fprintln(answers, "cmd="+answer); err != nil {
			return err
		}
	}
	return nil
}

func outcome(err error) string {
	if err != nil {
		return "rc=-1 msg=" + strings.Join(strings.Fields(err.Error()), "_")
	}
	return "rc=0"
}
