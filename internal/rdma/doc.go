// Package rdma binds libibverbs and librdmacm, which it loads at run time with no
// cgo. It needs Linux on amd64 or arm64.
//
// The types in abi_linux.go mirror C structures, and a pointer to one that a
// library made points into C's heap. Go memory reaches C in two ways: as an
// argument of function.call, which keeps it alive, or as part of a heap object
// that outlives the call. The libraries keep neither.
package rdma
