package main

import (
	"fmt"
	"io"
	"strings"
	"time"
)

const redraw = 100 * time.Millisecond

// bar redraws one line as a copy goes on.
type bar struct {
	out            io.Writer
	done, total    int64
	started, drawn time.Time
}

func newBar(out io.Writer, total int64) *bar {
	return &bar{out: out, total: total, started: time.Now()}
}

func (b *bar) set(done int64) {
	b.done = done
	if time.Since(b.drawn) > redraw {
		b.draw()
	}
}

func (b *bar) draw() {
	const width = 40
	share := 1.0
	if b.total > 0 {
		share = float64(b.done) / float64(b.total)
	}
	b.drawn = time.Now()
	fmt.Fprintf(b.out, "\r[%-*s] %3d%% %7.1f MB/s", width, strings.Repeat("#", int(share*width)), int(100*share),
		float64(b.done)/1e6/max(time.Since(b.started).Seconds(), 1e-6))
}

func (b *bar) close() {
	b.draw()
	fmt.Fprintln(b.out)
}
