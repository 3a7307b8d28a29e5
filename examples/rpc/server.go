package main

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"log"
	"sync"
	"time"

	"github.com/weft/weft"
)

// The server never holds more than workers times chunk bytes of its clients' data.
const (
	workers = 8
	chunk   = 1 << 20
)

// No client can keep a worker, or delay a shutdown, for longer than these.
const (
	maxTimeout   = time.Minute
	replyTimeout = time.Second
)

type server struct {
	endpoint *weft.Endpoint
	delay    time.Duration
}

// serve takes requests until ctx ends, and then finishes those that it has taken.
// The clients of the others get weft.ErrPeerLost when the endpoint closes.
func (s server) serve(ctx context.Context) {
	var running sync.WaitGroup
	for range workers {
		running.Go(func() { s.work(ctx) })
	}
	running.Wait()
}

func (s server) work(ctx context.Context) {
	message, buf := make([]byte, binary.Size(request{})), make([]byte, chunk)
	for {
		// A receive from anyone outlives any client. A cancelled one takes no message.
		status, err := s.endpoint.Recv(ctx, weft.Match{Tag: tagRequest}, message)
		if err != nil && !errors.Is(err, weft.ErrTruncated) {
			return
		}
		var r request
		if _, err := binary.Decode(message, binary.LittleEndian, &r); err != nil || status.Len != len(message) {
			log.Printf("dropping %s: its request has %d bytes", status.From.Addr(), status.Len)
			status.From.Close()
			continue
		}
		s.answer(status.From, r, buf)
	}
}

func (s server) answer(client *weft.Peer, r request, buf []byte) {
	log.Printf("request %d: %d bytes, by %s", r.ID, r.Len, client.Path())
	digest, err := s.pull(client, r, buf)
	reply := append([]byte{replyOK}, digest...)
	if err != nil {
		log.Printf("request %d failed: %v", r.ID, err)
		reply = append([]byte{replyFailed}, err.Error()...)
	}
	ctx, cancel := context.WithTimeout(context.Background(), replyTimeout)
	defer cancel()
	if err := client.Send(ctx, r.ID, reply[:min(len(reply), maxReply)]); err != nil {
		client.Close() // it has crashed, or takes no replies
	}
}

func (s server) pull(client *weft.Peer, r request, buf []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), min(r.Timeout, maxTimeout))
	defer cancel()
	select {
	case <-time.After(s.delay):
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-client.Done():
		return nil, client.Err()
	}
	hash := sha256.New()
	for offset := int64(0); offset < r.Len; offset += chunk {
		part := buf[:min(chunk, r.Len-offset)]
		// It fails if the client has crashed, or has given up and closed its region.
		if err := client.Read(ctx, r.Key, offset, part); err != nil {
			return nil, err
		}
		hash.Write(part)
	}
	return hash.Sum(nil), nil
}
