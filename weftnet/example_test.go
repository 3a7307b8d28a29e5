package weftnet_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"

	"github.com/weft/weft"
	"github.com/weft/weft/weftnet"
)

// An HTTP server and its client. In two processes the code is the same.
func Example() {
	server, err := weft.Open(weft.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	listener, err := weftnet.Listen(server)
	if err != nil {
		log.Fatal(err)
	}
	go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:errcheck // it ends with the endpoint
		fmt.Fprint(w, "hello from ", r.URL.Path)
	}))

	endpoint, err := weft.Open(weft.Config{NoListen: true})
	if err != nil {
		log.Fatal(err)
	}
	defer endpoint.Close()
	client := http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return weftnet.Dial(ctx, endpoint, address)
		},
	}}
	reply, err := client.Get("http://" + server.Addr() + "/weft")
	if err != nil {
		log.Fatal(err)
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	fmt.Println(string(text), err)
	// Output: hello from /weft <nil>
}
