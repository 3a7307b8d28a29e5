package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"regexp"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/tools/typed"
)

// packages are those that a fragment may use without importing them.
var packages = []string{
	"bytes", "cmp", "context", "crypto/tls", "errors", "fmt", "log", "net", "net/http", "os", "sync/atomic", "time",
	typed.Module, typed.Module + "/ofi", typed.Module + "/weftnet", typed.Module + "/hmem",
	typed.Module + "/hmem/cuda", typed.Module + "/provider/verbs", typed.Module + "/provider/libfabric",
}

// given are the names that mean the same in every fragment. A fragment may use
// others without declaring them, and nothing is checked of those.
const given = `
var (
	ctx       context.Context
	err       error
	buf, data []byte
	e         *weft.Endpoint
	peer      *weft.Peer
	key       weft.Key
	g         *weft.Group
	tensor    hmem.Buffer
	ep        *ofi.Endpoint
	cq        *ofi.CQ
)
`

var (
	elision    = regexp.MustCompile(`(?m)^\s*\.\.\.\s*$`)
	importDecl = regexp.MustCompile(`(?m)^import (\([^)]*\)|.*)`)
	excused    = regexp.MustCompile(`^undefined: \w+$|not used|^missing return`)
)

// checkFragment checks statements, as the body of a function that returns an error.
func checkFragment(text string, imports types.Importer) error {
	var source strings.Builder
	source.WriteString("package fragment\n")
	for _, p := range packages {
		if !strings.Contains(text, strconv.Quote(p)) {
			fmt.Fprintf(&source, "import %q\n", p)
		}
	}
	fmt.Fprintf(&source, "%s\n%sfunc _() error {\n//line fragment:1\n%s}\n", strings.Join(importDecl.FindAllString(text, -1), "\n"), given,
		elision.ReplaceAllString(importDecl.ReplaceAllString(text, ""), ""))
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "", source.String(), 0)
	if err != nil {
		return err
	}
	var errs []error
	config := types.Config{Importer: imports, Error: func(err error) {
		if e, ok := errors.AsType[types.Error](err); !ok || !excused.MatchString(e.Msg) {
			errs = append(errs, err)
		}
	}}
	_, _ = config.Check("fragment", files, []*ast.File{file}, nil) // Error has seen them all
	return errors.Join(errs...)
}
