// Package ofi is the OpenFabrics Interfaces, the API of libfabric, in Go. It
// follows libfabric's manual pages in meaning, and each doc comment names the
// call that it stands for.
//
// [GetInfo] describes the ways to communicate. From one of them come a [Fabric],
// a [Domain], and in that an [Endpoint], which is bound to an [AV] of peers and
// to a [CQ], and then enabled. Operations are posted to the endpoint and end,
// each exactly once, in the queue.
//
// No mode bit is required, and local buffers need no registration. An
// operation's context is any uint64, and an address is a string such as
// "10.0.0.1:4000". A buffer belongs to its operation until that completes.
//
// [EAGAIN] and [EAVAIL] are returned bare, so they may be compared with == and
// cost nothing. Every other error is an [*Error], which says why, and whose code
// [errors.Is] finds.
//
// Every call is safe from any goroutine, unless the domain was opened with
// [ThreadDomain]. Even then [CQ.Signal], [Counter.Add] and the methods of an
// [EQ] are.
package ofi
