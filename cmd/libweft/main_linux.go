//go:build libweft

// Libweft is the shared library of the C interface, which internal/capi/weft.h describes.
// The script beside this file builds and installs it.
//
// The plug-in for libfabric has the same interface in it, so one build of that can serve
// as both libraries. This one needs only Go and a C compiler.
package main

import _ "github.com/weft/weft/internal/capi"

func main() {}
