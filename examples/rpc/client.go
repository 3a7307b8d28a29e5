package main

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/weft/weft"
)

// client is safe from any goroutine: each call has a tag of its own.
type client struct {
	endpoint *weft.Endpoint
	server   *weft.Peer
	calls    atomic.Uint64
}

func (c *client) digest(ctx context.Context, data []byte, timeout time.Duration) (digest [sha256.Size]byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	region, err := c.endpoint.Expose(data, weft.RemoteRead)
	if err != nil {
		return digest, err
	}
	defer region.Close() // from then on, not even a late server can read data

	r := request{ID: weft.Tag(c.calls.Add(1)), Key: region.Key(), Len: int64(len(data)), Timeout: timeout}
	message, _ := binary.Append(nil, binary.LittleEndian, r) // a request has a fixed size
	reply, n := make([]byte, maxReply), 0
	err = c.server.Send(ctx, tagRequest, message)
	if err == nil {
		n, err = c.server.Recv(ctx, r.ID, reply)
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled):
		// A late reply would be kept for ever, and even a send that timed out may have
		// arrived. No other call has this tag, so the Drop does no harm if no reply comes.
		c.server.Drop(r.ID)
		return digest, err
	case err != nil:
		return digest, err
	case n != 1+len(digest) || reply[0] != replyOK:
		return digest, fmt.Errorf("the server says %q", reply[min(1, n):n])
	}
	return [sha256.Size]byte(reply[1:]), nil
}
