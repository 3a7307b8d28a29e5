package conformance

import "testing"

func TestThePageKeepsEachResult(t *testing.T) {
	label := sections[0].features[0].label
	want := map[[2]string]string{{label, "a"}: tick, {label, "b;c"}: absent, {label, "d"}: absent}
	got := parse(matrix{providers: []string{"a", "b;c", "d", "new"}, cells: want}.String())
	want[[2]string{label, "new"}] = unrun
	want[[2]string{sections[0].features[1].label, "a"}] = unrun
	for cell, result := range want {
		if got.cells[cell] != result {
			t.Errorf("%q is %q, not %q", cell, got.cells[cell], result)
		}
	}
}
