// Package verbs adds the providers for InfiniBand, RoCE and iWARP adapters to a
// program that imports it:
//
//	import _ "github.com/weft/weft/provider/verbs"
//
// "verbs" uses reliable connections, and is then chosen for each peer on another
// host that it reaches. "verbs;ofi_rxd" uses datagrams, and only when it is named.
//
// The package loads rdma-core at run time and needs no cgo, but a program that
// imports it needs the system's dynamic loader. Without rdma-core or an adapter,
// and on systems other than Linux, the program runs as if it had not imported it.
// docs/rdma.md has the rest.
package verbs
