package main

import (
	"errors"
	"fmt"
	"os/exec"
	"path"
	"regexp"
	"strings"
)

// script is what the blocks of a page ask for.
type script struct {
	steps     []step
	fragments []block
	excused   int
}

// step is the shell commands that one block comes to.
type step struct {
	line     int
	commands string
	output   string // as the page shows it; empty for any
}

var (
	fileName = regexp.MustCompile(`^(?://|#) ([\w/-]+\.\w+)\n`)
	excuse   = regexp.MustCompile(`^# Not run by CI: \S+ \S.*\.\n`)
	program  = regexp.MustCompile(`(?m)^package main$`)
)

func (p *page) script(ci ciScripts) (s script, err error) {
	var errs []error
	for _, line := range p.indented {
		errs = append(errs, p.at(line, errors.New("indented code is not run: fence it, and name its language")))
	}
	for i := 0; i < len(p.blocks); i++ {
		b, output := p.blocks[i], ""
		if p.outputFollows(i) {
			i++
			output = p.blocks[i].text
		}
		errs = append(errs, p.at(b.line, s.add(p, b, output, ci)))
	}
	return s, errors.Join(errs...)
}

func (s *script) add(p *page, b block, output string, ci ciScripts) error {
	commands, shell := b.text, b.language == "sh" || b.language == "console"
	if b.language == "console" {
		commands, output = splitConsole(b.text)
	}
	name := fileName.FindStringSubmatch(b.text)
	switch {
	case excuse.MatchString(b.text):
		s.excused++
		if shell {
			return checkSyntax(commands)
		}
		return nil
	case name != nil:
		if !p.usesLater(b, name[1]) {
			return fmt.Errorf("no later command uses %s", name[1])
		}
		commands = fmt.Sprintf("mkdir -p %s\ncat >>%s %s", path.Dir(name[1]), name[1], hereDocument(b.text))
	case shell:
		if output == "" && ci.runs(commands) {
			return nil
		}
	case b.language == "python":
		commands = fmt.Sprintf("cat >$DOCCHECK/main.py %spython3 $DOCCHECK/main.py\n", hereDocument(b.text))
	case b.language == "go" && program.MatchString(b.text):
		commands = fmt.Sprintf("cat >$DOCCHECK/main.go %sgo run $DOCCHECK/main.go\n", hereDocument(b.text))
	case b.language == "go" && output == "":
		s.fragments = append(s.fragments, b)
		return nil
	default:
		return fmt.Errorf("nothing runs this block of %q: see go doc ./internal/tools/doccheck", b.language)
	}
	s.steps = append(s.steps, step{b.line, commands, output})
	return nil
}

// usesLater reports whether a command after b names the file, or its directory.
func (p *page) usesLater(b block, file string) bool {
	for _, later := range p.blocks {
		if later.line > b.line && (later.language == "sh" || later.language == "console") &&
			(strings.Contains(later.text, file) || path.Dir(file) != "." && strings.Contains(later.text, path.Dir(file))) {
			return true
		}
	}
	return false
}

func hereDocument(text string) string { return "<<'END_OF_BLOCK'\n" + text + "END_OF_BLOCK\n" }

func splitConsole(text string) (commands, output string) {
	for line := range strings.Lines(text) {
		if typed, ok := strings.CutPrefix(line, "$ "); ok {
			commands += typed
		} else if strings.HasSuffix(commands, "\\\n") {
			commands += line
		} else {
			output += line
		}
	}
	return commands, output
}

func checkSyntax(commands string) error {
	if out, err := exec.Command("bash", "-nc", commands).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

// shows reports whether the page shows what the step printed.
func (s step) shows(printed string) bool {
	pattern := strings.NewReplacer(`\.\.\.`+"\n", `(.*\n)?`, `\.\.\.`, ".*").Replace(regexp.QuoteMeta(s.output))
	return s.output == "" || regexp.MustCompile(`(?s)^`+pattern+`$`).MatchString(printed)
}
