package param

import (
	"os"
	"slices"
	"strings"
)

// Stray is a variable in the environment that looks like a parameter and is
// not one: a misspelling, or a setting that only libfabric has.
type Stray struct {
	Name  string
	Meant string // the parameter that it nearly spells, if any
}

// Strays returns the environment's stray variables, by name.
func Strays() []Stray {
	var strays []Stray
	for _, entry := range slices.Sorted(slices.Values(os.Environ())) {
		name, _, _ := strings.Cut(entry, "=")
		upper := strings.ToUpper(name)
		if slices.ContainsFunc(defs, func(d Def) bool { return d.Name == name }) {
			continue
		}
		meant := nearest(upper)
		if meant != "" || strings.HasPrefix(upper, "FI_") {
			strays = append(strays, Stray{name, meant})
		}
	}
	return strays
}

// nearest returns the parameter that name is two slips or fewer from, or that
// it names under the other prefix.
func nearest(name string) string {
	stem := func(s string) (string, bool) {
		prefix, rest, _ := strings.Cut(s, "_")
		return rest, prefix == "FI" || prefix == "OFI" || prefix == "WEFT"
	}
	got, ours := stem(name)
	// FI_UDP_IFACE and its like are libfabric's, and no slip.
	if !ours || strings.HasPrefix(got, "UDP_") {
		return ""
	}
	best, least := "", 3
	for _, d := range defs {
		want, _ := stem(d.Name)
		if n := distance(got, want); n < least && n <= len(want)/3 {
			best, least = d.Name, n
		}
	}
	return best
}

// distance counts the letters to add, drop or change to turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			change := diagonal
			if a[i] != b[j] {
				change++
			}
			diagonal = row[j+1]
			row[j+1] = min(change, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
