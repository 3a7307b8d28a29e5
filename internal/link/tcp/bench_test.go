package tcp

import (
	"runtime"
	"testing"

	"github.com/weft/weft/internal/link"
)

// counter counts what arrives, and lands every piece in one buffer.
type counter struct {
	frames, bytes int
	space         []byte
}

func (c *counter) Frame([]byte) error { c.frames++; return nil }
func (c *counter) Landed(n int)       { c.bytes += n }
func (c *counter) Landing(_ uint64, n int) ([]byte, error) {
	rest := c.space[c.bytes%len(c.space):]
	return rest[:min(n, len(rest))], nil
}

// spin polls c until done, as a waiter that never parks.
func spin(c link.Conn, r *counter, done func() bool) {
	for !done() {
		if _, err := c.Poll(r, false); err != nil {
			panic(err)
		}
	}
}

func ping(c link.Conn) {
	c.Reserve(32)
	c.Commit()
	c.Flush()
}

// bench runs the two sides on a thread each, in plain text and under TLS.
func bench(b *testing.B, near, far func(*testing.B, link.Conn, *counter)) {
	if runtime.GOMAXPROCS(0) < 2 {
		b.Skip("both sides spin, so they need a CPU each")
	}
	for _, name := range []string{"plain", "tls"} {
		b.Run(name, func(b *testing.B) {
			x, y := pair(b, newNative, name == "tls")
			defer x.Close()
			defer y.Close()
			x.Start(func() {})
			y.Start(func() {})
			done := make(chan struct{})
			b.ResetTimer()
			go func() { far(b, y, &counter{space: make([]byte, 1<<20)}); close(done) }()
			near(b, x, new(counter))
			<-done
		})
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	bench(b, func(b *testing.B, c link.Conn, r *counter) {
		for i := range b.N {
			ping(c)
			spin(c, r, func() bool { return r.frames > i })
		}
	}, func(b *testing.B, c link.Conn, r *counter) {
		for i := range b.N {
			spin(c, r, func() bool { return r.frames > i })
			ping(c)
		}
	})
}

func BenchmarkStream(b *testing.B) {
	data := make([]byte, 1<<20)
	for i := range data {
		data[i] = byte(i)
	}
	bench(b, func(b *testing.B, c link.Conn, r *counter) {
		b.SetBytes(int64(len(data)))
		for range b.N {
			rest := data
			spin(c, r, func() bool { rest = rest[c.Stream(1, rest):]; return len(rest) == 0 })
		}
		spin(c, r, func() bool { c.Flush(); return r.frames > 0 })
	}, func(b *testing.B, c link.Conn, r *counter) {
		spin(c, r, func() bool { return r.bytes == b.N*len(data) })
		ping(c)
	})
}
