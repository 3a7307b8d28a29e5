// Package tcp is the link over a TCP connection.
//
// Its sockets are non-blocking and outside Go's netpoller, so a poll is one system call. Large
// payloads move straight between the socket and the user's buffer. A connection over loopback uses
// Reno, since pacing there only costs time. Package stream has the format, and package stripe adds
// further connections for bulk data.
package tcp
