// Package inspect keeps the list of a process's open endpoints, and lets the same user's
// `weft doctor` ask what they are waiting for.
package inspect

import (
	"container/list"
	"errors"
	"io"
	"sync"
)

var open struct {
	sync.Mutex
	sources list.List // of func() any
	server  io.Closer // nil if there is none
}

// Add puts an endpoint on the list until withdraw is called. report may be called after that.
func Add(report func() any) (withdraw func()) {
	open.Lock()
	defer open.Unlock()
	place := open.sources.PushBack(report)
	if open.server == nil {
		open.server = serve()
	}
	return func() {
		open.Lock()
		open.sources.Remove(place)
		var server io.Closer
		if open.sources.Len() == 0 {
			server, open.server = open.server, nil
		}
		open.Unlock()
		if server != nil {
			server.Close()
		}
	}
}

// Reports returns what each open endpoint reports, oldest first.
func Reports() []any {
	var sources []func() any
	open.Lock()
	for e := open.sources.Front(); e != nil; e = e.Next() {
		sources = append(sources, e.Value.(func() any))
	}
	open.Unlock()
	reports := make([]any, len(sources))
	for i, report := range sources {
		reports[i] = report()
	}
	return reports
}

// Why Ask may fail, beside the errors of package os.
var (
	ErrNoEndpoint = errors.New("it has no endpoint of package weft open")
	ErrElsewhere  = errors.New("it is in another network namespace")
)
