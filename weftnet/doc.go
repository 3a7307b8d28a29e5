// Package weftnet gives a [net.Listener] and [net.Conn] over a [weft.Endpoint], so
// that net/http, gRPC and any other user of sockets can run over shared memory,
// or whatever else is the fastest path to the peer.
//
// The endpoint decides the address, the path and who gets in. Its own messages
// and regions work as ever beside the connections, and any number of connections
// to one peer share one link. Each has its own flow control, so one that nobody
// reads holds up no other.
//
// Unlike the kernel, a process that has exited sends nothing more. Close the
// endpoint before exiting: that waits for what was written to arrive.
package weftnet
