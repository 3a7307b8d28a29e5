// Package stream makes a link.Conn of a byte pipe. It batches small writes,
// and moves large pieces straight between the pipe and the caller's memory.
//
// The pipe carries two kinds of record, whose integers are little-endian:
//
//   - A frame: length (4 bytes, 1 to 65,664), then the frame.
//   - A piece: length with bit 31 set (4 bytes, 0 to 16 MiB), the transfer's number (8), then that
//     many of its bytes.
//
// A sender pads with empty pieces so that a large payload starts at least 32 bytes into a write: on
// Zen 3 the kernel's copy is much slower otherwise. A length outside these ranges ends the
// connection. Records have no checksum beyond TCP's. Under TLS they are the plain text of the
// session that the handshake began.
package stream
