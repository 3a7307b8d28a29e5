package load

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// exchange sends buf, and puts the reply there if there is one.
type exchange func(buf []byte) error

// caller is one goroutine of a client.
type caller struct {
	exchange exchange
	buf      []byte
	calls    int64
	times    []time.Duration
	err      error
	_        [64]byte // keeps its neighbour's counter off its cache line
}

// call is a client's part. It says when it has warmed up, and is then told when to stop.
func call(ctx context.Context, o order, in *json.Decoder, out *json.Encoder) error {
	dial := dialWeft
	if o.Sockets {
		dial = dialSockets
	}
	exchanges, err := dial(ctx, o)
	if err != nil {
		return err
	}
	callers := make([]caller, len(exchanges))
	for i := range callers {
		callers[i] = caller{exchange: exchanges[i], buf: bytes.Repeat([]byte{1}, o.Size)}
	}
	if _, err := callUntil(time.Now().Add(o.WarmUp), callers, false); err != nil {
		return err
	}
	var end time.Time
	if err := errors.Join(out.Encode(true), in.Decode(&end)); err != nil {
		return err
	}
	result, err := callUntil(end, callers, o.Timed)
	if err == nil {
		err = out.Encode(result)
	}
	if err == nil {
		<-ctx.Done() // its exit would disturb the others
	}
	return err
}

// callUntil has each caller make one call at least.
func callUntil(end time.Time, callers []caller, timed bool) (sum Result, err error) {
	var stop atomic.Bool
	defer time.AfterFunc(time.Until(end), func() { stop.Store(true) }).Stop()
	var all sync.WaitGroup
	for i := range callers {
		all.Go(func() { callers[i].loop(uint64(i)<<48, &stop, timed) })
	}
	all.Wait()
	var times []time.Duration
	for i := range callers {
		c := &callers[i]
		sum.Calls, times, err = sum.Calls+c.calls, append(times, c.times...), errors.Join(err, c.err)
	}
	if timed && err == nil {
		slices.Sort(times)
		sum.P99 = times[len(times)*99/100]
	}
	return sum, err
}

func (c *caller) loop(mark uint64, stop *atomic.Bool, timed bool) {
	last := c.buf[len(c.buf)-8:]
	var began time.Time
	for c.calls = 0; c.err == nil && (c.calls == 0 || !stop.Load()); c.calls++ {
		mark++
		binary.LittleEndian.PutUint64(last, mark)
		if timed {
			began = time.Now()
		}
		c.err = c.exchange(c.buf)
		if timed {
			c.times = append(c.times, time.Since(began))
		}
		if got := binary.LittleEndian.Uint64(last); got != mark {
			c.err = fmt.Errorf("request %#x got the reply to %#x", mark, got)
		}
	}
}
