package hmem

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/mem"
)

// A kernel is compiled by whatever driver the host has, for whatever device. So none is used
// until it has given the right bytes there.

// Trials says why each faster way is not used on a device, or has nil for it.
type Trials struct{ Scatter, Batch, Reduce error }

type kernels struct {
	once   sync.Once
	proved atomic.Pointer[Trials] // nil until the trials have run
}

// Prepare loads and tries the kernels of the device of s, unless that has been done. It may
// take a second, and wait for the device's work, so the caller holds no lock.
func (s Span) Prepare() Trials {
	if s.in == nil {
		return Trials{}
	}
	d := s.in.device
	d.kernels.once.Do(func() {
		t := d.tryKernels()
		d.kernels.proved.Store(&t)
	})
	return *d.kernels.proved.Load()
}

var errWrongBytes = errors.New("its trial gave the wrong bytes")

const trialSize = 16 << 10

// trial is the memory of one: as many bytes of the device's as of the host's, which are pinned.
type trial struct {
	*queue
	device uintptr
	host   []byte
}

func (d *device) tryKernels() Trials {
	failed := func(err error) Trials { return Trials{d.blame(err), d.blame(err), d.blame(err)} }
	address, err := d.Alloc(trialSize) // it is never freed, which would wait for the device
	if err != nil {
		return failed(err)
	}
	room := d.takeRoom()
	defer d.giveRoom(room)
	q, err := d.takeQueue()
	if err != nil {
		return failed(err)
	}
	defer d.finish(q) //nolint:errcheck // each trial has waited for it
	if len(room) != stagingSize || !d.hasTable(q) {
		return failed(errors.New("no memory could be pinned"))
	}
	t := trial{q, address, room[:trialSize]}
	result := Trials{Batch: d.blame(t.copies(q.CopyBatch))}
	if err := d.LoadKernels(); err != nil {
		result.Scatter, result.Reduce = d.blame(err), d.blame(err)
		return result
	}
	result.Scatter = d.blame(t.copies(func(moves []Move) error { return q.CopyByKernel(q.table[:copy(q.table, moves)]) }))
	result.Reduce = d.blame(t.reductions())
	return result
}

// copies moves runs of each alignment to the device and within it, and back to the host.
func (t trial) copies(start func([]Move) error) error {
	const half = trialSize / 2
	_, _ = rand.Read(t.host) // it never fails
	want := bytes.Clone(t.host)
	if err := cmp.Or(t.Upload(t.device, t.host), t.Wait()); err != nil {
		return err
	}
	_, _ = rand.Read(t.host[:half])
	host, runs := mem.Address(t.host), [...][2]int64{{0, 4096 + 16}, {4128, 1}, {4131, 1027}, {6144, 16}, {6176, 7}}
	for _, step := range [...][2]uintptr{{t.device, host}, {t.device + half, t.device}, {host + half, t.device + half}} {
		var moves []Move
		for _, run := range runs {
			moves = append(moves, Move{step[0] + uintptr(run[0]), step[1] + uintptr(run[0]), run[1]})
		}
		if err := cmp.Or(start(moves), t.Wait()); err != nil {
			return err
		}
	}
	for _, run := range runs {
		copy(want[run[0]:], t.host[run[0]:][:run[1]])
		copy(want[half+run[0]:], t.host[run[0]:][:run[1]])
	}
	back := bytes.Equal(t.host[half:], want[half:])
	if err := cmp.Or(t.Download(t.host, t.device), t.Wait()); err != nil {
		return err
	}
	if !back || !bytes.Equal(t.host, want) {
		return errWrongBytes
	}
	return nil
}

// Float is a type of element that a device reduces.
type Float uint32

// The types.
const (
	Float32 Float = iota
	BFloat16
	Float16
)

// Size returns the bytes of an element.
func (f Float) Size() int64 {
	if f == Float32 {
		return 4
	}
	return 2
}

// Combiner is an operation that a device reduces by. For Min and Max a NaN wins.
type Combiner uint32

// The operations.
const (
	Sum Combiner = iota
	Prod
	Min
	Max
	Avg
)

// Reduction combines Inputs runs of Count elements into one, in order and in float32. Input i
// starts at First plus i times Stride, except that input Own starts at OwnAt.
type Reduction struct {
	Dst, First, Stride, OwnAt uintptr
	Count                     int64
	Inputs, Own               uint32
	Type                      Float
	Op                        Combiner
}

// reductionTrials has, for each type, three inputs and then the result of each Combiner. They
// are 1.5, -2 and 3.5; and a pair whose sum is halfway between two values, with nothing.
var reductionTrials = [...][2][8]uint32{
	Float32: {
		{0x3fc00000, 0xc0000000, 0x40600000, 0x40400000, 0xc1280000, 0xc0000000, 0x40600000, 0x3f800000},
		{0x3f800001, 0x33800000, 0, 0x3f800002, 0, 0, 0x3f800001, 0x3eaaaaad},
	},
	BFloat16: {{0x3fc0, 0xc000, 0x4060, 0x4040, 0xc128, 0xc000, 0x4060, 0x3f80}, {0x3f81, 0x3b80, 0, 0x3f82, 0, 0, 0x3f81, 0x3ead}},
	Float16:  {{0x3e00, 0xc000, 0x4300, 0x4200, 0xc940, 0xc000, 0x4300, 0x3c00}, {0x3c01, 0x1000, 0, 0x3c02, 0, 0, 0x3c01, 0x3557}},
}

func (t trial) reductions() error {
	const count, stride = 300, 2048 // more than one block of threads
	for kind, cases := range reductionTrials {
		size := int(Float(kind).Size())
		element := func(column, i int) []byte { return binary.LittleEndian.AppendUint32(nil, cases[i%2][column])[:size] }
		for op := Sum; op <= Avg; op++ {
			clear(t.host)
			for i := range count {
				for input, place := range [...]int{0, 4, 2} { // the middle one is elsewhere
					copy(t.host[place*stride+i*size:], element(input, i))
				}
			}
			r := Reduction{t.device + 6*stride, t.device, stride, t.device + 4*stride, count, 3, 1, Float(kind), op}
			want := bytes.Clone(t.host)
			for i := range count {
				copy(want[6*stride+i*size:], element(3+int(op), i))
			}
			if err := cmp.Or(t.Upload(t.device, t.host), t.Reduce(r), t.Download(t.host, t.device), t.Wait()); err != nil {
				return err
			}
			if !bytes.Equal(t.host, want) {
				return fmt.Errorf("%w, for type %d and operation %d", errWrongBytes, kind, op)
			}
		}
	}
	return nil
}
