package hmem_test

import (
	"context"
	"fmt"
	"log"

	"github.com/weft/weft"
	"github.com/weft/weft/hmem"
	_ "github.com/weft/weft/hmem/cuda"
)

// A message lands in a GPU's memory. The example has no fixed output, since it
// needs a GPU.
func Example() {
	if err := hmem.Check(); err != nil {
		fmt.Println("no device memory here:", err)
		return
	}
	buf, err := hmem.Alloc(0, 1<<20) // or Wrap what cudaMalloc returned
	if err != nil {
		log.Fatal(err)
	}
	defer buf.Free() //nolint:errcheck // nothing is left to do about it

	e, err := weft.Open(weft.Config{Address: "127.0.0.1:7000"})
	if err != nil {
		log.Fatal(err)
	}
	defer e.Close()
	got, err := e.RecvDevice(context.Background(), weft.Match{Tag: 1}, buf)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d bytes are at %#x, ready for a kernel\n", got.Len, buf.Address())
}
