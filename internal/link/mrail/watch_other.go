//go:build !linux

package mrail

// watch has nothing to do here, where links call wake and have no descriptors.
type watch struct{ fd int }

func (w *watch) open() error {
	w.fd = -1
	return nil
}

func (*watch) add(*rail) error             { return nil }
func (*watch) remove(*rail)                {}
func (*watch) forWriting(r *rail, on bool) { r.writable = on }
func (*watch) close() error                { return nil }
