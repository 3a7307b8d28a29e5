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
		if err := p.follow(l.text); (err == nil) != (i == 0) {
			t.Errorf("%s: %v", l.text, err)
		}
	}
}

func TestAMentionNeedsItsSubcommandAndItsFlags(t *testing.T) {
	const record = "command weft\ncommand weft perf\ncommand weft perf lat\ncommand weft perf lat --json\n" +
		"command weft run\ncommand weft run -n, --ranks int\n"
	for mention, valid := range map[string]bool{
		"weft perf lat --json": true, "weft run -n RANKS program": true, "weft run --ranks=2": true, "weft perf TEST --json": true,
		"weft walk": false, "weft perf latency": false, "weft perf --json": false, "weft run --rank 2": false,
	} {
		if err := checkMention(mention, record); (err == nil) != valid {
			t.Errorf("%s: %v", mention, err)
		}
	}
}
