package ofi

import (
	"fmt"
	"strconv"
	"strings"
)

// Errno is one of libfabric's error codes: EAGAIN is FI_EAGAIN. The numbers are
// those of Linux, on every system.
type Errno int

// The error codes (fi_errno).
const (
	EPERM         Errno = 1
	ENOENT        Errno = 2
	EINTR         Errno = 4
	EIO           Errno = 5
	E2BIG         Errno = 7
	EBADF         Errno = 9
	EAGAIN        Errno = 11
	ENOMEM        Errno = 12
	EACCES        Errno = 13
	EFAULT        Errno = 14
	EBUSY         Errno = 16
	ENODEV        Errno = 19
	EINVAL        Errno = 22
	EMFILE        Errno = 24
	ENOSPC        Errno = 28
	ENOSYS        Errno = 38
	ENOMSG        Errno = 42
	ENODATA       Errno = 61
	EOVERFLOW     Errno = 75
	EMSGSIZE      Errno = 90
	ENOPROTOOPT   Errno = 92
	EOPNOTSUPP    Errno = 95
	EADDRINUSE    Errno = 98
	EADDRNOTAVAIL Errno = 99
	ENETDOWN      Errno = 100
	ENETUNREACH   Errno = 101
	ECONNABORTED  Errno = 103
	ECONNRESET    Errno = 104
	ENOBUFS       Errno = 105
	EISCONN       Errno = 106
	ENOTCONN      Errno = 107
	ESHUTDOWN     Errno = 108
	ETIMEDOUT     Errno = 110
	ECONNREFUSED  Errno = 111
	EHOSTDOWN     Errno = 112
	EHOSTUNREACH  Errno = 113
	EALREADY      Errno = 114
	EINPROGRESS   Errno = 115
	EREMOTEIO     Errno = 121
	ECANCELED     Errno = 125
	EKEYREJECTED  Errno = 129
	EOTHER        Errno = 256
	ETOOSMALL     Errno = 257
	EOPBADSTATE   Errno = 258
	EAVAIL        Errno = 259
	EBADFLAGS     Errno = 260
	ENOEQ         Errno = 261
	EDOMAIN       Errno = 262
	ENOCQ         Errno = 263
	ECRC          Errno = 264
	ETRUNC        Errno = 265
	ENOKEY        Errno = 266
	ENOAV         Errno = 267
	EOVERRUN      Errno = 268
	ENORX         Errno = 269
	EFIREWALLADDR Errno = 271
)

var errnos = map[Errno]struct{ name, text string }{
	0:             {"FI_SUCCESS", "Success"},
	EPERM:         {"FI_EPERM", "Operation not permitted"},
	ENOENT:        {"FI_ENOENT", "No such file or directory"},
	EINTR:         {"FI_EINTR", "Interrupted system call"},
	EIO:           {"FI_EIO", "Input/output error"},
	E2BIG:         {"FI_E2BIG", "Argument list too long"},
	EBADF:         {"FI_EBADF", "Bad file descriptor"},
	EAGAIN:        {"FI_EAGAIN", "Resource temporarily unavailable"},
	ENOMEM:        {"FI_ENOMEM", "Cannot allocate memory"},
	EACCES:        {"FI_EACCES", "Permission denied"},
	EFAULT:        {"FI_EFAULT", "Bad address"},
	EBUSY:         {"FI_EBUSY", "Device or resource busy"},
	ENODEV:        {"FI_ENODEV", "No such device"},
	EINVAL:        {"FI_EINVAL", "Invalid argument"},
	EMFILE:        {"FI_EMFILE", "Too many open files"},
	ENOSPC:        {"FI_ENOSPC", "No space left on device"},
	ENOSYS:        {"FI_ENOSYS", "Function not implemented"},
	ENOMSG:        {"FI_ENOMSG", "No message of desired type"},
	ENODATA:       {"FI_ENODATA", "No data available"},
	EOVERFLOW:     {"FI_EOVERFLOW", "Value too large for defined data type"},
	EMSGSIZE:      {"FI_EMSGSIZE", "Message too long"},
	ENOPROTOOPT:   {"FI_ENOPROTOOPT", "Protocol not available"},
	EOPNOTSUPP:    {"FI_EOPNOTSUPP", "Operation not supported"},
	EADDRINUSE:    {"FI_EADDRINUSE", "Address already in use"},
	EADDRNOTAVAIL: {"FI_EADDRNOTAVAIL", "Cannot assign requested address"},
	ENETDOWN:      {"FI_ENETDOWN", "Network is down"},
	ENETUNREACH:   {"FI_ENETUNREACH", "Network is unreachable"},
	ECONNABORTED:  {"FI_ECONNABORTED", "Software caused connection abort"},
	ECONNRESET:    {"FI_ECONNRESET", "Connection reset by peer"},
	ENOBUFS:       {"FI_ENOBUFS", "No buffer space available"},
	EISCONN:       {"FI_EISCONN", "Transport endpoint is already connected"},
	ENOTCONN:      {"FI_ENOTCONN", "Transport endpoint is not connected"},
	ESHUTDOWN:     {"FI_ESHUTDOWN", "Cannot send after transport endpoint shutdown"},
	ETIMEDOUT:     {"FI_ETIMEDOUT", "Connection timed out"},
	ECONNREFUSED:  {"FI_ECONNREFUSED", "Connection refused"},
	EHOSTDOWN:     {"FI_EHOSTDOWN", "Host is down"},
	EHOSTUNREACH:  {"FI_EHOSTUNREACH", "No route to host"},
	EALREADY:      {"FI_EALREADY", "Operation already in progress"},
	EINPROGRESS:   {"FI_EINPROGRESS", "Operation now in progress"},
	EREMOTEIO:     {"FI_EREMOTEIO", "Remote I/O error"},
	ECANCELED:     {"FI_ECANCELED", "Operation canceled"},
	EKEYREJECTED:  {"FI_EKEYREJECTED", "Key was rejected by service"},
	EOTHER:        {"FI_EOTHER", "Unspecified error"},
	ETOOSMALL:     {"FI_ETOOSMALL", "Provided buffer is too small"},
	EOPBADSTATE:   {"FI_EOPBADSTATE", "Operation not permitted in current state"},
	EAVAIL:        {"FI_EAVAIL", "Error available"},
	EBADFLAGS:     {"FI_EBADFLAGS", "Flags not supported"},
	ENOEQ:         {"FI_ENOEQ", "Missing or unavailable event queue"},
	EDOMAIN:       {"FI_EDOMAIN", "Invalid resource domain"},
	ENOCQ:         {"FI_ENOCQ", "Missing or unavailable completion queue"},
	ECRC:          {"FI_ECRC", "CRC error"},
	ETRUNC:        {"FI_ETRUNC", "Truncation error"},
	ENOKEY:        {"FI_ENOKEY", "Required key not available"},
	ENOAV:         {"FI_ENOAV", "Missing or unavailable address vector"},
	EOVERRUN:      {"FI_EOVERRUN", "Queue has been overrun"},
	EFIREWALLADDR: {"FI_EFIREWALLADDR", "Host unreachable because it is behind a firewall"},
	ENORX:         {"FI_ENORX", "Receiver not ready, no receive buffers available"},
}

// Error returns the text that fi_strerror gives for the code.
func (e Errno) Error() string {
	if known, ok := errnos[e]; ok {
		return known.text
	}
	if e >= EOTHER {
		return errnos[EOTHER].text
	}
	return fmt.Sprintf("Unknown error %d", int(e))
}

// MarshalText returns the code's name, such as "FI_EAGAIN", or else its number.
func (e Errno) MarshalText() ([]byte, error) { return []byte(e.name()), nil }

func (e Errno) name() string {
	if known, ok := errnos[e]; ok {
		return known.name
	}
	return strconv.Itoa(int(e))
}

// UnmarshalText reads a name in any case, with or without FI_, or a decimal,
// octal or hexadecimal number. A sign is ignored, as C's calls return codes
// negated.
func (e *Errno) UnmarshalText(text []byte) error {
	word := strings.TrimLeft(strings.TrimSpace(string(text)), "+-")
	if n, err := strconv.ParseInt(word, 0, 32); err == nil {
		*e = Errno(n)
		return nil
	}
	name := "FI_" + strings.TrimPrefix(strings.ToUpper(word), "FI_")
	if name == "FI_EWOULDBLOCK" {
		name = "FI_EAGAIN"
	}
	for code, known := range errnos {
		if known.name == name {
			*e = code
			return nil
		}
	}
	return fmt.Errorf("unknown error code %q: want a number, or a name such as FI_EAGAIN", text)
}
