// Package weftnet gives a [net.Listener] and [net.Conn] over a [weft.Endpoint], so
// that net/http, gRPC and any other user of sockets can run over shared memory,
// or whatever else is the fastest path to the peer.
//
// The endpoint decides the address, the path and who gets in. Its own messages
// and regions work as ever beside the connections, and any number of connections
// to one peer share one link. Each has its own flow control, so one that nobody
// reads holds up no other.
//
// What Write has taken no longer depends on this process, as with a socket. Closing
// the endpoint also waits for it to arrive.
//
// # Behaviour
//
// Both ends must use weftnet. A connection passes golang.org/x/net/nettest on shm, tcp and
// udp;ofi_rxd. On a network each Write is a system call, as on a socket.
//
//   - When a deadline passes, the error is [os.ErrDeadlineExceeded]. The connection stays usable,
//     and the bytes that Write counted still arrive.
//   - When the other side calls CloseWrite, Read gives io.EOF after its data. After its Close,
//     Write also gives EPIPE.
//   - When its process ends, or its endpoint closes first, Read gives [weft.ErrPeerLost] after all
//     that had arrived, and never io.EOF.
//   - When this side closes the connection, the listener or the endpoint, calls give
//     [net.ErrClosed], pending ones too.
//   - Dial waits for PeerTimeout if the endpoint has not started, or has yet to use weftnet. It
//     gives ECONNREFUSED if the endpoint uses weftnet and has no listener, or has MaxPeers peers.
//
// RemoteAddr, and so http.Request.RemoteAddr, is the address that a client's endpoint says it has,
// and is not host:port for one with NoListen. Do not grant access by it. [Conn.Identity] has what
// was proved, and http.Server.ConnContext can hand that to a handler.
//
// # Limits
//
//   - A connection holds 256 KiB of unread bytes, which doubles up to 4 MiB while the reader keeps
//     up, and 64 KiB before Accept. Past that, Write waits. These bytes are outside
//     weft.Config.Budget.
//   - 1,024 connections may wait for Accept. Past that Dial waits, for PeerTimeout at most, and
//     past 65,536 it is refused.
//   - An endpoint has one listener at a time. A second Listen gives EADDRINUSE.
//
// A connection holds no descriptor or goroutine, and no buffer while nothing is unread.
package weftnet
