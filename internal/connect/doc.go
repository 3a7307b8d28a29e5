// Package connect turns addresses into admitted links. It owns an endpoint's
// port and name, chooses the provider for each peer, and enforces who gets in.
//
// It knows no link. Each link describes itself in a Provider, which package builtin
// or a public provider package puts in the table.
//
// # Finding the listener
//
// An endpoint's name is the ip:port of a TCP listener, which it holds whatever its providers. shm
// listens on the abstract Unix socket @weft/ip:port, named after the bound address. A dialler tries
// the exact address, and then, if the IP is this host's, [::] and 0.0.0.0.
//
// A listener answers on its port only once all of its providers listen. So a dialler that found no
// Unix socket, and then gets an answer over TCP, hangs up and looks once more. An endpoint that
// does not listen is named nolisten/ and, in hexadecimal, the first 12 bytes of the SHA-256 of its
// incarnation.
//
// # Dialling
//
// A dial that finds nobody, or whose connection is dropped before it is in use, is repeated with
// pauses of up to 0.2 s until PeerTimeout has passed. The same happens when the listener is out of
// descriptors, unless the dial waits in the kernel's backlog. A dialler that is itself out of
// descriptors fails at once, with an error that names the limit.
//
// A flood of bad connections would also flood the log. So each kind of warning is logged at most
// once a second, and down to once a minute while the flood lasts. The next record has the number
// that were suppressed.
package connect
