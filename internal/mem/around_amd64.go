//go:build !purego

package mem

import "golang.org/x/sys/cpu"

// CanCopyAround says whether CopyAround is other than copy.
var CanCopyAround = cpu.X86.HasAVX2

// CopyAround is copy with stores that go round the caches. They are ordered
// before any later store. The slices are of one length, and do not overlap.
func CopyAround(dst, src []byte) {
	const line = 64
	head := int(-Address(dst) % line)
	if !CanCopyAround || len(src) < head+line {
		copy(dst, src)
		return
	}
	tail := head + (len(src)-head)&^(line-1)
	copy(dst, src[:head])
	copy(dst[tail:], src[tail:])
	copyLines(&dst[head], &src[head], tail-head)
}

// copyLines copies n > 0 bytes, which are whole cache lines of dst.
//
//go:noescape
func copyLines(dst, src *byte, n int)

// CopyScattered is CopyAround for some KiB that are in no cache. The processor is
// slow to start reading ahead, so four runs go at once. Its stores are ordered only
// by a later Fence.
func CopyScattered(dst, src []byte) {
	const line = 64
	head := int(-Address(dst) % line)
	if !CanCopyAround || len(src) < head+4*line {
		copy(dst, src)
		return
	}
	quarter := (len(src) - head) / 4 &^ (line - 1)
	tail := head + 4*quarter
	copy(dst, src[:head])
	copyQuarters(&dst[head], &src[head], quarter)
	copy(dst[tail:], src[tail:])
}

// copyQuarters copies four runs of quarter > 0 bytes, which are whole cache lines of dst.
//
//go:noescape
func copyQuarters(dst, src *byte, quarter int)
