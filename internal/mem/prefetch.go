package mem

// Each block of a scattered transfer lies in a page that the TLB lacks, and the walk of the page
// tables takes as long as copying 4 KiB. The processor can make several walks at once, but only if
// it is asked for them together: prefetching one block ahead gains little. So a loop over blocks
// prefetches the first line of a whole group, which nearly doubles its speed.

const prefetchGroup = 16

// Ahead returns which of n blocks to Prefetch before block i is copied. Mostly there are none.
func Ahead(i, n int) (from, to int) {
	if i%prefetchGroup != 0 {
		return 0, 0
	}
	return min(i+1, n), min(i+1+prefetchGroup, n)
}

// Prefetch starts to load the first line of block. It never faults.
func Prefetch(block []byte) {
	if len(block) > 0 {
		prefetch(&block[0])
	}
}
