package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/weft/weft/internal/tools/typed"
)

// A page's commands listen on fixed ports, leave servers running, and write to the checkout and
// the home directory. So each page gets a copy of the checkout, an empty home, and network, mount
// and PID namespaces of its own, which need Linux, and root or user namespaces. No outside
// network can be reached from there. The name node1 stands for another host, and leads to eth0.
const prelude = `set -euo pipefail
ip link add eth0 type veth peer name eth1
ip address add 192.0.2.1/24 dev eth0
ip address add 198.51.100.1/24 dev eth1
for interface in lo eth0 eth1; do ip link set $interface up; done
printf '127.0.0.1 localhost %s\n192.0.2.1 node1\n' $HOSTNAME >$DOCCHECK/hosts
mount --bind $DOCCHECK/hosts /etc/hosts

mkdir $DOCCHECK/{home,bin,checkout}
git ls-files -z --cached --others --exclude-standard | tar --null -T - --ignore-failed-read -c | tar -C $DOCCHECK/checkout --no-same-owner -x
cd $DOCCHECK/checkout
for name in GOCACHE GOMODCACHE GOENV; do export $name="$(go env $name)"; done
export GOFLAGS="$(go env GOFLAGS) -trimpath -buildvcs=false" GOPROXY=off GOBIN=$DOCCHECK/bin
export HOME=$DOCCHECK/home PATH=$GOBIN:$DOCCHECK/../bin:$PATH
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
unset XDG_CONFIG_HOME XDG_CACHE_HOME
`

// epilogue fails if a command in the background has, and otherwise records that the page reached its end.
// It excuses one that the page ended with SIGINT, SIGKILL or SIGTERM, or that a bare wait has
// made bash forget.
const epilogue = `for pid in ${DOCCHECK_JOBS:-}; do
	kill -0 $pid 2>/dev/null || wait $pid 2>$DOCCHECK/wait || case $? in
	130 | 137 | 143) ;;
	*) grep -q ": wait: " $DOCCHECK/wait || { echo "a command in the background failed" >&2; exit 1; } ;;
	esac
done
: >$DOCCHECK/end
`

// pageTimeout leaves time to build a shared library with a cold cache.
const pageTimeout = 5 * time.Minute

type sandbox struct {
	dir   string
	built bool // bin has the weft command
}

func newSandbox() (*sandbox, error) {
	dir, err := os.MkdirTemp("", "weft-doc")
	return &sandbox{dir: dir}, err
}

// run runs the steps of a page, and compares their output with what the page shows.
func (s *sandbox) run(p *page, steps []step) error {
	if !s.built {
		if _, err := typed.Go(".", "build", "-trimpath", "-ldflags=-w", "-o", filepath.Join(s.dir, "bin", "weft"), "./cmd/weft"); err != nil {
			return err
		}
		s.built = true
	}
	dir, err := os.MkdirTemp(s.dir, "")
	if err != nil {
		return err
	}
	start := time.Now()
	stderr, err := runIsolated(dir, prelude+shellOf(steps))
	fmt.Printf("%s: %.1f s\n", p.path, time.Since(start).Seconds())
	if err != nil {
		err = fmt.Errorf("%w\n%s", err, stderr)
	}
	return p.compare(steps, dir, err)
}

// shellOf has each step write its output to a file in $DOCCHECK, named after its line.
func shellOf(steps []step) string {
	var text strings.Builder
	for _, s := range steps {
		fmt.Fprintf(&text, "{\n%s} >$DOCCHECK/%d\n", s.commands, s.line)
	}
	return text.String() + epilogue
}

func runIsolated(dir, script string) (stderr []byte, err error) {
	file := filepath.Join(dir, "script")
	if err := os.WriteFile(file, []byte(script), 0o644); err != nil {
		return nil, err
	}
	args := []string{"--net", "--pid", "--mount-proc", "--kill-child", "bash", file}
	if os.Getuid() != 0 {
		args = append([]string{"--map-root-user"}, args...)
	}
	ctx, cancel := context.WithTimeout(context.Background(), pageTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "unshare", args...)
	cmd.Env = append(os.Environ(), "DOCCHECK="+dir)
	return cmd.CombinedOutput()
}

// compare reads the steps' output in dir. If the script failed, it blames the last step that began.
func (p *page) compare(steps []step, dir string, failure error) error {
	var errs []error
	line := 1
	for _, s := range steps {
		printed, err := os.ReadFile(filepath.Join(dir, strconv.Itoa(s.line)))
		if err != nil {
			break
		}
		line = s.line
		if !s.shows(string(printed)) {
			errs = append(errs, p.at(line, fmt.Errorf("it printed:\n%sand the page shows:\n%s", printed, s.output)))
		}
	}
	if _, err := os.Stat(filepath.Join(dir, "end")); err != nil && failure == nil {
		failure = errors.New("this block ends the script")
	}
	return errors.Join(append(errs, p.at(line, failure))...)
}
