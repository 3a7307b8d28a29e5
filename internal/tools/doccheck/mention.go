package main

import (
	"fmt"
	"regexp"
	"strings"
)

// checkMention checks a use of the weft command in prose, which may have placeholders and so
// cannot be run. Its subcommands and flags must be in record, the text of docs/api.txt.
func checkMention(mention, record string) error {
	has := func(pattern string) bool { return regexp.MustCompile(`(?m)^command ` + pattern).MatchString(record) }
	command, words := "weft", strings.Fields(mention)[1:]
	for len(words) > 0 && !strings.HasPrefix(words[0], "-") && has(command+` [a-z]`) {
		if words[0] == strings.ToUpper(words[0]) {
			return nil // a placeholder stands for any subcommand, whose flags differ
		}
		command, words = command+" "+words[0], words[1:]
		if !has(command + `$`) {
			return fmt.Errorf("there is no command %s", command)
		}
	}
	for _, word := range words {
		flag, _, _ := strings.Cut(word, "=")
		if strings.HasPrefix(flag, "-") && !has(command+` (-\w, )?`+regexp.QuoteMeta(flag)+`([, ]|$)`) {
			return fmt.Errorf("%s has no flag %s", command, flag)
		}
	}
	return nil
}
