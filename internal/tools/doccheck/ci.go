package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/weft/weft/internal/tools/typed"
)

// ciScripts is what CI runs by itself.
type ciScripts struct {
	commands map[string]bool
	pages    []string // those that a step gives to doccheck
}

var (
	comment  = regexp.MustCompile(`(^|\s)#.*`)
	spelling = strings.NewReplacer(`"`, "", "$module", typed.Module)
)

// command returns a line of shell in a form in which a page's and a script's can be compared.
func command(line string) string {
	words := strings.Fields(spelling.Replace(comment.ReplaceAllString(line, "")))
	return strings.TrimPrefix(strings.Join(words, " "), "step ")
}

func readCI(dir string) (ciScripts, error) {
	ci := ciScripts{commands: map[string]bool{}}
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(path)
		for line := range strings.Lines(string(text)) {
			line = command(line)
			ci.commands[line] = true
			if _, pages, ok := strings.Cut(line, "/doccheck "); ok && !strings.HasPrefix(pages, "-n") {
				ci.pages = append(ci.pages, strings.Fields(pages)...)
			}
		}
		return err
	})
	return ci, err
}

// runs reports whether CI has each of the commands.
func (ci ciScripts) runs(commands string) bool {
	for line := range strings.Lines(commands) {
		if c := command(line); c != "" && !ci.commands[c] {
			return false
		}
	}
	return true
}
