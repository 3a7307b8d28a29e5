package core

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/mem"
)

// pair returns a server, and its client's Peer for it.
func pair(t *testing.T, provider string) (server *Endpoint, p *Peer) {
	var ends [2]*Endpoint
	for i := range ends {
		e, err := Open(Config{Connect: connect.Config{Provider: provider}})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = e.Close() })
		ends[i] = e
	}
	p, err := ends[1].Connect(t.Context(), ends[0].Name())
	if err != nil {
		t.Fatal(err)
	}
	return ends[0], p
}

func TestARequestEndsWhenAllItsTransfersHave(t *testing.T) {
	server, p := pair(t, "tcp")
	sent, got := bytes.Repeat([]byte("weft"), 1<<18), make([]byte, 1<<20)
	r := server.NewRequest()
	defer r.Free()
	*r.Add() = Transfer{Kind: Recv, Tag: 1, Buffer: mem.Buffer{Bytes: got}}
	*r.Add() = Transfer{Kind: Recv, Tag: 2}
	r.Submit(t.Context())
	for i, data := range [][]byte{sent, nil} {
		if _, done := r.Test(); done {
			t.Fatalf("it ended after %d messages", i)
		}
		if err := p.Send(t.Context(), uint64(i+1), data); err != nil {
			t.Fatal(err)
		}
	}
	results, done := r.Test()
	for !done {
		results, done = r.Test()
	}
	if len(results) != 2 || results[0].Len != 1<<20 || results[1].Tag != 2 || results[0].Err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %+v", results)
	}
}

func TestCancelEndsAWaitAndConsumesNothing(t *testing.T) {
	server, p := pair(t, "tcp")
	r := server.NewRequest()
	defer r.Free()
	*r.Add() = Transfer{Kind: Recv, Tag: 1}
	r.Submit(t.Context())
	why := errors.New("why")
	go r.Cancel(why)
	if err := r.Wait(t.Context())[0].Err; !errors.Is(err, why) {
		t.Errorf("got %v", err)
	}
	if err := errors.Join(p.Send(t.Context(), 1, nil), server.Do(t.Context(), Transfer{Kind: Recv, Tag: 1}).Err); err != nil {
		t.Error(err)
	}
}

func TestSubmitStartsNothingAfterAStretchOnceItsContextHasEnded(t *testing.T) {
	server, p := pair(t, "")
	if p.Path() != "shm" {
		t.Skip("only shared memory is mapped")
	}
	const piece = 64 << 10
	region, err := server.Domain().Register(RegionConfig{Size: 2 * mappedStretch, Rights: RightRead | RightWrite})
	if err != nil {
		t.Fatal(err)
	}
	defer region.Close()
	if err := p.Access(t.Context(), Read, region.Key(), 0, make([]byte, 1)); err != nil { // which maps it
		t.Fatal(err)
	}
	r := p.Endpoint().NewRequest()
	defer r.Free()
	for offset := uint64(0); offset < 2*mappedStretch; offset += piece {
		*r.Add() = Transfer{Kind: Write, Peer: p, Key: region.Key(), Offset: offset, Buffer: mem.Buffer{Bytes: bytes.Repeat([]byte{1}, piece)}}
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	r.Submit(ended)
	for i, result := range r.Wait(t.Context()) {
		if started := i < mappedStretch/piece; (result.Err == nil) != started || (region.Bytes()[i*piece] == 1) != started {
			t.Errorf("write %d ended with %v, and left %d", i, result.Err, region.Bytes()[i*piece])
		}
	}
}
