package mem

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestCopyAroundIsCopyAtEveryAlignment(t *testing.T) {
	src := make([]byte, 1024)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	for at := range 130 {
		for n := range 400 {
			got, want := make([]byte, 600), make([]byte, 600)
			from := src[at*7%64:][:n]
			CopyAround(got[at:at+n], from)
			if copy(want[at:], from); !bytes.Equal(got, want) {
				t.Fatalf("%d bytes to offset %d differ", n, at)
			}
		}
	}
}
