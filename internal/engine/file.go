package engine

import (
	"errors"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
)

// streamFile has the kernel send the next piece of op straight from its file, and reports
// whether that was tried. A grant never goes so: the kernel would read its pages after it was revoked.
func streamFile(conn link.Conn, op *Op) (taken int, tried bool, err error) {
	file, ok := op.Buffer.Indirect.(*mem.FileView)
	if !ok || op.Kind == Send || op.Kind == RemoteRead && op.Region.isGrant() {
		return 0, false, nil
	}
	files, ok := conn.(link.FileStreamer)
	if !ok {
		return 0, false, nil
	}
	taken, err = files.StreamFile(op.transfer, mem.FileSpan{File: file.File, Off: file.Off + op.off, Size: op.end - op.off})
	if errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, mem.ErrFile) {
		return 0, false, nil
	}
	return taken, true, err
}
