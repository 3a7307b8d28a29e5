package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

type page struct {
	path    string
	blocks  []block
	links   []link
	anchors []string
}

type block struct {
	language, text string
	line, end      int // of its fences
}

type link struct {
	target string
	line   int
}

var (
	codeSpan    = regexp.MustCompile("`[^`]*`")
	linkTarget  = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`^#+ +(.*)`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

func readPages() (pages []*page, err error) {
	err = filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err == nil && filepath.Ext(path) == ".md" {
			var p *page
			p, err = readPage(path)
			pages = append(pages, p)
		}
		return err
	})
	return pages, err
}

func readPage(path string) (*page, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	p := &page{path: path}
	var open *block
	for i, line := range strings.Split(string(text), "\n") {
		language, fence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case fence && open == nil:
			open = &block{language: language, line: i + 1}
		case fence:
			open.end = i + 1
			p.blocks, open = append(p.blocks, *open), nil
		case open != nil:
			open.text += line + "\n"
		default:
			p.readProse(line, i+1)
		}
	}
	return p, nil
}

func (p *page) readProse(text string, line int) {
	if title := heading.FindStringSubmatch(text); title != nil {
		p.anchors = append(p.anchors, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
	}
	for _, m := range linkTarget.FindAllStringSubmatch(codeSpan.ReplaceAllString(text, ""), -1) {
		if !strings.Contains(m[1], "://") {
			p.links = append(p.links, link{m[1], line})
		}
	}
}

// outputOf returns what the program in a block must print, or "" for anything.
func (p *page) outputOf(i int) string {
	if i+1 < len(p.blocks) && p.blocks[i+1].language == "text" && p.blocks[i+1].line <= p.blocks[i].end+2 {
		return p.blocks[i+1].text
	}
	return ""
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
