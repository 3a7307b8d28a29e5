package schedule

import (
	"strings"
	"testing"
)

func TestTableIsReadWithAnyLineEnds(t *testing.T) {
	const rows = "# tuned\nallreduce 8 1KiB ring # small\nallreduce 16 2KiB ring\n"
	want, err := NewTable(rows)
	if err != nil || !strings.Contains(want.String(), "2KiB") {
		t.Fatalf("the plain table is %v, %v", want, err)
	}
	for _, end := range []string{"\r", "\r\n", "\r\r\n", "\u0085", "\u2028"} {
		for _, start := range []string{"", byteOrderMark} {
			text := start + strings.ReplaceAll(rows, "\n", end)
			if got, err := NewTable(text); err != nil || got.String() != want.String() {
				t.Errorf("%q gives %v, %v", text, got, err)
			}
		}
	}
}
