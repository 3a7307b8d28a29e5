package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/weft/weft/internal/tools/typed"
)

// commandLines lists what the command's help offers, so not what is hidden.
func commandLines() ([]string, error) {
	dir, err := os.MkdirTemp("", "weft-api")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	program := filepath.Join(dir, "weft")
	if _, err := typed.Go(".", "build", "-o", program, "./cmd/weft"); err != nil {
		return nil, err
	}
	return helpLines(program, "weft")
}

var (
	flagLine     = regexp.MustCompile(`^ +((?:-\w, )?--\S+(?: \S+)?)(?:  |$)`)
	defaultValue = regexp.MustCompile(` \(default .*\)$`)
)

func helpLines(program, command string) ([]string, error) {
	help, err := exec.Command(program, append(strings.Fields(command)[1:], "--help")...).Output()
	if err != nil {
		return nil, fmt.Errorf("%s --help: %w", command, err)
	}
	lines, section := []string{"command " + command}, ""
	for line := range strings.SplitSeq(string(help), "\n") {
		flag := flagLine.FindStringSubmatch(line)
		switch {
		case !strings.HasPrefix(line, " "):
			section = line
		case strings.HasSuffix(section, "Flags:") && flag != nil:
			lines = append(lines, fmt.Sprintf("command %s %s%s", command, flag[1], defaultValue.FindString(line)))
		case section == "Available Commands:":
			more, err := helpLines(program, command+" "+strings.Fields(line)[0])
			if err != nil {
				return nil, err
			}
			lines = append(lines, more...)
		}
	}
	return lines, nil
}
