// Api compares Weft's public surface with the record in docs/api.txt: the
// exported packages, the command's subcommands and flags, and the parameters.
// Run it in the repository's root, on Linux. With -update it rewrites the record.
package main

import (
	"flag"
	"fmt"
	"log"
	"slices"

	"github.com/weft/weft/internal/param"
	"github.com/weft/weft/internal/testing/golden"
)

const record = "docs/api.txt"

func main() {
	update := flag.Bool("update", false, "rewrite "+record)
	flag.Parse()
	log.SetFlags(0)
	if err := run(*update); err != nil {
		log.Fatal(err)
	}
}

func run(update bool) error {
	lines, err := commandLines()
	if err != nil {
		return err
	}
	for _, module := range []string{".", "weftprom"} {
		more, err := moduleLines(module)
		if err != nil {
			return err
		}
		lines = append(lines, more...)
	}
	for _, p := range param.All() {
		lines = append(lines, fmt.Sprintf("variable %s %s (default %s)", p.Name, p.Type, p.Default))
	}
	slices.Sort(lines)
	if update {
		return golden.Write(record, lines)
	}
	diff, err := golden.Diff(record, lines)
	if diff != "" {
		return fmt.Errorf("this is not what %s has:\n%sA line marked - may need an upgrade step in CHANGELOG.md: see docs/internals/testing.md.\n"+
			"To record what is new: go run ./internal/tools/api -update", record, diff)
	}
	return err
}
