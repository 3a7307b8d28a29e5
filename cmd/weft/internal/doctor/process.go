package doctor

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/inspect"
)

// Inspect asks a running process what its endpoints are waiting for. If that fails, the
// Finding says why.
func Inspect(pid int) (all []weft.Pending, failure *Finding) {
	err := inspect.Ask(pid, &all)
	remedy := "check that the process is running"
	switch {
	case err == nil:
		return all, nil
	case errors.Is(err, os.ErrPermission):
		remedy = "run this as that process's user, or as root"
	case errors.Is(err, os.ErrDeadlineExceeded):
		remedy = fmt.Sprintf("it is stopped, frozen or in a debugger; kill -CONT %d resumes a stopped one", pid)
	case errors.Is(err, inspect.ErrElsewhere):
		remedy = fmt.Sprintf("run this there, as with nsenter -n -t %d", pid)
	case errors.Is(err, inspect.ErrNoEndpoint):
		remedy = "name the process that calls Open or Join, not its launcher; for package ofi and the plug-in, use FI_HOOK=debug"
	case errors.Is(err, errors.ErrUnsupported):
		remedy = "outside Linux, import package weftdebug and ask over HTTP"
	}
	f := found("process", "%d does not answer: %v", pid, err).but(Fail, remedy)
	return nil, &f
}

// Describe returns a table of an endpoint's pending items. It quotes what a peer may have written.
func Describe(p weft.Pending) string {
	var text strings.Builder
	fmt.Fprintf(&text, "endpoint %q", p.Addr)
	if p.Rank >= 0 {
		fmt.Fprintf(&text, ", rank %d", p.Rank)
	}
	fmt.Fprintf(&text, ": %d waiting, %d held\n", len(p.Waiting), len(p.Held))
	const row = "  %-10s %-24s %-5s %-10s %-10s %-9s %s\n"
	for i, it := range append(p.Waiting, p.Held...) {
		if i == 0 {
			fmt.Fprintf(&text, row, "OPERATION", "PEER", "RANK", "TAG", "BYTES", "AGE", "WHY")
		}
		peer, rank, tag, why := plain(it.Peer), "-", fmt.Sprint(it.Tag), plain(it.Reason)
		if it.Peer == "" {
			peer = "anyone"
		}
		if it.Rank >= 0 {
			rank = fmt.Sprint(it.Rank)
		}
		if it.Ignore != 0 {
			tag = fmt.Sprintf("%#x/%#x", uint64(it.Tag), uint64(it.Ignore))
		}
		if len(it.Missing) > 0 {
			why = fmt.Sprint("ranks ", it.Missing, " are missing")
		}
		fmt.Fprintf(&text, row, plain(it.Op), peer, rank, tag, fmt.Sprint(it.Len), it.Age.Round(100*time.Millisecond), why)
	}
	if p.Incomplete {
		text.WriteString("  and more\n")
	}
	return text.String()
}

func plain(s string) string { return strings.Trim(fmt.Sprintf("%q", s), `"`) }
