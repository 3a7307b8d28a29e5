//go:build amd64 || arm64

package libfabric

import (
	"os"
	"slices"
	"testing"

	"github.com/weft/weft/internal/conformance"
	"github.com/weft/weft/internal/testenv"
	"github.com/weft/weft/provider/libfabric/internal/fitest"
)

func conform(t *testing.T, providers string) {
	for _, beneath := range fitest.Providers(providers) {
		t.Run(beneath, func(t *testing.T) {
			fitest.Need(t, beneath)
			name := beneath
			if !slices.Contains(vendors, name) {
				name = prefix + name
			}
			// An endpoint that stays spares each test the opening of libfabric's own.
			openOn(t, name)
			conformance.Run(t, conformance.Provider{Name: name, Node: os.Getenv("WEFT_TEST_HOST"), Unprompted: true})
		})
	}
}

func TestConformance(t *testing.T) { conform(t, "shm") }

func TestLongConformance(t *testing.T) {
	testenv.Long(t)
	conform(t, "tcp,sockets")
}
