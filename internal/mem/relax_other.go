//go:build !amd64 || purego

package mem

// Relax comes between two looks at a word that another core will change. It takes some tens of cycles.
func Relax() {
	for range 32 {
		continue
	}
}
