package faulttest

import (
	"os"
	"strings"

	"github.com/weft/weft/internal/connect"
	// A provider that a program opts into joins the suite by its blank import here.
	_ "github.com/weft/weft/provider/libfabric"
	_ "github.com/weft/weft/provider/verbs"
)

type provider struct {
	name      string
	local     bool // it reaches this host alone
	byDefault bool // it is used without being named
}

// providers returns each one in the program that can work on this host. The link over
// libfabric is slow to open, so it runs only over those that WEFT_TEST_LIBFABRIC names.
func providers() (usable []provider) {
	var asked connect.Filter
	for name := range strings.SplitSeq(os.Getenv("WEFT_TEST_LIBFABRIC"), ",") {
		asked.Names = append(asked.Names, "libfabric:"+name)
	}
	for _, p := range connect.Discover(asked) {
		if p.Find == nil && (p.Usable == nil || p.Usable() == nil) {
			usable = append(usable, provider{p.Name, p.Local, p.Default})
		}
	}
	return usable
}

// host is the IP to use in place of loopback, for a provider that needs a card's.
// The tests that build networks of their own then skip.
var host = os.Getenv("WEFT_TEST_HOST")
