package weft_test

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft/weft"
)

func TestAFaultInAListIsNamedByItsExtent(t *testing.T) {
	const count, size = 600, 16 << 10
	memory := must(unix.Mmap(-1, 0, count*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))
	defer func() { check(t, unix.Munmap(memory)) }()
	extents := scatter(count, size, 8)
	extents[345].Len = size
	check(t, unix.Mprotect(memory[extents[345].Remote:][:size], unix.PROT_NONE))
	onEachProvider(t, func(t *testing.T, p pair) {
		r := must(p.b.Expose(memory, readWrite))
		batch := must(weft.NewPoolBatch(r.Key(), noise(count*size), extents))
		badExtent(t, p.ab.StartWrite(batch).Wait(p.ctx), 345, weft.ErrAccess)
		badExtent(t, p.ab.StartRead(batch).Wait(p.ctx), 345, weft.ErrAccess)
		p.roundTrip(t)
	})
}

// writtenBytes returns what this process has passed to write and sendfile. A link's other calls do not count.
func writtenBytes(t *testing.T) (written int) {
	text, err := os.ReadFile("/proc/self/io")
	if err != nil {
		t.Skip(err)
	}
	must(fmt.Sscanf(string(text), "rchar: %d\nwchar: %d", new(int), &written))
	return written
}

func TestTheKernelSendsAFileButNeverAGrant(t *testing.T) {
	withProcessors(t, 2) // too few for further streams
	p, data := newPair(t, weft.Config{Provider: "tcp"}), noise(32<<20)
	whole, got := weft.FileRange{File: newFile(t, data), Len: int64(len(data))}, make([]byte, len(data))
	file, memory := must(p.b.ExposeFile(whole, weft.RemoteRead)), must(p.b.Expose(got, weft.RemoteWrite))
	grant := must(file.Grant(0, whole.Len, weft.RemoteRead))
	for name, move := range map[string]func() error{
		"read":  func() error { return p.ab.Read(p.ctx, file.Key(), 0, got) },
		"write": func() error { return p.ab.WriteMany(p.ctx, []weft.Extent{{Key: memory.Key(), File: whole}}) },
		"grant": func() error { return p.ab.Read(p.ctx, grant.Key(), 0, got) },
	} {
		clear(got)
		before := writtenBytes(t)
		check(t, move())
		after := writtenBytes(t)
		t.Logf("%s: sendfile took %d of %d bytes", name, after-before, len(data))
		if sent := after-before > len(data)/16; sent == (name == "grant") || !bytes.Equal(got, data) {
			t.Errorf("%s: sendfile took %d bytes, or the bytes are wrong", name, after-before)
		}
	}
}
