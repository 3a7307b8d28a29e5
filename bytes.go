package weft

import "github.com/weft/weft/ofi"

// BytesOf returns the memory of values, to send, receive into or expose. It does
// not copy. The numbers travel in this machine's byte order.
func BytesOf[T ofi.Number](values []T) []byte { return ofi.BytesOf(values) }
