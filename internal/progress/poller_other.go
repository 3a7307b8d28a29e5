//go:build !linux

package progress

import "errors"

// poller has nothing to do here: links have no descriptor, and call wake.
type poller struct{}

func newPoller() (*poller, error) { return new(poller), nil }

func (*poller) watch(func())      {}
func (*poller) close()            {}
func (*poller) add(*Handle) error { return errors.ErrUnsupported }
func (*poller) modify(*Handle)    {}
func (*poller) remove(*Handle)    {}
func (*poller) events() []*Handle { return nil }
func (*poller) drained() bool     { return true }

func schedYield() {}
