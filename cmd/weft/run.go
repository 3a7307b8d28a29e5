package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/job"
)

func init() { subcommands = append(subcommands, newRun) }

// launcher is the ranks of one program on this host.
type launcher struct {
	ranks     int
	keepGoing bool
	noLabel   bool
	restarts  int
	grace     time.Duration
	stdout    io.Writer
	stderr    io.Writer

	args    []string
	env     []string
	family  *family
	monitor *job.Monitor
	in      rankInput
	out     *rankOutput
	endings chan ending
	running sync.WaitGroup
}

func newRun() *cobra.Command {
	var j launcher
	cmd := &cobra.Command{
		Use:   "run -n RANKS PROGRAM [ARG...]",
		Short: "Run the ranks of a program on this host",
		Long: `Run starts RANKS copies of a program, which find each other with weft.Join.
Each line of output is labelled with its rank, rank 0 gets the standard input,
and signals are passed on. When a rank fails, the others are ended, and its exit
status is the command's. No process is left behind.

With --restarts, a rank that fails is started again, and the others go on. They take
it back with Group.Grow, or fail too and are started again in their turn.

If the command was started to ignore SIGHUP or SIGINT, as by nohup, it and the ranks
go on ignoring that. On Linux no descendant outlives the job. If the command itself
is killed, so are all that stayed in its process group.

Lines of different ranks never mix. A prompt or a progress bar shows after 50 ms. If
another rank then writes, the unfinished line is ended: at once if it has a carriage
return, and otherwise after a second in which it has grown by less than 64 KiB. With
--no-label, a rank's last line stays unfinished if the rank leaves it so. If output
cannot be written, the job is ended and the status is 1.`,
		Example: "  weft run -n 4 ./heat -size 256",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name the program to run, as in: weft run -n 4 ./program")
			}
			j.stdout, j.stderr = cmd.OutOrStdout(), cmd.ErrOrStderr()
			return j.run(args)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.IntVarP(&j.ranks, "ranks", "n", 0, "how many processes to start")
	flags.BoolVar(&j.keepGoing, "keep-going", false, "let the other ranks go on when one fails")
	flags.IntVar(&j.restarts, "restarts", 0, "how many times each rank is started again after it fails")
	flags.BoolVar(&j.noLabel, "no-label", false, "do not put the rank before each line")
	flags.DurationVar(&j.grace, "grace", 2*time.Second, "after a failure or an interrupt, how long ranks have before each harsher signal")
	return cmd
}

type ending struct {
	rank     int
	restarts int // that the rank had had
	state    *os.ProcessState
}

const maxRestarts = 1 << 16

func (j *launcher) run(args []string) (err error) {
	if j.ranks < 1 || j.ranks > job.MaxRanks {
		return fmt.Errorf("-n must give a number of ranks from 1 to %d", job.MaxRanks)
	}
	if j.restarts < 0 || j.restarts > maxRestarts {
		return fmt.Errorf("--restarts must be from 0 to %d", maxRestarts)
	}
	port, err := job.ReservePort()
	if err != nil {
		return fmt.Errorf("finding a port for rank 0: %w", err)
	}
	defer holdPort(port)()
	j.monitor, err = job.NewMonitor()
	if err != nil {
		return fmt.Errorf("listening for the ranks: %w", err)
	}
	defer j.monitor.Close()
	j.args, j.env = args, append(job.Environ(j.ranks, port), j.monitor.Environ(j.restarts)...)

	signals := make(chan os.Signal, 8)
	for _, s := range forwarded {
		if !signal.Ignored(s) { // as by nohup; the ranks then ignore it too
			signal.Notify(signals, s)
		}
	}
	defer signal.Stop(signals)
	j.out = newRankOutput(j.stdout, j.stderr)
	defer func() {
		if lost := j.out.finish(); lost != nil && err == nil {
			err = lostOutput(lost)
		}
	}()
	j.family, err = newFamily()
	if err != nil {
		return err
	}
	defer j.family.end()

	j.endings = make(chan ending, j.ranks)
	defer j.running.Wait()
	defer j.family.signal(os.Kill)
	for rank := range j.ranks {
		if err := j.start(rank, 0); err != nil {
			return err
		}
	}
	return j.supervise(signals)
}

func lostOutput(err error) error { return fmt.Errorf("the job's output is lost: %w", err) }

func (j *launcher) start(rank, restarts int) error {
	cmd := exec.Command(j.args[0], j.args[1:]...)
	cmd.Env = append(slices.Clip(j.env),
		"RANK="+strconv.Itoa(rank), "LOCAL_RANK="+strconv.Itoa(rank), "WEFT_RESTART_COUNT="+strconv.Itoa(restarts))
	if err := j.connectAndStart(cmd, rank); err != nil {
		return &exitError{127, fmt.Errorf("starting rank %d: %w", rank, err)}
	}
	j.running.Go(func() {
		_ = cmd.Wait() // the state tells all
		j.endings <- ending{rank, restarts, cmd.ProcessState}
	})
	return nil
}

func (j *launcher) connectAndStart(cmd *exec.Cmd, rank int) error {
	label := fmt.Sprintf("[%*d] ", len(strconv.Itoa(j.ranks-1)), rank)
	if j.noLabel {
		label = ""
	}
	raw := j.noLabel && j.ranks == 1
	stdout, err := j.out.pipe(j.out.stdout, label, raw)
	if err != nil {
		return err
	}
	defer stdout.Close()
	cmd.Stdout, cmd.Stderr = stdout, stdout
	// One pipe keeps the order of the two, as a terminal would.
	if j.out.stdout.turn != j.out.stderr.turn {
		stderr, err := j.out.pipe(j.out.stderr, label, raw)
		if err != nil {
			return err
		}
		defer stderr.Close()
		cmd.Stderr = stderr
	}
	if rank == 0 {
		// Through a pipe, because a terminal stops a reader outside its foreground group.
		stdin, err := cmd.StdinPipe()
		if err != nil {
			return err
		}
		j.in.feed(stdin, j.restarts)
	}
	return j.family.start(cmd)
}

// supervise waits for every rank. After a failure the others first have time to
// notice and say so themselves, then get SIGTERM, and then SIGKILL.
func (j *launcher) supervise(signals <-chan os.Signal) (result error) {
	var escalate <-chan time.Time // set once the job is ending
	harsher := os.Signal(syscall.SIGTERM)
	endIn := func(d time.Duration) {
		if escalate == nil {
			escalate = time.After(d)
		}
	}
	for left := j.ranks; left > 0; {
		select {
		case e := <-j.endings:
			how := fmt.Sprintf("rank %d ended with %v", e.rank, e.state)
			var failure error
			if !e.state.Success() {
				failure = &exitError{exitStatus(e.state), errors.New(how)}
			}
			if failure != nil && e.restarts < j.restarts && escalate == nil {
				j.out.say(fmt.Sprintf("%s; starting it again (%d of %d)", how, e.restarts+1, j.restarts))
				failure = j.start(e.rank, e.restarts+1)
				if failure == nil {
					continue
				}
			}
			left--
			j.monitor.Ended(e.rank, how)
			result = cmp.Or(result, failure)
			if failure != nil && j.keepGoing && left > 0 && escalate == nil {
				j.out.say(how + "; the others go on")
			} else if failure != nil {
				endIn(j.grace)
			}
		case err := <-j.out.failed:
			result = cmp.Or(result, lostOutput(err))
			endIn(0)
		case s := <-signals:
			j.family.signal(s)
			if s == os.Interrupt || s == syscall.SIGTERM || s == syscall.SIGHUP || s == syscall.SIGQUIT {
				endIn(j.grace)
			}
		case <-escalate:
			j.family.signal(harsher)
			escalate, harsher = time.After(j.grace), os.Kill
		}
	}
	return result
}

// exitStatus is the status that a shell would give.
func exitStatus(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}
