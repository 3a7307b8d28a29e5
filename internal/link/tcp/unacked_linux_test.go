package tcp

import (
	"os"
	"testing"
)

// A pipe refuses the request as gVisor's TCP does.
func TestAKernelThatCannotCountUnacknowledgedBytesHoldsUpNoClose(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	defer w.Close()
	if n, err := unacked(w.Fd()); n != 0 || err != nil {
		t.Errorf("got %d, %v", n, err)
	}
}
