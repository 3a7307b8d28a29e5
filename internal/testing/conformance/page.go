package conformance

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// The results of a feature on a provider. The page names the providers that have either of the last two.
const (
	tick   = "passed"
	absent = "Not on"
	unrun  = "Not run on"
)

const preface = `# Features

The conformance suite writes this page, and fails when it is out of date. Unless its line says otherwise, each feature has passed its test
on every provider below, both with automatic progress and with manual progress under ` + "`FI_THREAD_DOMAIN`" + `.
[Providers](providers.md) says what they ran on.

`

const providersLine = "Providers: "

// matrix is the page's content.
type matrix struct {
	providers []string
	cells     map[[2]string]string // by label and provider
}

var quoted = regexp.MustCompile("`([^`]+)`")

func namesIn(text string) (names []string) {
	for _, m := range quoted.FindAllStringSubmatch(text, -1) {
		names = append(names, m[1])
	}
	return names
}

func listOf(names []string) string { return "`" + strings.Join(names, "`, `") + "`." }

// parse reads lines such as "- LABEL **Not on** `a`, `b`. **Not run on** `c`."
func parse(page string) matrix {
	m := matrix{cells: make(map[[2]string]string)}
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, providersLine) {
			m.providers = namesIn(line)
		}
		item, ok := strings.CutPrefix(line, "- ")
		if !ok {
			continue
		}
		parts := strings.Split(item, "**")
		label := strings.TrimSpace(parts[0])
		for _, name := range m.providers {
			m.cells[[2]string{label, name}] = tick
		}
		for i := 1; i+1 < len(parts); i += 2 {
			for _, name := range namesIn(parts[i+1]) {
				m.cells[[2]string{label, name}] = parts[i]
			}
		}
	}
	return m
}

func (m matrix) String() string {
	var page strings.Builder
	page.WriteString(preface + providersLine + listOf(m.providers) + "\n")
	for _, s := range sections {
		fmt.Fprintf(&page, "\n## %s\n\n", s.title)
		for _, f := range s.features {
			byResult := make(map[string][]string)
			for _, name := range m.providers {
				result := cmp.Or(m.cells[[2]string{f.label, name}], unrun)
				byResult[result] = append(byResult[result], name)
			}
			page.WriteString("- " + f.label)
			for _, result := range []string{absent, unrun} {
				if names := byResult[result]; names != nil {
					fmt.Fprintf(&page, " **%s** %s", result, listOf(names))
				}
			}
			page.WriteString("\n")
		}
	}
	return page.String()
}

// pagePath looks upwards from the working directory, as a test's is its package's.
func pagePath() (string, bool) {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, "docs", "reference", "features.md"), true
		}
	}
	return "", false
}

var pageLock sync.Mutex

// reconcile compares a provider's results with the page, or writes them there.
func reconcile(provider string, column map[string]string) error {
	path, ok := pagePath()
	if !ok {
		return nil // a test binary that runs away from its source
	}
	pageLock.Lock()
	defer pageLock.Unlock()
	old, err := os.ReadFile(path)
	if err != nil && !os.IsNotExist(err) {
		return err
	}
	page := strings.ReplaceAll(string(old), "\r\n", "\n")
	m := parse(page)
	if !slices.Contains(m.providers, provider) {
		m.providers = append(m.providers, provider)
	}
	for label, cell := range column {
		m.cells[[2]string{label, provider}] = cell
	}
	if os.Getenv("WEFT_UPDATE_FEATURES") != "" {
		return os.WriteFile(path, []byte(m.String()), 0o644)
	}
	for line := range strings.Lines(m.String()) {
		if !strings.Contains(page, line) {
			return fmt.Errorf("%s does not have this result of %s: %q. If it is right, run the test with WEFT_UPDATE_FEATURES=1", path, provider, line)
		}
	}
	if page != m.String() {
		return fmt.Errorf("%s has lines that the suite does not write: run the test with WEFT_UPDATE_FEATURES=1", path)
	}
	return nil
}
