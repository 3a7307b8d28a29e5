package job

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/fault"
)

// Store is a launcher's key-value store, as PMI and PMIx have one. After a call has failed,
// the later ones do nothing, and Close returns the failure.
type Store interface {
	// Open returns this process's rank, the number of ranks, and the launcher's name for the job.
	Open() (rank, size int, name string, err error)
	// Put stores a value of printable ASCII, with no spaces. The key ends in this rank's number.
	Put(key, value string)
	// Fence waits for every rank to call it. What they had put can then be got.
	Fence()
	Get(rank int, key string) string
	// Close tells the launcher to expect no more.
	Close() error
}

type storeKey struct{}

// WithStore returns a context with which Join meets the other ranks through a store of the
// program's, such as PyTorch's, and asks no launcher.
func WithStore(ctx context.Context, s Store) context.Context {
	return context.WithValue(ctx, storeKey{}, s)
}

// fromStore does not use the secret that rank 0 makes. A launcher's store is private to its
// job, but whoever can reach a program's may be able to read it.
func fromStore(s Store, open opener) (*member, error) {
	return exchange(s, func(l listener) (address, error) {
		l.secret = nil
		return open(l)
	})
}

// rootRecord is what rank 0 tells the others through the launcher.
type rootRecord struct {
	Root    address `json:"root"`
	OneHost bool    `json:"oneHost"`
	Secret  []byte  `json:"secret"`
	Failure string  `json:"failure,omitempty"`
}

// A record is stored in pieces, since PMI takes at most 1,024 bytes as one value. Each
// but the last ends in a full stop.
const (
	maxPiece  = 900
	maxPieces = 16
)

func placeKey(rank int) string { return "weft-place-" + strconv.Itoa(rank) }
func rootKey(piece int) string { return "weft-root" + strconv.Itoa(piece) + "-0" }

// exchange learns rank 0's address, and the job's secret. It takes two fences and a constant
// number of requests on every rank but the first.
func exchange(s Store, open opener) (*member, error) {
	rank, size, name, err := s.Open()
	if err != nil {
		return nil, err
	}
	m, err := newMember(rank, size, "the launcher")
	if err != nil {
		_ = s.Close() // the cause matters more
		return nil, err
	}
	m.identity = identity{ID: abbreviate("PMI " + name)}
	s.Put(placeKey(rank), Place())
	s.Fence()

	var record rootRecord
	listen := func() {
		l := listener{secret: record.Secret}
		if record.OneHost {
			l.host = loopback
		}
		m.self, err = open(l)
	}
	if rank == 0 {
		record = rootRecord{OneHost: true, Secret: []byte(rand.Text())}
		for r := 1; r < size && record.OneHost; r++ {
			record.OneHost = s.Get(r, placeKey(r)) == Place()
		}
		listen()
		if err != nil {
			record.Failure = fmt.Sprintf("%.300s", err)
		}
		record.Root = m.self
		putRecord(s, record)
	}
	s.Fence()
	var garbled error
	if rank != 0 {
		record, garbled = getRecord(s)
	}
	err = cmp.Or(err, s.Close(), garbled)
	switch {
	case err != nil:
		return nil, err
	case record.Failure != "":
		return nil, fmt.Errorf("rank 0 could not listen: %q", record.Failure)
	case rank != 0:
		listen()
	}
	m.root = record.Root
	return m, err
}

func putRecord(s Store, record rootRecord) {
	text, _ := json.Marshal(record) // nothing in it can fail
	value, piece := base64.RawURLEncoding.EncodeToString(text), 0
	for ; len(value) > maxPiece; value, piece = value[maxPiece:], piece+1 {
		s.Put(rootKey(piece), value[:maxPiece]+".")
	}
	s.Put(rootKey(piece), value)
}

func getRecord(s Store) (record rootRecord, err error) {
	var value string
	for piece, more := 0, true; more && piece < maxPieces; piece++ {
		value, more = strings.CutSuffix(value+s.Get(0, rootKey(piece)), ".")
	}
	text, err := base64.RawURLEncoding.DecodeString(value)
	if err := cmp.Or(err, json.Unmarshal(text, &record)); err != nil {
		return record, fmt.Errorf("%w: the launcher garbled rank 0's address: %w", fault.Protocol, err)
	}
	return record, nil
}
