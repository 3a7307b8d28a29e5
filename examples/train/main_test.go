package main

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/weft/weft/internal/job"
	"github.com/weft/weft/internal/testing/testprog"
)

func TestMain(m *testing.M) { testprog.Main(m, main) }

// trainOn runs four ranks, starts each again once if it fails, and returns what they print.
func trainOn(t *testing.T, args ...string) (result string, restarts int) {
	port, err := job.ReservePort()
	if err != nil {
		t.Fatal(err)
	}
	var mu sync.Mutex
	var ranks sync.WaitGroup
	env := job.Environ(4, port)
	for rank := range 4 {
		ranks.Go(func() {
			for life := range 2 {
				cmd := testprog.Command(t, append([]string{testprog.Self}, args...)...)
				cmd.Env = append(append(cmd.Env, env...), fmt.Sprint("RANK=", rank))
				var complaints strings.Builder
				cmd.Stderr = &complaints
				out, err := cmd.Output()
				mu.Lock()
				result, restarts = result+string(out), restarts+life
				mu.Unlock()
				if err == nil {
					return
				}
				if life == 1 {
					t.Errorf("rank %d: %v: %s", rank, err, &complaints)
				}
			}
		})
	}
	ranks.Wait()
	return result, restarts
}

func TestTwoKillsLeaveTheSameNumbers(t *testing.T) {
	want, _ := trainOn(t)
	if !strings.HasPrefix(want, "300 steps: loss 0.0") {
		t.Fatalf("an undisturbed run gives %q", want)
	}
	for _, kills := range []string{"2@100,0@200", "0@50,3@50", "1@7,2@8"} {
		if got, restarts := trainOn(t, "-kill", kills); got != want || restarts != 2 {
			t.Errorf("with kills %s and %d restarts: %q, want %q", kills, restarts, got, want)
		}
	}
}
