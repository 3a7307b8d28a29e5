// Package faulttest holds the tests of what must hold when things go wrong. Each
// is written once, and runs in both public APIs on every provider, with real
// processes, signals and networks. It needs Linux.
//
// A new provider joins by a line in the providers table.
package faulttest
