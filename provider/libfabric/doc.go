// Package libfabric lets Weft reach fabrics that only a vendor's libfabric
// provider knows, such as Slingshot, EFA and Omni-Path. Import it for its effect:
//
//	import _ "github.com/weft/weft/provider/libfabric"
//
// and name a provider: "cxi", "efa", "gni", "mxm", "opx", "psm", "psm2", "psm3",
// "ucx" or "usnic"; "libfabric:NAME" for any that the library has; or "libfabric"
// for the one that it ranks first. None is used unless it is named.
//
// It needs no cgo. It loads libfabric.so.1 when one of those names is first asked
// about, and a program runs as before on a host without it. The import does make a
// Linux program depend on glibc's loader. Anywhere but on Linux for amd64 and arm64
// it does nothing.
package libfabric
