package xnet_test

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft/internal/testing/testenv"
	"github.com/weft/weft/ofi"
)

// build is a libfabric, and a kind of endpoint that it has.
type build struct{ version, provider, kind string }

var builds = []build{
	{"2.6", "tcp", "rdm"}, {"2.6", "tcp", "msg"},
	{"1.17", "net", "rdm"}, {"1.17", "net", "msg"}, {"1.17", "tcp", "msg"},
}

var scratch string

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // each peer of libfabric 1.17 sleeps as it starts
	code := m.Run()
	os.RemoveAll(scratch)
	os.Exit(code)
}

var compile = sync.OnceValues(func() (path string, err error) {
	scratch, err = os.MkdirTemp("", "xnet")
	if err != nil {
		return "", err
	}
	path = filepath.Join(scratch, "peer")
	if out, err := exec.Command("cc", "-O2", "-o", path, "testdata/peer.c", "-lfabric").CombinedOutput(); err != nil {
		return "", fmt.Errorf("the peer needs a C compiler and libfabric's headers: %w: %s", err, out)
	}
	return path, nil
})

// stage is one test against one build.
type stage struct {
	*testing.T
	build
	ctx context.Context
}

func against(t *testing.T, kinds string, test func(stage)) {
	t.Parallel()
	for _, b := range builds {
		if strings.Contains(kinds, b.kind) {
			t.Run(b.version+"-"+b.provider+"-"+b.kind, func(t *testing.T) {
				t.Parallel()
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				test(stage{t, b, ctx})
			})
		}
	}
}

func (s stage) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// foreign is a process of testdata/peer.c.
type foreign struct {
	stage
	cmd  *exec.Cmd
	in   io.Writer
	out  *bufio.Scanner
	addr string
}

func (s stage) foreign() *foreign { s.Helper(); return s.foreignAs(nil) }

// foreignAs starts a process of another user, or with nil of this one.
func (s stage) foreignAs(user *syscall.Credential) *foreign {
	s.Helper()
	path, err := compile()
	if err != nil {
		testenv.Missing(s, err.Error())
	}
	cmd := exec.CommandContext(s.ctx, path, s.provider, s.kind)
	cmd.Env = append(os.Environ(), "FI_PROVIDER="+strings.ReplaceAll(s.provider, ";", ","))
	if s.version == "2.6" {
		cmd.Env = append(cmd.Env, testenv.Libfabric2(s))
	}
	if user != nil {
		s.check(os.Chmod(scratch, 0o755))
		cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: user}
	}
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe() // Start fails if these did
	var complaints strings.Builder
	cmd.Stderr = &complaints
	s.check(cmd.Start())
	f := &foreign{stage: s, cmd: cmd, in: in, out: bufio.NewScanner(out)}
	s.Cleanup(func() {
		f.kill()
		if s.Failed() {
			s.Log(complaints.String())
		}
	})
	f.out.Scan()
	port, version, _ := strings.Cut(f.out.Text(), " ")
	f.addr = "127.0.0.1:" + port
	if version != s.version {
		testenv.Missing(s, fmt.Sprintf("this needs libfabric %s with its %s provider, and found %q", s.version, s.provider, version))
	}
	return f
}

func (f *foreign) kill() {
	_ = f.cmd.Process.Kill()
	_ = f.cmd.Wait()
}

// tell gives an order, and does not wait for its answer.
func (f *foreign) tell(words ...any) { fmt.Fprintln(f.in, words...) }

func (f *foreign) answer() string {
	f.Helper()
	if !f.out.Scan() {
		f.Fatal("the peer has ended, or was too slow")
	}
	return f.out.Text()
}

func (f *foreign) answers(words ...any) {
	f.Helper()
	if got, want := f.answer(), strings.TrimSpace(fmt.Sprintln(words...)); got != want {
		f.Fatalf("the peer says %q, not %q", got, want)
	}
}

func (f *foreign) do(words ...any) {
	f.Helper()
	f.tell(words...)
	f.answers("ok")
}

// job is an operation of either side.
type job struct {
	verb          string
	size          int
	seed          uint64
	word, data    uint64 // word is the tag or the key
	ack           bool
	extraSegments int
}

func (j job) words() []any {
	ack := 0
	if j.ack {
		ack = 1
	}
	return []any{j.verb, j.size, j.seed, j.word, j.data, ack, 1 + j.extraSegments}
}

// receive returns the job that takes j's message.
func (j job) receive() job {
	return job{verb: strings.Replace(j.verb, "send", "recv", 1), size: j.size, seed: j.seed, word: j.word}
}

func (f *foreign) post(j job) { f.Helper(); f.do(j.words()...) }

func (f *foreign) completes(length int, tag, data uint64) {
	f.Helper()
	f.tell("next")
	f.answers(length, tag, data)
}

func pattern(size int, seed uint64) []byte {
	b := make([]byte, size)
	for at := range b {
		b[at] = byte(int(seed) + at + at>>8*7 + at>>16*13)
	}
	return b
}

// native is an endpoint of package ofi.
type native struct {
	stage
	*ofi.Endpoint
	info   *ofi.Info
	fabric *ofi.Fabric
	domain *ofi.Domain
	tx, rx *ofi.CQ
	eq     *ofi.EQ
	av     *ofi.AV
	other  ofi.Addr
}

func opened[T io.Closer](object T, err error) func(stage) T {
	return func(s stage) T {
		s.Helper()
		s.check(err)
		s.Cleanup(func() { object.Close() })
		return object
	}
}

// native opens all but an endpoint of type FI_EP_MSG. tailor may be nil.
func (s stage) native(tailor func(*ofi.Info)) *native {
	s.Helper()
	infos, err := ofi.GetInfo("127.0.0.1", "", ofi.FlagSource, &ofi.Info{
		Caps: ofi.CapMsg | ofi.CapTagged | ofi.CapRMA | ofi.CapAtomic | ofi.CapFence | ofi.CapMultiRecv | ofi.CapRMAEvent,
		EP:   ofi.EPAttr{Type: map[string]ofi.EPType{"rdm": ofi.EPRDM, "msg": ofi.EPMsg}[s.kind]}, Logger: slog.New(slog.DiscardHandler),
	})
	s.check(err)
	n := &native{stage: s, info: infos[0]}
	if s.kind == "rdm" {
		n.info.Caps |= ofi.CapSource | ofi.CapDirectedRecv
	}
	if tailor != nil {
		tailor(n.info)
	}
	n.fabric = opened(ofi.OpenFabric(n.info))(s)
	n.domain = opened(n.fabric.OpenDomain(n.info))(s)
	n.tx, n.rx = opened(n.domain.OpenCQ(ofi.CQAttr{}))(s), opened(n.domain.OpenCQ(ofi.CQAttr{}))(s)
	if s.kind == "rdm" {
		n.av = opened(n.domain.OpenAV(ofi.AVAttr{}))(s)
		n.open(n.info)
	} else {
		n.eq = opened(n.fabric.OpenEQ(ofi.EQAttr{}))(s)
	}
	return n
}

func (n *native) open(info *ofi.Info) {
	n.Helper()
	n.Endpoint = opened(n.domain.OpenEndpoint(info))(n.stage)
	if n.av != nil {
		n.check(n.BindAV(n.av))
	} else {
		n.check(n.BindEQ(n.eq))
	}
	n.check(errors.Join(n.BindCQ(n.tx, ofi.FlagTransmit), n.BindCQ(n.rx, ofi.FlagRecv), n.Enable()))
}

func (n *native) listen() *ofi.PassiveEndpoint {
	pep := opened(n.fabric.OpenPassiveEndpoint(n.info))(n.stage)
	n.check(errors.Join(pep.BindEQ(n.eq), pep.Listen()))
	return pep
}

func (n *native) event(kind ofi.EventKind, data string) ofi.Event {
	n.Helper()
	event, err := n.eq.SRead(n.ctx)
	if errors.Is(err, ofi.EAVAIL) {
		event, err = n.eq.ReadErr()
	}
	n.check(err)
	if event.Kind != kind || string(event.Data) != data {
		n.Fatalf("the event is %+v, not %v with %q", event, kind, data)
	}
	return event
}

func spaced(addr string) string { return strings.Replace(addr, ":", " ", 1) }

// introduce gives two FI_EP_RDM endpoints each other's names.
func (n *native) introduce(f *foreign) {
	n.Helper()
	var err error
	n.other, err = n.av.Insert(f.addr)
	n.check(err)
	f.do("insert", spaced(n.Name()))
}

// pair returns two endpoints with a connection, which the native one opened if dials is set.
func (s stage) pair(dials bool, tailor func(*ofi.Info)) (*native, *foreign) {
	s.Helper()
	f := s.foreign()
	n := s.native(tailor)
	switch {
	case s.kind == "rdm" && dials:
		n.introduce(f)
		n.sends(f, job{verb: "send"})
	case s.kind == "rdm":
		n.introduce(f)
		f.sends(n, job{verb: "send"})
	case dials:
		n.open(n.info)
		f.tell("accept", "yes")
		s.check(n.Connect(f.addr, []byte("please")))
		s.check(n.event(ofi.EventConnected, "yes").Err)
		f.answers("please")
	default:
		f.tell("connect", spaced(n.listen().Name()), "please")
		n.open(n.event(ofi.EventConnReq, "please").Info)
		s.check(n.Accept([]byte("yes")))
		n.event(ofi.EventConnected, "")
		f.answers("connected yes")
	}
	return n, f
}

// post returns the operation's buffer. Its context is its seed.
func (n *native) post(j job) []byte {
	n.Helper()
	buf, flags := make([]byte, j.size), ofi.FlagCompletion
	if !strings.Contains(j.verb, "re") {
		buf = pattern(j.size, j.seed)
	}
	if j.data != 0 {
		flags |= ofi.FlagRemoteCQData
	}
	if j.ack {
		flags |= ofi.FlagDeliveryComplete
	}
	iov := [][]byte{buf}
	if j.extraSegments > 0 {
		iov = [][]byte{buf[:j.size/3], buf[j.size/3:]}
	}
	m := &ofi.Msg{IOV: iov, Addr: n.other, Tag: j.word, Data: j.data, Context: j.seed}
	rma := &ofi.RMAMsg{IOV: iov, Addr: n.other, Remote: []ofi.RMAIOV{{Len: j.size, Key: j.word}}, Data: j.data, Context: j.seed}
	n.check(map[string]func() error{
		"send": func() error { return n.SendMsg(m, flags) }, "tsend": func() error { return n.TSendMsg(m, flags) },
		"recv": func() error { return n.RecvMsg(m, flags) }, "trecv": func() error { return n.TRecvMsg(m, flags) },
		"write": func() error { return n.WriteMsg(rma, flags) }, "read": func() error { return n.ReadMsg(rma, flags) },
	}[j.verb]())
	return buf
}

// next returns the next entry of cq, which may be a failure.
func (n *native) next(cq *ofi.CQ) ofi.CQErrEntry {
	n.Helper()
	var entries [1]ofi.CQEntry
	_, err := cq.SRead(n.ctx, entries[:])
	entry := ofi.CQErrEntry{CQEntry: entries[0]}
	if errors.Is(err, ofi.EAVAIL) {
		entry, err = cq.ReadErr()
	}
	n.check(err)
	return entry
}

// received checks that the next receive to complete has j's message, in buf.
func (n *native) received(j job, buf []byte) {
	n.Helper()
	got := n.next(n.rx)
	n.check(got.Err)
	if got.Len != j.size || got.Tag != j.word || got.Data != j.data || string(buf) != string(pattern(j.size, j.seed)) {
		n.Fatalf("%+v arrived wrong, as %+v", j, got)
	}
	if n.kind == "rdm" && got.Source != n.other {
		n.Fatalf("its source is %d", got.Source)
	}
}

func (n *native) sends(f *foreign, j job) {
	n.Helper()
	f.post(j.receive())
	n.post(j)
	f.completes(j.size, j.word, j.data)
	n.check(n.next(n.tx).Err)
}

func (f *foreign) sends(n *native, j job) {
	f.Helper()
	buf := n.post(j.receive())
	f.post(j)
	n.received(j, buf)
	f.completes(0, 0, 0)
}
