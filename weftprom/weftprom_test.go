package weftprom_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/weft/weft"
	"github.com/weft/weft/weftprom"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, cfg weft.Config) *weft.Endpoint {
	e, err := weft.Open(cfg)
	check(t, err)
	t.Cleanup(func() { e.Close() })
	return e
}

// served returns an endpoint that has received 5 bytes from each of two clients,
// which both say that they are 127.0.0.1:9, and its peer for one of them.
func served(t *testing.T) (*weft.Endpoint, *weft.Peer) {
	server := open(t, weft.Config{Provider: "mrail"})
	var status weft.Status
	for range 2 {
		p, err := open(t, weft.Config{Provider: "mrail", Advertise: "127.0.0.1:9"}).Connect(t.Context(), server.Addr())
		check(t, err)
		check(t, p.Send(t.Context(), 0, []byte("hello")))
		status, err = server.Recv(t.Context(), weft.Match{}, make([]byte, 5))
		check(t, err)
	}
	return server, status.From
}

func scrape(t *testing.T, c prometheus.Collector, want ...string) string {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	check(t, registry.Register(c))
	response := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	text := response.Body.String()
	for _, line := range want {
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Errorf("no line %q in:\n%s", line, text)
		}
	}
	return text
}

func TestTotalsHaveNoPeerLabelAndOutliveTheEndpoint(t *testing.T) {
	server, _ := served(t)
	c := weftprom.NewCollector(server, weftprom.Config{})
	text := scrape(t, c, "weft_received_bytes_total 10", `weft_peers{path="ofi_mrail"} 2`, `weft_rails{state="up"} 2`,
		"# TYPE weft_errors_total counter", "# TYPE weft_held_bytes gauge",
		"weft_held_for_lost_bytes 0", "weft_dropped_messages_total 0", "weft_dropped_bytes_total 0")
	if strings.Contains(text, "peer=") {
		t.Error(text)
	}
	check(t, server.Close())
	scrape(t, c, "weft_received_bytes_total 10", "weft_disconnects_total 2")
}

func TestPeersThatGiveOneAddressShareASeries(t *testing.T) {
	server, peer := served(t)
	scrape(t, weftprom.NewCollector(server, weftprom.Config{Peers: true}),
		`weft_peer_received_messages_total{path="ofi_mrail",peer="`+peer.Addr()+`"} 2`,
		`weft_rail_up{local="127.0.0.1",path="tcp",peer="`+peer.Addr()+`",remote="127.0.0.1"} 2`)
}

func TestEveryMetricIsWellNamedAndDocumented(t *testing.T) {
	server, _ := served(t)
	c := weftprom.NewCollector(server, weftprom.Config{Peers: true})
	if problems, err := testutil.CollectAndLint(c); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
	manual, err := os.ReadFile("doc.go")
	check(t, err)
	documented := strings.FieldsFunc(string(manual), func(r rune) bool { return strings.ContainsRune(" ,.\n", r) })
	for line := range strings.Lines(scrape(t, c)) {
		if words := strings.Fields(line); words[1] == "TYPE" {
			name := strings.NewReplacer("weft_peer_", "", "weft_rail_", "", "weft_", "").Replace(words[2])
			if !slices.Contains(documented, name) {
				t.Errorf("doc.go lacks %s", words[2])
			}
		}
	}
}
