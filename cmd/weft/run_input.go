package main

import (
	"io"
	"sync"
)

// rankInput passes the command's standard input to rank 0, and after a restart to its successor.
type rankInput struct {
	once    sync.Once
	readers chan io.WriteCloser
}

// feed makes to the next reader, once the last has gone.
func (in *rankInput) feed(to io.WriteCloser, restarts int) {
	in.once.Do(func() {
		in.readers = make(chan io.WriteCloser, restarts+1)
		go in.copy(jobInput())
	})
	in.readers <- to
}

func (in *rankInput) copy(from io.Reader) {
	buf := make([]byte, 32<<10)
	var unwritten []byte
	var ended error
	for to := range in.readers {
		for len(unwritten) > 0 || ended == nil {
			if len(unwritten) == 0 {
				var n int
				n, ended = from.Read(buf)
				unwritten = buf[:n]
			}
			n, err := to.Write(unwritten)
			unwritten = unwritten[n:]
			if err != nil {
				break
			}
		}
		to.Close()
	}
}
