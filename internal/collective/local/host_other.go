//go:build !linux

package local

import (
	"errors"

	"github.com/weft/weft/internal/mem"
)

// No other system's segments can be mapped, so no Arena is ever made there.

const processID = 0

// Cache is 0, which names no cache.
var Cache = func() uint64 { return 0 }

func fileOf(*mem.Segment) (file, bool)            { return file{}, false }
func (file) open(int, bool) (*mem.Segment, error) { return nil, errors.ErrUnsupported }

type doorbell struct {
	fd int
	id uint64
}

type doorbellName struct{}

func nameDoorbell(uint64) doorbellName { return doorbellName{} }
func (*doorbell) open() error          { return errors.ErrUnsupported }
func (*doorbell) ring(*doorbellName)   {}
func (*doorbell) drain()               {}
func (*doorbell) close()               {}
