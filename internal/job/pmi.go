package job

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"

	"github.com/weft/weft/internal/fault"
)

// pmi is a Store that speaks version 1 of the Process Management Interface: one line of
// key=value words each way. Slurm's pmi2 plug-in answers it too.
type pmi struct {
	requests io.Writer
	lines    *bufio.Scanner
	hangUp   func() // may be nil
	claim    *claim // the rank and size, unless the launcher is to be asked
	store    string // the name of the job's key-value space
	err      error  // the first failure, after which calls do nothing
}

// storeUsed guards PMI's descriptor, whose number means something else once closed.
var storeUsed atomic.Bool

var errStoreUsed = fmt.Errorf("%w: a PMI or PMIx launcher lets a process join once; use Split for more groups", fault.Invalid)

// fromPMI starts a rank of the job whose launcher is at PMI_FD or PMI_PORT.
func fromPMI(ctx context.Context, c claim, open opener) (*member, error) {
	if storeUsed.Swap(true) {
		return nil, errStoreUsed
	}
	conn, err := dialPMI(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	p := &pmi{requests: conn, lines: bufio.NewScanner(conn)}
	if getenv("PMI_FD") != "" {
		p.claim = &c
	}
	m, err := exchange(p, open)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return m, err
}

func dialPMI(ctx context.Context) (net.Conn, error) {
	if fd := getenv("PMI_FD"); fd != "" {
		conn, err := inherited(fd)
		if err != nil {
			return nil, fmt.Errorf("%w: PMI_FD=%.40q is not a launcher's socket (%w): start the program so that it inherits that descriptor, %s",
				fault.Invalid, fd, err, orAlone)
		}
		return conn, nil
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", getenv("PMI_PORT"))
	if err != nil {
		return nil, fmt.Errorf("reaching the launcher at PMI_PORT: %w", err)
	}
	return conn, nil
}

// Open learns the rank and size: from variables, or on a shared port by asking.
func (p *pmi) Open() (rank, size int, name string, err error) {
	if p.claim != nil {
		rank, size = p.claim.rank, p.claim.size
	} else {
		p.call("cmd=initack pmiid="+getenv("PMI_ID"), "initack")
		sizeText, rankText := p.read("set")["size"], p.read("set")["rank"]
		p.read("set")
		if _, err := fmt.Sscan(rankText+" "+sizeText, &rank, &size); err != nil && p.err == nil {
			p.err = fmt.Errorf("%w: the launcher says that this is rank %.20q of %.20q", fault.Protocol, rankText, sizeText)
		}
	}
	p.call("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init")
	p.store = p.call("cmd=get_my_kvsname", "my_kvsname")["kvsname"]
	if p.err != nil {
		return 0, 0, "", p.Close()
	}
	return rank, size, p.store, nil
}

func (p *pmi) Put(key, value string) {
	p.call("cmd=put kvsname="+p.store+" key="+key+" value="+value, "put_result")
}

func (p *pmi) Fence() { p.call("cmd=barrier_in", "barrier_out") }

func (p *pmi) Get(_ int, key string) string {
	return p.call("cmd=get kvsname="+p.store+" key="+key, "get_result")["value"]
}

func (p *pmi) Close() error {
	p.call("cmd=finalize", "finalize_ack")
	if p.hangUp != nil {
		p.hangUp()
	}
	return p.err
}

func parseWords(line string) map[string]string {
	words := map[string]string{}
	for word := range strings.FieldsSeq(line) {
		key, value, _ := strings.Cut(word, "=")
		words[key] = value
	}
	return words
}

func (p *pmi) call(request, answer string) map[string]string {
	if p.err == nil {
		if _, err := io.WriteString(p.requests, request+"\n"); err != nil {
			p.err = fmt.Errorf("writing to the launcher: %w", err)
		}
	}
	return p.read(answer)
}

func (p *pmi) read(answer string) map[string]string {
	if p.err != nil {
		return nil
	}
	if !p.lines.Scan() {
		p.err = fmt.Errorf("waiting for the launcher's %s: %w", answer, cmp.Or(p.lines.Err(), errors.New("it hung up")))
		return nil
	}
	words := parseWords(p.lines.Text())
	if words["cmd"] != answer || cmp.Or(words["rc"], "0") != "0" {
		delete(words, "value") // it may hold the secret
		p.err = fmt.Errorf("%w: the launcher's answer is not a successful %s: %.100q", fault.Protocol, answer, words)
	}
	return words
}
