package main

import (
	"fmt"
	"go/types"
	"path"
	"slices"
	"strings"

	"github.com/weft/weft/internal/tools/typed"
)

// moduleLines lists all that users can import from the module in dir.
func moduleLines(dir string) ([]string, error) {
	list, err := typed.Go(dir, "list", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...")
	if err != nil {
		return nil, err
	}
	paths := slices.DeleteFunc(strings.Fields(list), internal)
	imports, err := typed.Importer(dir, paths...)
	if err != nil {
		return nil, err
	}
	var lines []string
	for _, p := range paths {
		pkg, err := imports.Import(p)
		if err != nil {
			return nil, err
		}
		l := lister{pkg: pkg, lines: []string{"package " + strings.TrimPrefix(p, path.Dir(typed.Module)+"/")}}
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				l.object(object)
			}
		}
		if l.leak != nil {
			return nil, fmt.Errorf("%s shows a type of %s, which users can neither import nor read the documentation of", p, l.leak.Path())
		}
		lines = append(lines, l.lines...)
	}
	return lines, nil
}

func internal(importPath string) bool { return strings.Contains(importPath+"/", "/internal/") }

// lister gives a line to each thing that a program can depend on. It leaves out
// the names of parameters, and all that is unexported.
type lister struct {
	pkg   *types.Package
	lines []string
	leak  *types.Package // an internal package that one of the lines names
}

func (l *lister) add(format string, args ...any) {
	l.lines = append(l.lines, l.pkg.Name()+"."+fmt.Sprintf(format, args...))
}

func (l *lister) spell(t types.Type) string {
	return types.TypeString(t, func(p *types.Package) string {
		if p == l.pkg {
			return ""
		}
		if internal(p.Path()) {
			l.leak = p
		}
		return p.Name()
	})
}

func (l *lister) object(object types.Object) {
	switch o := object.(type) {
	case *types.Const:
		l.add("%s const %s = %s", o.Name(), l.spell(o.Type()), o.Val().ExactString())
	case *types.Var:
		l.add("%s var %s", o.Name(), l.spell(o.Type()))
	case *types.Func:
		l.add("%s func%s", o.Name(), l.signature(o.Signature()))
	case *types.TypeName:
		t, named := types.Unalias(o.Type()).(*types.Named)
		if !named || o.IsAlias() {
			l.add("%s = %s", o.Name(), l.spell(types.Unalias(o.Type())))
			return
		}
		l.named(o.Name(), t)
	}
}

func (l *lister) named(name string, t *types.Named) {
	var shape string
	switch u := t.Underlying().(type) {
	case *types.Struct:
		shape = "struct"
		for i := range u.NumFields() {
			if f := u.Field(i); f.Exported() {
				kind := map[bool]string{false: "field", true: "embedded"}[f.Embedded()]
				l.add("%s.%s %s %s", name, f.Name(), kind, strings.TrimSpace(l.spell(f.Type())+" "+u.Tag(i)))
			}
		}
	case *types.Interface:
		shape = "interface, sealed"
		if !slices.ContainsFunc(slices.Collect(u.Methods()), func(m *types.Func) bool { return !m.Exported() }) {
			shape = l.spell(u)
		}
	case *types.Signature:
		shape = "func" + l.signature(u)
	default:
		shape = l.spell(u)
	}
	l.add("%s type%s %s", name, l.typeParams(t.TypeParams()), shape)

	ofValue := types.NewMethodSet(t)
	for m := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if method := m.Obj(); method.Exported() {
			receiver := "pointer method"
			if ofValue.Lookup(nil, method.Name()) != nil {
				receiver = "method"
			}
			l.add("%s.%s %s%s", name, method.Name(), receiver, l.signature(method.Type().(*types.Signature)))
		}
	}
	// A handle, with neither fields nor methods on its value, is compared as a pointer.
	if u, ok := t.Underlying().(*types.Struct); ok && types.Comparable(t) &&
		(ofValue.Len() > 0 || slices.ContainsFunc(slices.Collect(u.Fields()), (*types.Var).Exported)) {
		l.add("%s is comparable", name)
	}
}

func (l *lister) typeParams(list *types.TypeParamList) string {
	var all []string
	for p := range list.TypeParams() {
		all = append(all, p.Obj().Name()+" "+l.spell(p.Constraint()))
	}
	if all == nil {
		return ""
	}
	return "[" + strings.Join(all, ", ") + "]"
}

func (l *lister) signature(s *types.Signature) string {
	params, results := l.tuple(s.Params()), l.tuple(s.Results())
	if s.Variadic() {
		params[len(params)-1] = "..." + strings.TrimPrefix(params[len(params)-1], "[]")
	}
	text := l.typeParams(s.TypeParams()) + "(" + strings.Join(params, ", ") + ")"
	switch len(results) {
	case 0:
		return text
	case 1:
		return text + " " + results[0]
	}
	return text + " (" + strings.Join(results, ", ") + ")"
}

func (l *lister) tuple(t *types.Tuple) (all []string) {
	for v := range t.Variables() {
		all = append(all, l.spell(v.Type()))
	}
	return all
}
