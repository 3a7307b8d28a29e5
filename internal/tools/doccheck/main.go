// Doccheck holds the Markdown files of the repository to the code. It follows each
// relative link, checks the types in each fragment of Go and the flags in each mention of the
// weft command, and runs each page's commands and programs as a reader would. Run it in the
// repository's root:
//
//	go run ./internal/tools/doccheck [-n] [PAGE...]
//
// A page that needs programs which a later step of CI installs is run by that step, which
// names it as an argument. With no argument, all the other pages are run. With -n, none is.
//
// # Blocks
//
// A page is one bash script, in which any failure is fatal, in the background too. It needs Linux,
// util-linux, iproute2, and root or user namespaces; sandbox.go says where it runs.
// The language of a block's fence says what becomes of it:
//
//   - sh is run. So are the lines of console that start with "$ ", and its others are their output.
//   - python is run as a program, and so is go that has "package main". Other go is a fragment.
//   - text is the standard output of the block just before it. In any output, "..." matches anything.
//
// A block whose first line is a comment with only a file's name is added to that file, for a
// later command to use. A block whose every line is in a script of .ci is left to that script.
// A few may start with the comment "# Not run by CI: " and a reason. Any other block is an error.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/weft/weft/internal/tools/typed"
)

// maxExcused bounds the blocks that are not run, so that the mark stays an exception.
const maxExcused = 7

func main() {
	log.SetFlags(0)
	dry := flag.Bool("n", false, "run no page")
	flag.Parse()
	if err := check(flag.Args(), *dry); err != nil {
		log.Fatal(err)
	}
}

func check(named []string, dry bool) error {
	pages, err := readPages(named)
	if err != nil {
		return err
	}
	ci, err := readCI(".ci")
	if err != nil {
		return err
	}
	imports, err := typed.Importer(".", packages...)
	if err != nil {
		return err
	}
	record, err := os.ReadFile("docs/api.txt")
	if err != nil {
		return err
	}
	box, err := newSandbox()
	if err != nil {
		return err
	}
	defer os.RemoveAll(box.dir)

	var errs []error
	var ran, leftToCI, excused, fragments, links int
	for _, p := range pages {
		for _, l := range p.links {
			errs = append(errs, p.at(l.line, p.follow(l.text)))
		}
		for _, m := range p.mentions {
			errs = append(errs, p.at(m.line, checkMention(m.text, string(record))))
		}
		s, err := p.script(ci)
		errs = append(errs, err)
		for _, b := range s.fragments {
			errs = append(errs, p.at(b.line, checkFragment(b.text, imports)))
		}
		links, fragments, excused = links+len(p.links), fragments+len(s.fragments), excused+s.excused
		leftToCI += s.leftToCI
		leftToAStep := len(named) == 0 && slices.Contains(ci.pages, p.path)
		if err == nil && len(s.steps) > 0 && !dry && !leftToAStep {
			ran += len(s.steps)
			errs = append(errs, box.run(p, s.steps))
		}
	}
	if excused > maxExcused {
		errs = append(errs, fmt.Errorf("%d blocks are marked as not run, and only %d may be", excused, maxExcused))
	}
	if ran == 0 && !dry {
		errs = append(errs, errors.New("no block was run"))
	}
	fmt.Printf("%d pages: %d blocks run, %d left to scripts of .ci, %d marked as not run, %d fragments, %d links\n",
		len(pages), ran, leftToCI, excused, fragments, links)
	return errors.Join(errs...)
}
