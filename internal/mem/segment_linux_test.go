package mem

import "testing"

// A writable segment behaves as one whose seal a kernel ignores.
func TestASealCountsOnlyIfItStopsAWrite(t *testing.T) {
	for _, writable := range []bool{false, true} {
		s, err := NewSegment(1, writable)
		if err != nil {
			t.Fatal(err)
		}
		if s.Fd() >= 0 && takesWrites(s.Fd()) != writable {
			t.Errorf("a segment that is writable (%v) is taken for the other kind", writable)
		}
		s.Close()
	}
}
