package main

import (
	"bytes"
	"errors"
	"io"
	"os"
	"sync"
	"time"
)

// Lines of different ranks must not mix, so a rank's output is held until its line ends.
// But a prompt or a progress bar has no end, and a line may be longer than any buffer. So
// after a moment the start of a line is written, and the line is then open: other ranks
// wait for the rest. If that does not come, they end the line and go on.

const (
	// holdTime trades how soon a prompt shows against how often other ranks must wait.
	holdTime = 50 * time.Millisecond
	// openTime is how long a line keeps the others waiting, unless it has grown by
	// longestHeld meanwhile.
	openTime    = time.Second
	longestHeld = 64 << 10
)

// rankOutput merges what ranks write.
type rankOutput struct {
	copying        sync.WaitGroup
	stdout, stderr *outlet
	failed         chan error // has the first failure to write

	mu    sync.Mutex
	pipes map[*os.File]bool
	over  bool // every rank has ended
}

// outlet is one of the command's own outputs.
type outlet struct {
	to   io.Writer
	turn *turn
}

// turn is who may write to a file.
type turn struct {
	mu     sync.Mutex
	open   *stream       // whose line has not ended, or nil
	since  time.Time     // when that line began, or had last grown by longestHeld
	grown  int           // since then
	redraw bool          // it has a carriage return, so ending it loses nothing
	ended  chan struct{} // closed when it ends
}

// stream is one output of one rank.
type stream struct {
	*outlet
	label   string
	midLine bool // its label has been written
	afterCR bool
}

func newRankOutput(stdout, stderr io.Writer) *rankOutput {
	o := &rankOutput{
		stdout: &outlet{stdout, new(turn)}, stderr: &outlet{stderr, new(turn)},
		failed: make(chan error, 1), pipes: make(map[*os.File]bool),
	}
	if sameFile(stdout, stderr) {
		o.stderr.turn = o.stdout.turn
	}
	return o
}

func sameFile(a, b io.Writer) bool {
	var infos []os.FileInfo
	for _, w := range []io.Writer{a, b} {
		if f, ok := w.(*os.File); ok {
			if info, err := f.Stat(); err == nil {
				infos = append(infos, info)
			}
		}
	}
	return len(infos) == 2 && os.SameFile(infos[0], infos[1])
}

// pipe returns a file for a rank to write to. With raw, the bytes pass as they come.
func (o *rankOutput) pipe(to *outlet, label string, raw bool) (*os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.pipes[r] = true
	o.copying.Go(func() {
		if err := o.copy(&stream{outlet: to, label: label}, r, raw); err != nil {
			select {
			case o.failed <- err:
			default:
			}
		}
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.pipes, r)
		r.Close()
	})
	return w, nil
}

func (o *rankOutput) copy(s *stream, from *os.File, raw bool) error {
	buf, held := make([]byte, 512), 0
	var due time.Time // when what is held must be written
	for {
		n, over, err := o.read(from, buf[held:], due)
		held += n
		if held == len(buf) && len(buf) < longestHeld {
			buf = append(buf, make([]byte, len(buf))...)
		}
		timedOut := errors.Is(err, os.ErrDeadlineExceeded)
		ended := err != nil && (!timedOut || over)
		whole := bytes.LastIndexByte(buf[:held], '\n') + 1
		if raw || err != nil || whole == 0 && (held == len(buf) || s.midLine) {
			whole = held
		}
		if raw {
			_, err = s.to.Write(buf[:whole])
		} else {
			err = s.write(buf[:whole], ended)
		}
		if err != nil && (whole > 0 || !raw) {
			return err
		}
		if ended {
			return nil
		}
		held = copy(buf, buf[whole:held])
		if held == 0 {
			due = time.Time{}
		} else if whole > 0 || due.IsZero() {
			due = time.Now().Add(holdTime)
		}
	}
}

// read reads until due, if that is set. Once the job is over, it waits only a second, since
// a process that has outlived the job may hold the pipe open.
func (o *rankOutput) read(from *os.File, into []byte, due time.Time) (n int, over bool, err error) {
	o.mu.Lock()
	over = o.over
	if over {
		due = time.Now().Add(time.Second)
	}
	_ = from.SetReadDeadline(due) // where pipes have none, a prompt waits for its line to end
	o.mu.Unlock()
	n, err = from.Read(into)
	return n, over, err
}

// write writes text, with a label before each line. last says that no more will come.
func (s *stream) write(text []byte, last bool) error {
	t := s.turn
	t.mu.Lock()
	defer t.mu.Unlock()
	var out []byte
	if len(text) > 0 && t.await(s) {
		out = append(out, '\n')
	}
	if t.open != s {
		s.midLine, s.afterCR = false, false
	}
	for rest := text; len(rest) > 0; {
		// A carriage return starts the line again, unless it is the first half of CR LF.
		if !s.midLine || s.afterCR && rest[0] != '\n' {
			out = append(out, s.label...)
		}
		end := bytes.IndexAny(rest, "\r\n") + 1
		if end == 0 {
			end = len(rest)
		}
		out, s.midLine, s.afterCR = append(out, rest[:end]...), rest[end-1] != '\n', rest[end-1] == '\r'
		rest = rest[end:]
	}
	if last && s.midLine && s.label != "" {
		out = append(out, '\n')
	}
	if t.open == s && (last || bytes.IndexByte(text, '\n') >= 0) {
		t.endLine()
	}
	if s.midLine && !last {
		t.extend(s, text[bytes.LastIndexByte(text, '\n')+1:])
	}
	if len(out) == 0 {
		return nil
	}
	start := time.Now()
	_, err := s.to.Write(out)
	t.since = t.since.Add(time.Since(start)) // a slow reader is no fault of the line's
	return err
}

// await waits until s may write, and reports whether it must first end another's line.
func (t *turn) await(s *stream) (interrupts bool) {
	for t.open != nil && t.open != s {
		left, ended := openTime-time.Since(t.since), t.ended
		if left <= 0 || t.redraw {
			t.endLine()
			return true
		}
		t.mu.Unlock()
		select {
		case <-ended:
		case <-time.After(left):
		}
		t.mu.Lock()
	}
	return false
}

func (t *turn) extend(s *stream, text []byte) {
	if t.open != s {
		t.open, t.since, t.grown, t.redraw, t.ended = s, time.Now(), 0, false, make(chan struct{})
	}
	t.grown += len(text)
	if t.grown >= longestHeld {
		t.since, t.grown = time.Now(), 0
	}
	t.redraw = t.redraw || len(text) < longestHeld && bytes.IndexByte(text, '\r') >= 0
}

func (t *turn) endLine() {
	t.open = nil
	close(t.ended)
}

// say writes a line of the command's own, among those of the ranks.
func (o *rankOutput) say(line string) {
	o.copying.Go(func() {
		_ = (&stream{outlet: o.stderr}).write([]byte("weft run: "+line+"\n"), true) // the status says it too
	})
}

// finish waits for the last lines, and returns the first failure to write.
func (o *rankOutput) finish() error {
	o.mu.Lock()
	o.over = true
	for r := range o.pipes {
		_ = r.SetReadDeadline(time.Now()) // as in read
	}
	o.mu.Unlock()
	o.copying.Wait()
	select {
	case err := <-o.failed:
		return err
	default:
		return nil
	}
}
