// Package weftdebug serves over HTTP what the process's endpoints are waiting for. Like
// net/http/pprof, it is imported for its effect on [net/http.DefaultServeMux]:
//
//	import _ "github.com/weft/weft/weftdebug"
//
// GET /debug/weft/pending then gives a JSON array with a [weft.Pending] for each open endpoint.
// That shows peers' addresses, tags and lengths, though no data. The handler checks nobody, so
// serve it only where you would serve pprof.
package weftdebug

import (
	"encoding/json"
	"net/http"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/inspect"
)

func init() { http.Handle("GET /debug/weft/pending", Handler()) }

// Handler returns the handler, for another mux. With endpoints, it shows only those.
func Handler(endpoints ...*weft.Endpoint) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		var reports []any
		for _, e := range endpoints {
			reports = append(reports, e.Pending())
		}
		if len(endpoints) == 0 {
			reports = inspect.Reports()
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		_ = encoder.Encode(reports) // only the client can have failed
	})
}
