//go:build amd64 || arm64

package verbs

import (
	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/link/mrail"
	"github.com/weft/weft/internal/link/verbs"
)

func init() {
	connect.Register(verbs.Providers...)
	mrail.UseAdapters(verbs.OpenRails)
}
