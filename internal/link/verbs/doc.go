// Package verbs is the link over RDMA adapters: InfiniBand, RoCE and iWARP. It
// needs Linux on amd64 or arm64. docs/rdma.md describes its protocol.
//
// A link is the TCP connection on which the peer was admitted, which sets up the
// rest and tells when the peer has gone; one reliable queue pair for frames; and,
// made when first needed, a lane in each direction for one-sided transfers.
package verbs

// The providers' names.
const (
	Name         = "verbs"
	DatagramName = "verbs;ofi_rxd"
)
