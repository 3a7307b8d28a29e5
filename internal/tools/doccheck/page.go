package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

type page struct {
	path     string
	blocks   []block
	links    []span
	anchors  []string
	mentions []span // of the weft command, in prose
	unfenced []int  // the lines on which code starts that is not between two plain fences
}

type block struct {
	language, text string
	line, end      int // of its fences
}

type span struct {
	text string
	line int
}

var (
	codeSpan    = regexp.MustCompile("`[^`]*`")
	linkTarget  = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`^#+ +(.*)`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
	// Markdown also shows code after tildes, in <pre>, and after a fence in a quotation or a list item.
	otherFence = regexp.MustCompile("^[\\s>*+.\\d-]*(```|~~~|<pre)")
)

// readPages reads the named pages, or with no name all that git does not ignore.
func readPages(paths []string) (pages []*page, err error) {
	if len(paths) == 0 {
		list, err := exec.Command("git", "ls-files", "--cached", "--others", "--exclude-standard", "*.md").Output()
		if err != nil {
			return nil, fmt.Errorf("git ls-files: %w", err)
		}
		paths = strings.Fields(string(list))
	}
	for _, path := range paths {
		p, err := readPage(path)
		if err != nil {
			return nil, err
		}
		pages = append(pages, p)
	}
	return pages, nil
}

func readPage(path string) (*page, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	p := &page{path: path}
	var open *block
	lines := strings.Split(string(text), "\n")
	for i, line := range lines {
		language, fence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case fence && open == nil:
			open = &block{language: language, line: i + 1}
		case fence:
			open.end = i + 1
			p.blocks, open = append(p.blocks, *open), nil
		case open != nil:
			open.text += line + "\n"
		case otherFence.MatchString(line) || isIndented(line) && (i == 0 || endsParagraph(lines[i-1])):
			p.unfenced = append(p.unfenced, i+1)
		default:
			p.readProse(line, i+1)
		}
	}
	if open != nil {
		p.unfenced = append(p.unfenced, open.line)
	}
	return p, nil
}

func isIndented(line string) bool {
	return strings.TrimSpace(line) != "" && (strings.HasPrefix(line, "    ") || strings.HasPrefix(line, "\t"))
}

// endsParagraph reports whether an indented line after this one is code, and not more prose.
func endsParagraph(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line == "```" || heading.MatchString(line)
}

func (p *page) readProse(text string, line int) {
	if title := heading.FindStringSubmatch(text); title != nil {
		p.anchors = append(p.anchors, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
	}
	for _, code := range codeSpan.FindAllString(text, -1) {
		if strings.HasPrefix(code, "`weft ") {
			p.mentions = append(p.mentions, span{strings.Trim(code, "`"), line})
		}
	}
	for _, m := range linkTarget.FindAllStringSubmatch(codeSpan.ReplaceAllString(text, ""), -1) {
		if !strings.Contains(m[1], "://") {
			p.links = append(p.links, span{m[1], line})
		}
	}
}

// outputFollows reports whether block i is followed at once by a block of text, which is its output.
func (p *page) outputFollows(i int) bool {
	return i+1 < len(p.blocks) && p.blocks[i+1].language == "text" && p.blocks[i+1].line <= p.blocks[i].end+2
}

// at gives an error its place in the page.
func (p *page) at(line int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s:%d: %w", p.path, line, err)
}

// follow returns why a relative link leads nowhere.
func (p *page) follow(target string) error {
	file, anchor, _ := strings.Cut(target, "#")
	path := p.path
	if file != "" {
		path = filepath.Join(filepath.Dir(p.path), file)
	}
	if _, err := os.Stat(path); err != nil || anchor == "" {
		return err
	}
	to, err := readPage(path)
	if err == nil && !slices.Contains(to.anchors, anchor) {
		err = fmt.Errorf("%s has no heading for #%s", path, anchor)
	}
	return err
}
