// Doccheck holds the Markdown files of the repository to the code. It runs each
// Go program in them, checks the types in each fragment, and follows each
// relative link. Run it in the repository's root.
//
// A block of Go that starts with "package main" is a program. It must succeed,
// and if a block of text follows at once, print that.
package main

import (
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/weft/weft/internal/tools/typed"
)

func main() {
	log.SetFlags(0)
	pages, err := readPages()
	if err != nil {
		log.Fatal(err)
	}
	imports, err := typed.Importer(".", packages...)
	if err != nil {
		log.Fatal(err)
	}
	var programs, fragments, links, failures int
	report := func(p *page, line int, err error) {
		if err != nil {
			failures++
			fmt.Fprintf(os.Stderr, "%s:%d: %v\n", p.path, line, err)
		}
	}
	for _, p := range pages {
		for _, l := range p.links {
			links++
			report(p, l.line, p.follow(l.target))
		}
		for i, b := range p.blocks {
			switch {
			case b.language != "go":
			case strings.HasPrefix(b.text, "package main"):
				programs++
				report(p, b.line, runProgram(b.text, p.outputOf(i)))
			default:
				fragments++
				report(p, b.line, checkFragment(b.text, imports))
			}
		}
	}
	fmt.Printf("%d pages: %d programs, %d fragments, %d links; %d failures\n", len(pages), programs, fragments, links, failures)
	if failures > 0 || programs == 0 {
		os.Exit(1)
	}
}
