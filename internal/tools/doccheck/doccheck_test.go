package main

import (
	"os"
	"path/filepath"
	"testing"
)

func TestALinkNeedsItsFileAndItsHeading(t *testing.T) {
	path := filepath.Join(t.TempDir(), "page.md")
	text := "# The `shm` ring's size\n[a](#the-shm-rings-size) [b](page.md#none) [c](none.md) `x[i](y)`\n```go\n# No heading\n```\n[d](#no-heading)\n"
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	p, err := readPage(path)
	if err != nil || len(p.links) != 4 {
		t.Fatal(p, err)
	}
	for i, l := range p.links {
		if err := p.follow(l.target); (err == nil) != (i == 0) {
			t.Errorf("%s: %v", l.target, err)
		}
	}
}
