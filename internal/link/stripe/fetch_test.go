package stripe

import (
	"testing"

	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/mem"
)

func TestCopiesThatAreStoppedBehindAFullStreamLeaveNothing(t *testing.T) {
	c := New(nil, Config{})
	s := c.needSet()
	s.fetchers, s.ticking = []*fetcher{{gauge: gauge{backlog: 1}}}, true
	from := link.Copy{Local: mem.Buffer{Bytes: make([]byte, 1<<20)}, End: 1 << 20, RKey: make([]byte, rkeySize)}
	c.Copy(from)
	for range 100 {
		_, stop := c.Copy(from)
		stop()
	}
	if s.copies != 1 || len(s.waiting) != 1 {
		t.Errorf("%d copies, of which %d wait", s.copies, len(s.waiting))
	}
}
