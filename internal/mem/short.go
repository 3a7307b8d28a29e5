package mem

import "unsafe"

// CopyShort is copy between slices that do not overlap. It spares a word or two
// the cost of a call.
func CopyShort(dst, src []byte) {
	if last := len(src) - 8; uint(last) <= 8 && len(src) <= len(dst) {
		to, from := unsafe.Pointer(unsafe.SliceData(dst)), unsafe.Pointer(unsafe.SliceData(src))
		*(*[8]byte)(to) = *(*[8]byte)(from)
		*(*[8]byte)(unsafe.Add(to, last)) = *(*[8]byte)(unsafe.Add(from, last))
	} else {
		copy(dst, src)
	}
}
