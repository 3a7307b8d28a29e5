package weftprom_test

import (
	"log"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weft/weft"
	"github.com/weft/weft/weftprom"
)

func ExampleNewCollector() {
	ep, err := weft.Open(weft.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer ep.Close()
	prometheus.MustRegister(weftprom.NewCollector(ep, weftprom.Config{Peers: true}))
	http.Handle("/metrics", promhttp.Handler())
	// Output:
}
