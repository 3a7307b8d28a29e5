package faulttest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/connect/tcpport"
)

var apis = map[string]func(Options) (endpoint, error){
	"weft": openWeft,
	"ofi":  openOFI,
}

// patience bounds every call. It is far above what a loaded machine needs, so
// that only a hang reaches it.
const patience = 3 * time.Minute

// mostLate bounds how long after its time a deadline or a timeout may strike.
const mostLate = 10 * time.Second

// Options is what a test may choose of an endpoint, in either API.
type Options struct {
	API, Provider      string
	Address, Advertise string
	NoListen, Insecure bool
	Secret             string
	Cleartext          bool
	Logged             bool   // its warnings go to the process's logbook
	Authority          string // of the certificates for TLS, in package weft
	PeerTimeout        time.Duration
	Budget             int64
}

type verb int

const (
	send verb = iota
	recv
	read
	write
	fetchAdd
)

func (v verb) String() string { return [...]string{"send", "recv", "read", "write", "fetch-add"}[v] }

// request is one operation.
type request struct {
	verb   verb
	peer   peer // nil receives from anyone
	tag    uint64
	key    uint64
	offset int64
	buf    []byte
	posted func() // if set, called once the peer's fate from now on decides the outcome
}

// peer is an API's own handle.
type peer interface{ Addr() string }

// endpoint is what the two APIs have in common, as blocking calls.
type endpoint interface {
	Addr() string
	// connect reaches the endpoint at addr, whose accept then returns this one.
	connect(ctx context.Context, addr string) (peer, error)
	accept(ctx context.Context) (peer, error)
	// do returns the length of the message, as it was sent.
	do(ctx context.Context, r request) (int, error)
	expose(mem []byte, a weft.Access) (region, error)
	alloc(size int, a weft.Access) (region, error)
	Close() error
}

type region struct {
	key   uint64
	bytes []byte
	close func() error
}

// newRegion opens zeroed memory to peers. Local ones map it if mapped is set.
func newRegion(e endpoint, size int, a weft.Access, mapped bool) (region, error) {
	if mapped {
		return e.alloc(size, a)
	}
	return e.expose(make([]byte, size), a)
}

const cqSize = 16

// helloTag is what connect sends and accept receives.
const helloTag = 1 << 63

// stage is one test in one API on one provider.
type stage struct {
	*testing.T
	ctx      context.Context
	api      string
	provider provider
}

// inTurn runs test in each API on each provider that suits, one after another.
func inTurn(t *testing.T, suits func(provider) bool, test func(stage)) {
	for api := range apis {
		for _, p := range providers() {
			if suits(p) {
				t.Run(api+"/"+p.name, func(t *testing.T) { test(stage{t, t.Context(), api, p}) })
			}
		}
	}
}

// inAPI runs test in one API, beside other tests, on each provider that suits in turn.
func inAPI(t *testing.T, api string, suits func(provider) bool, test func(stage)) {
	t.Parallel()
	aloneInAPI(t, api, suits, test)
}

// aloneInAPI is inAPI for a test that the parallel ones would disturb.
func aloneInAPI(t *testing.T, api string, suits func(provider) bool, test func(stage)) {
	for _, p := range providers() {
		if suits(p) {
			t.Run(api+"/"+p.name, func(t *testing.T) { test(stage{T: t, api: api, provider: p}.within(patience)) })
		}
	}
}

func anyProvider(provider) bool { return true }
func local(p provider) bool     { return p.local }
func networked(p provider) bool { return !p.local }

// on is inTurn in parallel, and with a limit on time.
func on(t *testing.T, suits func(provider) bool, test func(stage)) {
	t.Parallel()
	inTurn(t, suits, func(s stage) {
		s.Parallel()
		test(s.within(patience))
	})
}

var heavy sync.Mutex

// takeTurn is for a test that needs much of the host's memory. Such tests run one
// at a time, but beside the others.
func takeTurn(t *testing.T) {
	t.Parallel()
	heavy.Lock()
	t.Cleanup(func() {
		debug.FreeOSMemory()
		heavy.Unlock()
	})
}

func everywhere(t *testing.T, test func(stage)) { on(t, anyProvider, test) }

func (s stage) within(limit time.Duration) stage {
	ctx, cancel := context.WithTimeout(s.Context(), limit)
	s.Cleanup(cancel)
	s.ctx = ctx
	return s
}

// complete makes PeerTimeout so long, unless it is set, that nothing passes by
// waiting for it.
func (s stage) complete(o Options) Options {
	o.API, o.Provider = s.api, cmp.Or(o.Provider, s.provider.name)
	o.PeerTimeout = cmp.Or(o.PeerTimeout, 2*patience)
	if host != "" && o.Address == "" && (!o.NoListen || s.api == "ofi") {
		o.Address = net.JoinHostPort(host, "0")
	}
	o.Insecure = o.Insecure || host != ""
	return o
}

// open starts an endpoint in this process.
func (s stage) open(o Options) endpoint {
	s.Helper()
	e, err := apis[s.api](s.complete(o))
	s.check(err)
	s.Cleanup(func() { _ = e.Close() })
	return e
}

// side is an endpoint in this process and its peer.
type side struct {
	stage
	endpoint
	peer peer
}

func (s stage) connect(e endpoint, addr string) side {
	s.Helper()
	p, err := e.connect(s.ctx, addr)
	s.check(err)
	return side{s, e, p}
}

func (s stage) accept(e endpoint) side {
	s.Helper()
	p, err := e.accept(s.ctx)
	s.check(err)
	return side{s, e, p}
}

// pair returns two connected endpoints in this process.
func (s stage) pair() (a, b side) {
	s.Helper()
	far := s.open(Options{})
	return s.connect(s.open(Options{}), far.Addr()), s.accept(far)
}

func (s stage) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// want checks that err is of that kind, and has each text.
func (s stage) want(err, kind error, texts ...string) {
	s.Helper()
	if !errors.Is(err, kind) {
		s.Errorf("got %v, want %q", err, kind)
		return
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			s.Errorf("%q does not mention %q", err, text)
		}
	}
}

// eventually waits until a condition has no complaint.
func (s stage) eventually(condition func() error) {
	s.Helper()
	for err := condition(); err != nil; err = condition() {
		if s.ctx.Err() != nil {
			s.Fatal(err)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (s side) try(r request) error {
	r.peer = s.peer
	_, err := s.do(s.ctx, r)
	return err
}

// start returns once r is posted. The function that it returns waits for the outcome.
func (s side) start(r request) func() error {
	posted := make(chan struct{})
	r.posted = func() { close(posted) }
	wait := meanwhile(func() error { return s.try(r) })
	<-posted
	return wait
}

func (s side) send(b Batch) error { return b.send(s.ctx, s.endpoint, s.peer, nil) }
func (s side) recv(b Batch) error { return b.recv(s.ctx, s.endpoint, s.peer) }

func meanwhile(f func() error) func() error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return func() error { return <-result }
}

// Batch is a run of messages, each with contents of its own. Count 0 means 1.
type Batch struct {
	Tag         uint64
	Size, Count int
}

func (b Batch) send(ctx context.Context, e endpoint, p peer, sent *atomic.Int64) error {
	buf := make([]byte, b.Size)
	for i := range uint64(max(b.Count, 1)) {
		if _, err := e.do(ctx, request{verb: send, peer: p, tag: b.Tag, buf: fill(buf, b.Tag<<32+i)}); err != nil {
			return err
		}
		if sent != nil {
			sent.Add(1)
		}
	}
	return nil
}

func (b Batch) recv(ctx context.Context, e endpoint, p peer) error {
	buf := make([]byte, b.Size)
	for i := range uint64(max(b.Count, 1)) {
		n, err := e.do(ctx, request{verb: recv, peer: p, tag: b.Tag, buf: buf})
		if err != nil {
			return err
		}
		if n != b.Size || !holds(buf, b.Tag<<32+i) {
			return fmt.Errorf("message %d of %+v arrived wrong, with %d bytes", i, b, n)
		}
	}
	return nil
}

func word(seed uint64, offset int) uint64 {
	return (seed+1)*0x9e3779b97f4a7c15 + uint64(offset)*0xd1342543de82ef95
}

// fill gives buf contents that differ at every offset and for every seed.
func fill(buf []byte, seed uint64) []byte {
	whole := len(buf) &^ 7
	for i := 0; i < whole; i += 8 {
		binary.LittleEndian.PutUint64(buf[i:], word(seed, i))
	}
	copy(buf[whole:], binary.LittleEndian.AppendUint64(nil, word(seed, whole)))
	return buf
}

func holds(buf []byte, seed uint64) bool {
	whole := len(buf) &^ 7
	for i := 0; i < whole; i += 8 {
		if binary.LittleEndian.Uint64(buf[i:]) != word(seed, i) {
			return false
		}
	}
	return bytes.HasPrefix(binary.LittleEndian.AppendUint64(nil, word(seed, whole)), buf[whole:])
}

func zero(buf []byte) bool { return bytes.Count(buf, []byte{0}) == len(buf) }

var vacancies atomic.Uint32

// vacant returns an address on which nobody listens. Its loopback IP is this
// test's own, so nobody else will take the port.
func (s stage) vacant() string {
	pid := os.Getpid()
	ip := netip.AddrFrom4([4]byte{127, byte(pid>>8) | 1, byte(pid), byte(vacancies.Add(1)%250 + 2)})
	if host != "" {
		ip = netip.MustParseAddr(host)
	}
	at, err := tcpport.Reserve(ip)
	s.check(err)
	return at.String()
}
