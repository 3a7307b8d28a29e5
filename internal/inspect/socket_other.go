//go:build !linux

package inspect

import (
	"errors"
	"io"
)

func serve() io.Closer { return nil }

// Ask needs Linux.
func Ask(int, any) error { return errors.ErrUnsupported }
