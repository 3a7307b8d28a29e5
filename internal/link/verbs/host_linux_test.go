//go:build amd64 || arm64

package verbs

import (
	"testing"

	"github.com/weft/weft/internal/connect"
)

func TestAnEndpointsDSCPComesBeforeTheEnvironmentsClass(t *testing.T) {
	t.Setenv("WEFT_TRAFFIC_CLASS", "106")
	for want, dscp := range map[uint8]*uint8{106: nil, 184: new(uint8(46)), 0: new(uint8(0))} {
		if got := hostFor(connect.Config{DSCP: dscp}, nil).trafficClass; got != want {
			t.Errorf("the class is %d, want %d", got, want)
		}
	}
}
