//go:build !purego

package mem

// Relax comes between two looks at a word that another core will change. Without it the processor
// runs many looks ahead, and has to throw them all away when the word does change.
func Relax()
