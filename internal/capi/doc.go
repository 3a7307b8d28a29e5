// Package capi is the C interface, weft.h, over package weft. It checks arguments, turns
// objects into handles and errors into codes, and holds no protocol.
//
// weft_linux.c has the public functions. Each calls one of this package's exported
// functions, on the caller's own thread, so a blocking call polls just as Go's does.
// Package cshared starts the runtime and keeps it out of the program's way.
//
// It needs cgo, so it is built only with the tag libweft or plugin.
package capi
