//go:build amd64 || arm64

package libfabric

import (
	"testing"

	"github.com/weft/weft/internal/testing/fitest"
)

// efa on older instances has the peer's process answer a read, so a cancel could not end one.
func TestReadsThatAProviderEmulatesAreNotUsed(t *testing.T) {
	t.Setenv("STRICT_EMULATED", "1")
	if overStrict(t) && startReading(t, fitest.Strict).window != nil {
		t.Error("a window was opened")
	}
}
