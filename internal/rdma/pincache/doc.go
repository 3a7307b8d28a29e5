// Package pincache keeps registrations of memory, so that a buffer that is used
// again need not be registered again. It needs Linux.
//
// A registration holds pages, and a buffer is named by its address. So an entry is
// kept only while the address is sure to lead to the same pages: Go memory is
// pinned, other host memory is watched with userfaultfd, and a device's allocation
// is known by a number that is never reused.
package pincache
