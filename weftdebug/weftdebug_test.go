package weftdebug_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/weftdebug"
)

func TestTheHandlerListsOpenEndpoints(t *testing.T) {
	get := func(h http.Handler) (all []weft.Pending) {
		answer := httptest.NewRecorder()
		h.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/debug/weft/pending", nil))
		if err := json.Unmarshal(answer.Body.Bytes(), &all); err != nil {
			t.Fatal(err, answer.Body)
		}
		return all
	}
	var ends [2]*weft.Endpoint
	for i := range ends {
		var err error
		ends[i], err = weft.Open(weft.Config{})
		if err != nil {
			t.Fatal(err)
		}
		defer ends[i].Close()
	}
	ends[1].StartRecv(weft.Match{Tag: 7}, make([]byte, 3))
	if all := get(http.DefaultServeMux); len(all) != 2 || all[1].Addr != ends[1].Addr() || len(all[1].Waiting) != 1 || all[1].Waiting[0].Tag != 7 {
		t.Errorf("got %+v", all)
	}
	if all := get(weftdebug.Handler(ends[0])); len(all) != 1 || all[0].Addr != ends[0].Addr() {
		t.Errorf("for one endpoint: %+v", all)
	}
	ends[0].Close()
	if all := get(http.DefaultServeMux); len(all) != 1 {
		t.Errorf("after a Close: %+v", all)
	}
}
