package ofi

import "github.com/weft/weft/internal/core"

// The plug-in's bypass works on core's objects, which no program should see.
func init() {
	core.Unwrap = func(object any) any {
		switch o := object.(type) {
		case *Domain:
			return o.core
		case *Endpoint:
			return o.core
		case *CQ:
			return &o.core
		}
		return nil
	}
}
