package main

import (
	"context"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/weft/weft/internal/tools/typed"
)

func runProgram(source, want string) error {
	dir, err := os.MkdirTemp("", "weft-doc")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	file, program := filepath.Join(dir, "main.go"), filepath.Join(dir, "main")
	if err := os.WriteFile(file, []byte(source), 0o644); err != nil {
		return err
	}
	if _, err := typed.Go(".", "build", "-ldflags=-w", "-o", program, file); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, program)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err == nil && want != "" && string(out) != want {
		err = fmt.Errorf("it printed %q, not %q", out, want)
	}
	return err
}

// packages are those that a fragment may use without importing them.
var packages = []string{
	"bytes", "context", "errors", "fmt", "log", "net", "net/http", "os", "time",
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
	ep        *ofi.Endpoint
	cq        *ofi.CQ
)
`

var (
	elision    = regexp.MustCompile(`(?m)^\s*\.\.\.\s*$`)
	importDecl = regexp.MustCompile(`(?m)^import (\([^)]*\)|.*)`)
	excused    = regexp.MustCompile(`^undefined: \w+$|not used|^missing return|^use of package context`)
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
