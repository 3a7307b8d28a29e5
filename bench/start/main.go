// Start is a job that only joins and passes a barrier. Rank 0 prints the most memory and
// connections that any rank had. The script compare, beside it, times that against MPI.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/weft/weft"
)

func main() {
	ctx := context.Background()
	g, err := weft.Join(ctx, weft.JoinConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()
	if err := weft.Barrier(ctx, g); err != nil {
		log.Fatal(err)
	}
	most := []int{peakKiB(), len(g.Endpoint().Stats().Peers)}
	if err := weft.Allreduce(ctx, g, most, most, weft.Max); err != nil {
		log.Fatal(err)
	}
	if g.Rank() == 0 {
		fmt.Printf("%.1f MiB, %d connections\n", float64(most[0])/1024, most[1])
	}
}

func peakKiB() (n int) {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(rest, &n) // it stays 0 outside Linux
	return n
}
