//go:build !unix

package launch

import (
	"errors"
	"net"
)

func inherited(string) (net.Conn, error) { return nil, errors.ErrUnsupported }
