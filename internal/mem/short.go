package mem

// CopyShort is copy to a dst that is long enough, and does not overlap src. It
// spares a word or two the cost of a call.
func CopyShort(dst, src []byte) {
	if last := len(src) - 8; uint(last) <= 8 {
		*(*[8]byte)(dst) = [8]byte(src)
		*(*[8]byte)(dst[last:]) = [8]byte(src[last:])
	} else {
		copy(dst, src)
	}
}
