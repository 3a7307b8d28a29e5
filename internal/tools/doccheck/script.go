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
	leftToCI  int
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
	for _, line := range p.unfenced {
		errs = append(errs, p.at(line, errors.New("this code is not run: put it between two lines of ```, and name its language")))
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
		if output != "" {
			return errors.New("a console block has its own output, so nothing checks the text after it")
		}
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
		if !p.usesLater(b, name[1], ci) {
			return fmt.Errorf("no later command that is run uses %s", name[1])
		}
		commands = fmt.Sprintf("mkdir -p %s\ncat >>%s %s", path.Dir(name[1]), name[1], hereDocument(b.text))
	case shell:
		if output == "" && ci.runs(commands) {
			s.leftToCI++
			return nil
		}
		commands = checkEach(commands)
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

// usesLater reports whether a command that is run after b names the file, or its directory.
func (p *page) usesLater(b block, file string, ci ciScripts) bool {
	for _, later := range p.blocks {
		run := (later.language == "sh" || later.language == "console") && !excuse.MatchString(later.text) && !ci.runs(later.text)
		if run && later.line > b.line &&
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

// checkEach makes the failure of any command fatal. Bash's -e overlooks that of cc in
// "cc x.c && ./a.out", so the status is tested after each line that completes a command.
// The process that was last put in the background is noted there too, for the epilogue.
func checkEach(commands string) string {
	var checked, pending string
	for line := range strings.Lines(commands) {
		pending += line
		// Bash only warns of a here-document that has yet to end.
		complaint, err := exec.Command("bash", "-nc", pending).CombinedOutput()
		if err == nil && len(complaint) == 0 && !strings.HasSuffix(line, "\\\n") {
			checked, pending = checked+pending+`(exit $?); DOCCHECK_JOBS+=" ${!:-}"`+"\n", ""
		}
	}
	return checked + pending
}

// shows reports whether the page shows what the step printed.
func (s step) shows(printed string) bool {
	pattern := strings.NewReplacer(`\.\.\.`+"\n", `(.*\n)?`, `\.\.\.`, ".*").Replace(regexp.QuoteMeta(s.output))
	return s.output == "" || regexp.MustCompile(`(?s)^`+pattern+`$`).MatchString(printed)
}
