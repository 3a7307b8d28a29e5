// Package perf measures a fabric between two processes. One end leads: it
// chooses the plan, starts each exchange and takes the time.
package perf

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weft/weft/internal/param"
)

// window is how many messages a stream keeps in flight. Counts are rounded up
// to a multiple of it.
const window = 64

// The limits of a plan. They keep a slip, or a stranger's plan, from taking all
// of a host's memory.
const (
	maxBuffer     = 16 << 30
	maxIterations = 1 << 40
	maxReceives   = 1 << 24 // posted at once, in the match test
	maxSizes      = 256
)

// loop is one of the patterns of traffic that tests are made of.
type loop int

const (
	pingPong loop = iota
	stream
	remoteRead
	fetchAdd
	matchInReverse
)

// Test is something to measure.
type Test struct {
	Name, Summary, Unit string

	loop       loop
	size       int // by default
	iterations int // by default, for small messages
	// value turns the seconds that one iteration took into Unit.
	value func(seconds float64, size int) float64
}

func microseconds(seconds float64, _ int) float64 { return seconds * 1e6 }

// Tests are all the tests.
var Tests = []Test{
	{"lat", "Tagged ping-pong: half the round trip", "us", pingPong, 8, 100_000,
		func(s float64, _ int) float64 { return s * 1e6 / 2 }},
	{"rate", "Tagged stream in windows of 64: million messages a second", "M/s", stream, 8, 1_000_000,
		func(s float64, _ int) float64 { return 1e-6 / s }},
	{"bw", "The same stream: million bytes a second", "MB/s", stream, 1 << 20, 1_000_000,
		func(s float64, size int) float64 { return float64(size) / s / 1e6 }},
	{"read", "One remote read at a time: the time of each", "us", remoteRead, 8, 100_000, microseconds},
	{"fadd", "One 64-bit fetch-and-add at a time: the time of each", "us", fetchAdd, 8, 100_000, microseconds},
	{"match", "Receives posted, then their tags sent in reverse: the time of a message", "us", matchInReverse, 8, 10_000, microseconds},
}

// figure is value without the digits that no measurement has.
func (t Test) figure(seconds float64, size int) float64 {
	v, _ := strconv.ParseFloat(strconv.FormatFloat(t.value(seconds, size), 'g', 6, 64), 64)
	return v
}

// Remote reports whether the test works on the other end's memory.
func (t Test) Remote() bool { return t.loop == remoteRead || t.loop == fetchAdd }

// Streams reports whether the test keeps a window of messages in flight.
func (t Test) Streams() bool { return t.loop == stream }

// hasLatency reports whether one iteration ends before the next begins.
func (t Test) hasLatency() bool { return t.loop == pingPong || t.Remote() }

// Plan is what the two ends do. The leader sends it to the other.
type Plan struct {
	Test       string
	Provider   string
	API        string // "ofi" or "weft"
	Sizes      []int  // none means the test's own
	Iterations int    // zero means as many as suit each size
	Exposed    bool   // remote memory is the program's own, not from Alloc
	Cold       bool   // a stream goes round more buffers than a cache holds
	Check      bool
	Pin        bool
}

// complete checks the plan, fills in its defaults and returns its test.
func (p *Plan) complete() (Test, error) {
	i := slices.IndexFunc(Tests, func(t Test) bool { return t.Name == p.Test })
	if i < 0 {
		return Test{}, fmt.Errorf("unknown test %q", p.Test)
	}
	t := Tests[i]
	if len(p.Sizes) == 0 {
		p.Sizes = []int{t.size}
	}
	p.API = strings.ToLower(strings.TrimSpace(p.API))
	switch {
	case p.API != "ofi" && p.API != "weft":
		return t, fmt.Errorf("unknown API %q: want ofi or weft", p.API)
	case len(p.Sizes) > maxSizes:
		return t, fmt.Errorf("%d sizes, and the limit is %d", len(p.Sizes), maxSizes)
	case p.Iterations < 0 || p.Iterations > maxIterations:
		return t, fmt.Errorf("%d iterations, and the limit is %d", p.Iterations, maxIterations)
	case t.loop == matchInReverse && p.Iterations > maxReceives:
		return t, fmt.Errorf("%d iterations, and match posts at most %d receives", p.Iterations, maxReceives)
	}
	for _, size := range p.Sizes {
		switch slots := p.slots(t, size); {
		case t.loop == fetchAdd && size != 8:
			return t, fmt.Errorf("size %d: fadd works on 8 bytes", size)
		case size < 0 || size > maxBuffer/slots:
			return t, fmt.Errorf("size %d: the limit is %d, for %d at once in 16 GiB", size, maxBuffer/slots, slots)
		}
	}
	return t, nil
}

// count returns how many iterations are timed at one size.
func (p *Plan) count(t Test, size int) int {
	const bytesByDefault = 2 << 30
	n := p.Iterations
	if n == 0 {
		n = max(1, min(t.iterations, bytesByDefault/max(size, 1)))
	}
	return (n + window - 1) / window * window
}

// slots returns how many messages need a buffer of their own. They share one
// unless they are cold, or their data is checked.
func (p *Plan) slots(t Test, size int) int {
	const coldBytes = 256 << 20
	switch {
	case p.Cold && t.loop == stream:
		return max(coldBytes/max(size, 1)/window, 1) * window
	case p.Check && t.loop == stream:
		return window
	case p.Check && t.loop == matchInReverse:
		return p.count(t, size)
	}
	return 1
}

// room returns the size of each end's two buffers.
func (p *Plan) room(t Test) int {
	// Go starts an allocation this large on a page.
	room := 64 << 10
	for _, size := range p.Sizes {
		room = max(room, size*p.slots(t, size))
	}
	return room
}

// ParseSizes reads sizes between commas. LOW:HIGH stands for LOW and its doubles
// up to HIGH, and "all" for 1:4M.
func ParseSizes(text string) ([]int, error) {
	if strings.EqualFold(strings.TrimSpace(text), "all") {
		text = "1:4M"
	}
	var sizes []int
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(item, ":")
		if !isRange {
			to = from
		}
		low, err := param.ParseSize(from)
		if err != nil {
			return nil, err
		}
		high, err := param.ParseSize(to)
		switch {
		case err != nil:
			return nil, err
		case low > high:
			return nil, fmt.Errorf("the range %q runs backwards", item)
		case high > maxBuffer:
			return nil, fmt.Errorf("%q is above the limit of 16 GiB", item)
		}
		for size := low; size <= high; size = max(1, 2*size) {
			sizes = append(sizes, int(size))
		}
	}
	return sizes, nil
}

// Result is the outcome of a test at one size.
type Result struct {
	Test       string       `json:"test"`
	Provider   string       `json:"provider"`
	API        string       `json:"api"`
	Size       int          `json:"size"`
	Iterations int          `json:"iterations"`
	Value      float64      `json:"value"`
	Unit       string       `json:"unit"`
	Spread     *Percentiles `json:"percentiles,omitempty"`
	Memory     string       `json:"memory,omitempty"` // "alloc" or "exposed"
	Pinned     bool         `json:"pinned"`
	Checked    bool         `json:"checked"`
}

// Percentiles are those of single iterations, in the test's unit.
type Percentiles struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p99.9"`
	Max  float64 `json:"max"`
}

// percentiles takes the time at which each iteration began, and one more.
func percentiles(t Test, size int, starts []time.Duration) *Percentiles {
	took := make([]time.Duration, len(starts)-1)
	for i := range took {
		took[i] = starts[i+1] - starts[i]
	}
	slices.Sort(took)
	at := func(perMille int) float64 {
		return t.figure(took[(len(took)*perMille+999)/1000-1].Seconds(), size)
	}
	return &Percentiles{at(500), at(900), at(990), at(999), at(1000)}
}
