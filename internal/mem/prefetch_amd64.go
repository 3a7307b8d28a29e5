//go:build !purego

package mem

//go:noescape
func prefetch(line *byte)

//go:noescape
func prefetchToWrite(line *byte)
