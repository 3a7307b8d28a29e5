//go:build !amd64 || purego

package mem

// CanCopyAround says whether CopyAround is other than copy.
const CanCopyAround = false

// CopyAround is copy, on a processor for which we have no better.
func CopyAround(dst, src []byte) { copy(dst, src) }

// CopyUnordered is copy too.
func CopyUnordered(dst, src []byte) { copy(dst, src) }
