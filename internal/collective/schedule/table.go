package schedule

import (
	_ "embed"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/param"
)

// builtin ends each kind with a row that suits every call.
//
//go:embed table.txt
var builtin string

// Table chooses algorithms. The first row that admits a call, and whose
// algorithm suits it, is taken.
type Table struct{ rows [kinds][]row }

type row struct {
	ranks, bytes int64 // the most that it admits
	algorithm    *algorithm
	segment      int64
}

const unlimited = math.MaxInt64

// minSegment keeps a plan far smaller than its data.
const minSegment = 4 << 10

// NewTable returns the built-in table with the given rows put first. They are
// written as String writes them, on lines or between semicolons.
func NewTable(rows string) (*Table, error) {
	t := new(Table)
	rows = strings.TrimPrefix(rows, byteOrderMark)
	for line := range strings.FieldsFuncSeq(rows+"\n"+builtin, endsLine) {
		line, _, _ = strings.Cut(line, "#")
		for text := range strings.SplitSeq(line, ";") {
			if fields := strings.Fields(strings.ToLower(text)); len(fields) > 0 {
				if err := t.add(fields); err != nil {
					return nil, fmt.Errorf("%w: algorithm row %q: %w", fault.Invalid, strings.TrimSpace(text), err)
				}
			}
		}
	}
	return t, nil
}

// byteOrderMark is what editors on Windows put at the start of a file.
const byteOrderMark = "\ufeff"

// endsLine knows every line end. A comment runs to the end of its line, so with one
// that was missed, the first comment would swallow all the rows.
func endsLine(r rune) bool { return strings.ContainsRune("\n\r\v\f\u0085\u2028\u2029", r) }

func (t *Table) add(fields []string) error {
	if len(fields) < 4 || len(fields) > 5 {
		return fmt.Errorf("it has %d fields, not COLLECTIVE RANKS BYTES ALGORITHM [SEGMENT]", len(fields))
	}
	kind := slices.Index(kindNames[:], fields[0])
	if kind < 0 {
		return fmt.Errorf("the collectives are %s", strings.Join(kindNames[:], ", "))
	}
	var r row
	var err error
	r.ranks, err = parseLimit(fields[1], param.ParseCount)
	if err != nil {
		return fmt.Errorf("ranks: %w", err)
	}
	r.bytes, err = parseLimit(fields[2], param.ParseSize)
	if err != nil {
		return fmt.Errorf("bytes: %w", err)
	}
	names := Algorithms(Kind(kind))
	i := slices.Index(names, fields[3])
	if i < 0 {
		return fmt.Errorf("the algorithms for %s are %s", fields[0], strings.Join(names, ", "))
	}
	r.algorithm = &algorithms[kind][i]
	if len(fields) == 5 {
		r.segment, err = param.ParseSize(fields[4])
		if err != nil {
			return fmt.Errorf("segment: %w", err)
		}
		if r.segment < minSegment || r.segment > 1<<40 {
			return fmt.Errorf("a segment is from %s to 1TiB", formatSize(minSegment))
		}
	}
	t.rows[kind] = append(t.rows[kind], r)
	return nil
}

func parseLimit(s string, parse func(string) (int64, error)) (int64, error) {
	if s == "*" {
		return unlimited, nil
	}
	return parse(s)
}

// Algorithms returns the names of a kind's algorithms.
func Algorithms(k Kind) []string {
	var names []string
	for _, a := range algorithms[k] {
		names = append(names, a.name)
	}
	return names
}

func (t *Table) choose(l Layout, s Shape) *row {
	for i := range t.rows[s.Kind] {
		r := &t.rows[s.Kind][i]
		if int64(l.Size) <= r.ranks && s.Bytes <= r.bytes && (r.algorithm.suits == nil || r.algorithm.suits(l, s)) {
			return r
		}
	}
	panic("schedule: the built-in table has a gap for " + s.Kind.String())
}

// String returns the table in the form that NewTable reads.
func (t *Table) String() string {
	var text strings.Builder
	line := func(kind, ranks, bytes, algorithm, segment string) {
		text.WriteString(strings.TrimSpace(fmt.Sprintf("%-15s %-6s %-7s %-14s %s", kind, ranks, bytes, algorithm, segment)))
		text.WriteByte('\n')
	}
	line("# collective", "ranks", "bytes", "algorithm", "segment")
	for kind, rows := range t.rows {
		for _, r := range rows {
			ranks, segment := "*", ""
			if r.ranks != unlimited {
				ranks = strconv.FormatInt(r.ranks, 10)
			}
			if r.segment > 0 {
				segment = formatSize(r.segment)
			}
			line(kindNames[kind], ranks, formatSize(r.bytes), r.algorithm.name, segment)
		}
	}
	return text.String()
}

func formatSize(n int64) string {
	if n == unlimited {
		return "*"
	}
	unit := ""
	for _, larger := range []string{"KiB", "MiB", "GiB"} {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, larger
	}
	return strconv.FormatInt(n, 10) + unit
}
