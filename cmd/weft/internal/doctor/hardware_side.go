package doctor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/hmem"
	device "github.com/weft/weft/internal/hmem"
)

const (
	poolSize  = 16 << 20
	blockSize = 4 << 10
	blocks    = 512
	// Each figure is the best of up to maxRounds, within about roundsTime.
	maxRounds  = 20
	roundsTime = 50 * time.Millisecond
)

// The kinds of memory. Each is also the tag of the messages that land in it.
const (
	onHost = iota
	onGPU
	inChunks
	kinds
)

var kindNames = [kinds]string{"host", "GPU", "cuMemMap"}

// pool is memory of one kind.
type pool struct {
	host   []byte
	device hmem.Buffer
}

func newPools(gpu int) (pools []pool, err error) {
	pools = []pool{{host: make([]byte, poolSize)}}
	if gpu < 0 {
		return pools, nil
	}
	plain, err := hmem.Alloc(gpu, poolSize)
	if err != nil {
		return nil, err
	}
	pools = append(pools, pool{device: plain})
	if chunked, err := device.Span(plain).AllocChunks(poolSize); err == nil { // not every device has them
		pools = append(pools, pool{device: hmem.Buffer(chunked)})
	}
	return pools, nil
}

func (p pool) extent(key weft.Key, remote, off, n int64) weft.Extent {
	if p.host != nil {
		return weft.Extent{Key: key, Offset: remote, Buf: p.host[off : off+n]}
	}
	return weft.Extent{Key: key, Offset: remote, Device: p.device.Slice(off, off+n)}
}

func (p pool) fill(data []byte) (err error) {
	if copy(p.host, data) == 0 {
		_, err = p.device.WriteAt(data, 0)
	}
	return err
}

func (p pool) holds(want []byte) (err error) {
	got := make([]byte, len(want))
	if copy(got, p.host) == 0 {
		_, err = p.device.ReadAt(got, 0)
	}
	if err == nil && !bytes.Equal(got, want) {
		return errors.New("the bytes arrived changed")
	}
	return err
}

// Side is one of the two processes that test a route, which it reads from in.
func Side(ctx context.Context, in io.Reader, out io.Writer) error {
	var r route
	if err := json.NewDecoder(in).Decode(&r); err != nil {
		return err
	}
	gpu := r.GPUs[0]
	if r.Address == "" {
		gpu = r.GPUs[1]
	}
	pools, err := newPools(gpu)
	if err != nil {
		return err
	}
	cfg := weft.Config{Provider: r.Provider, Rails: r.Rails, Secret: []byte(r.Secret), Hooks: "none"}
	if r.Rails == nil {
		cfg.Address, err = listenAddress(r.Provider)
	}
	if err != nil {
		return err
	}
	e, err := weft.Open(cfg)
	if err != nil {
		return err
	}
	defer e.Close()
	if r.Address == "" {
		return serve(ctx, e, pools, json.NewEncoder(out))
	}
	d := &driver{route: r, ctx: ctx, endpoint: e, pools: pools, out: json.NewEncoder(out)}
	return d.run()
}

// The tags of the messages that are not data.
const (
	keysTag weft.Tag = kinds + iota
	landedTag
	echoTag
	endTag
)

// serve opens its pools, and receives each message into the one that its tag names.
func serve(ctx context.Context, e *weft.Endpoint, pools []pool, out *json.Encoder) error {
	var keys []uint64
	for _, p := range pools {
		expose := func() (*weft.Region, error) { return e.ExposeDevice(p.device, weft.RemoteRead|weft.RemoteWrite) }
		if p.host != nil {
			expose = func() (*weft.Region, error) { return e.Expose(p.host, weft.RemoteRead|weft.RemoteWrite) }
		}
		region, err := expose()
		if err != nil {
			return err
		}
		keys = append(keys, uint64(region.Key()))
	}
	err := out.Encode(e.Addr())
	for err == nil {
		var m *weft.Message
		m, err = e.Probe(ctx, weft.Match{Ignore: ^weft.Tag(0)})
		if err != nil {
			break
		}
		if m.Tag > onHost && m.Tag < weft.Tag(len(pools)) {
			_, err = m.RecvDevice(ctx, pools[m.Tag].device)
		} else {
			_, err = m.Recv(ctx, pools[onHost].host)
		}
		switch {
		case err != nil || m.Tag == endTag:
			return err
		case m.Tag == keysTag:
			err = m.From.Send(ctx, keysTag, weft.BytesOf(keys))
		case m.Tag == echoTag:
			err = m.From.Send(ctx, echoTag, pools[onHost].host[:m.Len])
		default:
			err = m.From.Send(ctx, landedTag, nil)
		}
	}
	return err
}

// driver is the side that moves the bytes, and checks them.
type driver struct {
	route
	ctx      context.Context
	endpoint *weft.Endpoint
	peer     *weft.Peer
	pools    []pool
	keys     []uint64
	out      *json.Encoder
	failure  error // of out
}

func (d *driver) report(topic, what, text string, err error) {
	f := found(topic, "%s: %s", what, text)
	if err != nil {
		f = found(topic, "%s: %v", what, err).but(Fail, sendReport)
	}
	d.failure = cmp.Or(d.failure, d.out.Encode(f))
}

func (d *driver) run() (err error) {
	d.peer, err = d.endpoint.Connect(d.ctx, d.Address)
	if err != nil {
		return err
	}
	d.keys = make([]uint64, kinds)
	err = d.peer.Send(d.ctx, keysTag, nil)
	n, received := d.peer.Recv(d.ctx, keysTag, weft.BytesOf(d.keys))
	if err := cmp.Or(err, received); err != nil {
		return err
	}
	d.keys = d.keys[:n/8]
	if d.Kernels {
		d.testGPU()
	}
	for _, pair := range [][2]int{{onHost, onHost}, {onGPU, onGPU}, {onHost, onGPU}, {onGPU, onHost}, {inChunks, inChunks}} {
		if pair[0] < len(d.pools) && pair[1] < len(d.keys) {
			text, err := d.testPair(d.pools[pair[0]], pair[1])
			d.report("route", fmt.Sprintf("%v, %s to %s", d.route, kindNames[pair[0]], kindNames[pair[1]]), text, err)
		}
	}
	return cmp.Or(d.peer.Send(d.ctx, endTag, nil), d.failure)
}

// best returns the shortest time that f takes.
func best(f func() error) (least time.Duration, err error) {
	for i, began := 0, time.Now(); err == nil && (i < 2 || i < maxRounds && time.Since(began) < roundsTime); i++ {
		start := time.Now()
		err = f()
		if took := time.Since(start); i == 0 || took < least {
			least = took
		}
	}
	return least, err
}

func speed(n int, took time.Duration) float64 { return float64(n) / max(took.Seconds(), 1e-9) / 1e9 }

// testPair moves bytes in each way between a local pool and one of the peer's. What one way
// has stored is fetched by another, into memory that was overwritten meanwhile.
func (d *driver) testPair(local pool, remote int) (text string, err error) {
	key, before := weft.Key(d.keys[remote]), d.peer.Stats().Ways
	var scattered []weft.Extent
	for i, place := range rand.Perm(poolSize / blockSize)[:blocks] {
		scattered = append(scattered, local.extent(key, int64(place)*blockSize, int64(i*7%blocks)*blockSize, blockSize))
	}
	whole, word := []weft.Extent{local.extent(key, 0, 0, poolSize)}, []weft.Extent{local.extent(key, 0, 0, 8)}
	send := func([]weft.Extent) error {
		err := d.endpoint.Exchange(d.ctx, []weft.Outgoing{{To: d.peer, Tag: weft.Tag(remote), Data: local.host, Device: local.device}}, nil)
		if err == nil {
			_, err = d.peer.Recv(d.ctx, landedTag, nil)
		}
		return err
	}
	write := func(extents []weft.Extent) error { return d.peer.WriteMany(d.ctx, extents) }
	var times [4][2]time.Duration
	for i, step := range []struct {
		name    string
		n       int
		extents []weft.Extent
		store   func([]weft.Extent) error
	}{{"8 bytes", 8, word, write}, {"a message", poolSize, whole, send}, {"a write", poolSize, whole, write}, {"scattered blocks", blocks * blockSize, scattered, write}} {
		data := random(step.n)
		err = local.fill(data)
		if err == nil {
			times[i][0], err = best(func() error { return step.store(step.extents) })
		}
		err = cmp.Or(err, local.fill(make([]byte, step.n)))
		if err == nil {
			times[i][1], err = best(func() error { return d.peer.ReadMany(d.ctx, step.extents) })
		}
		if err := cmp.Or(err, local.holds(data)); err != nil {
			return "", fmt.Errorf("%s: %w", step.name, err)
		}
	}
	after := d.peer.Stats().Ways
	direct := after.OneCopy + after.Mapped - before.OneCopy - before.Mapped
	total := direct + after.Staged + after.Socket - before.Staged - before.Socket
	return fmt.Sprintf("read of 8 B %.1f µs; GB/s: send %.2f, write %.2f, read %.2f, 4 KiB blocks written %.2f and read %.2f; %d%% in one copy",
		times[0][1].Seconds()*1e6, speed(poolSize, times[1][0]), speed(poolSize, times[2][0]), speed(poolSize, times[2][1]),
		speed(blocks*blockSize, times[3][0]), speed(blocks*blockSize, times[3][1]), 100*direct/max(total, 1)), nil
}

// testGPU checks the kernels, and the order between transfers and the default stream.
func (d *driver) testGPU() {
	name, b := fmt.Sprint("GPU ", d.GPUs[0]), d.pools[onGPU].device
	trials := device.Span(b).Prepare()
	d.report("gpu", name, "the kernel for scattered blocks gave the right bytes", trials.Scatter)
	d.report("gpu", name, "the kernel that reduces gave the right bytes", trials.Reduce)
	if trials.Batch == nil {
		d.report("gpu", name, "batched copies gave the right bytes", nil)
	} else {
		d.failure = cmp.Or(d.failure, d.out.Encode(found("gpu", "%s: no batched copies: %v", name, trials.Batch).but(Note, "install a driver for CUDA 12.8 or later")))
	}
	if len(d.pools) <= inChunks {
		d.failure = cmp.Or(d.failure, d.out.Encode(found("gpu", "%s: cuMemMap memory could not be made, and is not tested", name).but(Note, sendReport)))
	}
	halves := [...]device.Span{device.Span(b.Slice(0, poolSize/2)), device.Span(b.Slice(poolSize/2, poolSize))}
	took, err := best(func() error { return halves[0].Fill(halves[1]) })
	d.report("gpu", name, fmt.Sprintf("its own copy runs at %.2f GB/s", speed(poolSize/2, took)), err)
	d.report("gpu", name, "a stream was held, copies passed it, and a send waited for it", d.testOrder(b))
}

// holdTimeout is when a stream that was held is let go regardless. Weft's own copies must
// pass it, and on a device that queued them behind it they would wait for ever.
const holdTimeout = 10 * time.Second

func (d *driver) testOrder(b hmem.Buffer) error {
	data, gate := random(poolSize/4), make(chan struct{})
	b = b.Slice(0, int64(len(data)))
	if err := b.Hold(gate); err != nil {
		return err
	}
	late := time.AfterFunc(holdTimeout, func() { close(gate) })
	ordered := d.peer.StartSendDevice(echoTag, b)
	_, err := b.Ready().WriteAt(data, 0) // as a kernel would, that the stream has yet to finish
	time.Sleep(10 * time.Millisecond)
	early, _ := ordered.Test()
	if !late.Stop() {
		return errors.Join(errors.New("a copy waited behind a stream that was held, so Hold must not be used here"), ordered.Cancel())
	}
	close(gate)
	echo := make([]byte, len(data))
	if err := cmp.Or(err, weft.WaitAll(d.ctx, ordered, d.peer.StartRecv(echoTag, echo))); err != nil {
		return err
	}
	if early || !slices.Equal(echo, data) {
		return errors.New("a send did not wait for its stream")
	}
	return nil
}
