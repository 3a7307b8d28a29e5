package weftnet_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/weftnet"
)

// soon is a deadline that has just passed, or is about to.
func soon(r *rand.Rand) time.Time {
	return time.Now().Add(time.Duration(r.IntN(400)-50) * time.Microsecond)
}

// writeFitfully writes data in pieces of every size, going on after each deadline.
func writeFitfully(c net.Conn, data []byte, seed uint64) error {
	r := rand.New(rand.NewPCG(seed, 0))
	for len(data) > 0 {
		_ = c.SetWriteDeadline(soon(r))
		n, err := c.Write(data[:min(len(data), 1+r.IntN(1<<r.IntN(21)))])
		if data = data[n:]; err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("with %d bytes to write: %w", len(data), err)
		}
	}
	return nil
}

// readFitfully reads to the end in the same way, and expects data.
func readFitfully(c net.Conn, data []byte, seed uint64) error {
	r, buf := rand.New(rand.NewPCG(seed, 1)), make([]byte, 1<<18)
	for {
		_ = c.SetReadDeadline(soon(r))
		n, err := c.Read(buf[:1+r.IntN(1<<r.IntN(19))])
		if !bytes.HasPrefix(data, buf[:n]) {
			return fmt.Errorf("with %d bytes to read: got other ones", len(data))
		}
		if data = data[n:]; errors.Is(err, io.EOF) && len(data) == 0 {
			return nil
		} else if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("with %d bytes to read: %w", len(data), err)
		}
	}
}

func together(t *testing.T, jobs ...func() error) {
	t.Helper()
	done := make(chan error)
	for _, job := range jobs {
		go func() { done <- job() }()
	}
	for range jobs {
		if err := <-done; err != nil {
			t.Error(err)
		}
	}
}

func TestDeadlinesLoseNoByteInEitherDirection(t *testing.T) {
	data := noise(2 << 20)
	test := func(t *testing.T, s site) {
		var jobs []func() error
		for i := range uint64(2) {
			near, far := s.pair()
			for _, c := range []*weftnet.Conn{near, far} {
				jobs = append(jobs,
					func() error { return errors.Join(writeFitfully(c, data[i:], i), c.CloseWrite()) },
					func() error { return readFitfully(c, data[i:], i) })
			}
		}
		together(t, jobs...)
	}
	onEveryPath(t, test)
	t.Run("hooked", func(t *testing.T) { test(t, newSite(t, weft.Config{Hooks: "noop"})) })
}

// A socket that is closed with bytes unread resets its connection, and loses what it had written.
func TestAReplyOutlivesAServerThatLeavesTheRequestUnread(t *testing.T) {
	data := noise(1 << 20)
	onEveryPath(t, func(t *testing.T, s site) {
		near, far := s.pair()
		together(t,
			func() error {
				for {
					if _, err := near.Write(data); err != nil {
						return nil
					}
				}
			},
			func() error { return readFitfully(near, data, 0) },
			func() error {
				go io.Copy(io.Discard, far) //nolint:errcheck // Close ends it
				err := errors.Join(writeFitfully(far, data, 0), far.Close())
				if s.server != s.client {
					err = errors.Join(err, s.server.Close())
				}
				return err
			})
	})
}

func TestEndpointsMayDialEachOtherAtOnce(t *testing.T) {
	data := noise(100 << 10)
	onEveryPath(t, func(t *testing.T, s site) {
		sites := []site{s}
		if s.server != s.client {
			sites = append(sites, site{t: t, server: s.client, client: s.server, Listener: must(weftnet.Listen(s.client))})
		}
		var jobs []func() error
		for _, s := range sites {
			jobs = append(jobs,
				func() error { c := must(s.dial()); return errors.Join(writeFitfully(c, data, 0), c.Close()) },
				func() error { return readFitfully(must(s.Accept()), data, 0) })
		}
		together(t, jobs...)
	})
}
