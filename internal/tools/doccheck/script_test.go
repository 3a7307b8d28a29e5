//go:build unix

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// pageOf reads a page in which ~~~ stands for a fence, and === for three tildes.
func pageOf(t *testing.T, text string) *page {
	t.Helper()
	path := filepath.Join(t.TempDir(), "page.md")
	if err := os.WriteFile(path, []byte(strings.NewReplacer("~~~", "```", "===", "~~~").Replace(text)), 0o644); err != nil {
		t.Fatal(err)
	}
	p, err := readPage(path)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestNoBlockEscapes(t *testing.T) {
	for _, text := range []string{
		"Type:\n\n    true\n",
		"# Type\n    true\n",
		"~~~sh\nfalse\n",
		"===sh\nfalse\n===\n",
		"> ~~~sh\n> false\n> ~~~\n",
		"~~~console\n$ true\n~~~\n~~~text\nunchecked\n~~~\n",
		"~~~c\n// a.c\nint main;\n~~~\n~~~sh\n# Not run by CI: it needs a cluster.\ncc a.c\n~~~\n",
		"~~~\ntrue\n~~~\n",
		"~~~yaml\nkind: Job\n~~~\n",
		"~~~c\nint main;\n~~~\n",
		"~~~c\n// unused.c\nint main;\n~~~\n~~~sh\ntrue\n~~~\n",
		"~~~text\nthe output of nothing\n~~~\n",
		"~~~go\nprintln()\n~~~\n~~~text\nthe output of a fragment\n~~~\n",
		"~~~yaml\n# Not run by CI:\nkind: Job\n~~~\n",
		"~~~sh\n# Not run by CI: it needs a cluster.\nsrun 'unclosed\n~~~\n",
	} {
		if _, err := pageOf(t, text).script(ciScripts{}); err == nil {
			t.Errorf("this passed:\n%s", text)
		}
	}
}

func TestABlockIsLeftToCIOnlyIfCIHasEveryLine(t *testing.T) {
	dir := t.TempDir()
	text := "step go test ./...\n# go vet\nX=1 go run ./internal/tools/doccheck a.md docs/b.md\ngo run ./internal/tools/doccheck -n c.md\n"
	if err := os.WriteFile(filepath.Join(dir, "run"), []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	ci, err := readCI(dir)
	if err != nil || strings.Join(ci.pages, " ") != "a.md docs/b.md" {
		t.Fatal(ci.pages, err)
	}
	s, err := pageOf(t, "~~~sh\ngo test ./...  # all\n~~~\n~~~sh\ngo test ./...\ngo vet\n~~~\n").script(ci)
	if err != nil || len(s.steps) != 1 || s.steps[0].line != 4 {
		t.Error(s.steps, err)
	}
}

func TestAPageFailsAtTheBlockThatIsWrong(t *testing.T) {
	const file = "~~~sh\n# a/b.sh\necho one\n~~~\n~~~sh\n# a/b.sh\necho two\n~~~\n"
	for text, want := range map[string]string{
		file + "~~~sh\nsh a/b.sh\n~~~\n\n~~~text\none\ntwo\n~~~\n":               "",
		"~~~sh\nx=7\n~~~\n~~~console\n$ seq $x\n1\n...\n6...\n7\n~~~\n":          "",
		"~~~sh\ntrue\n~~~\n~~~console\n$ seq 2\n1\n~~~\n":                        "page.md:4: it printed",
		"~~~sh\ntrue\n~~~\n~~~sh\nfalse\ntrue\n~~~\n~~~sh\ntrue\n~~~\n":          "page.md:4: exit status 1",
		"~~~sh\nsleep 9 &\nkill $!\nwait\ntrue & wait $!\n~~~\n":                 "",
		"~~~sh\nexit\nfalse\n~~~\n":                                              "page.md:1: this block ends",
		"~~~sh\nfalse && true\ntrue\n~~~\n":                                      "page.md:1: exit status 1",
		"~~~sh\nfalse &\nwhile kill -0 $! 2>/dev/null; do :; done\n~~~\n":        "page.md:1: exit status 1",
		"~~~sh\ncat <<E |\n1\nE\ncat &&\necho \\\n2\n~~~\n~~~text\n1\n2\n~~~\n":  "",
		"~~~sh\nexit\n~~~\n~~~sh\nfalse\n~~~\n":                                  "page.md:1: this block ends",
		"~~~sh\n# Not run by CI: it would fail.\nfalse\n~~~\n~~~sh\ntrue\n~~~\n": "",
	} {
		p, dir := pageOf(t, text), t.TempDir()
		s, err := p.script(ciScripts{})
		if err != nil {
			t.Fatal(err)
		}
		cmd := exec.Command("bash", "-ec", shellOf(s.steps))
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "DOCCHECK="+dir)
		err = p.compare(s.steps, dir, cmd.Run())
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%sgave %v, not %q", text, err, want)
		}
	}
}
