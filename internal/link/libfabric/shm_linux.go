//go:build amd64 || arm64

package libfabric

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/connect"
	"github.com/weft/weft/internal/connect/control"
	"github.com/weft/weft/internal/fault"
	"github.com/weft/weft/internal/link"
	"github.com/weft/weft/internal/link/libfabric/fi"
	"github.com/weft/weft/internal/mem"
)

// On libfabric's shm, all the peers of an endpoint share its queue and its lock, so one that is
// stopped or killed at the wrong moment would halt the rest. Each link to another process
// therefore has an endpoint of its own, with the guards that package fi describes.
//
// Before the hello, each side sends a kindProcess: a random number for its process (16 bytes), its
// PID namespace (the device and inode, 8 each), a random number for this link (16), and its process's
// ID and the address of the first number (8 each). The dialler has by then made the file of the guards, which is named after its number for the link.
const (
	processSize   = 16
	namespaceSize = 16
	nonceSize     = 16
	placeSize     = 16
)

var thisProcess = randomBytes(processSize)

func randomBytes(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

// pidNamespace is zero without /proc, and the link then fails to connect.
func pidNamespace() []byte {
	var s unix.Stat_t
	_ = unix.Stat("/proc/self/ns/pid", &s)
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, s.Dev), s.Ino)
}

// connectShm is Connect for shm. p itself serves only peers in this process, since two
// endpoints of one process use each other's memory after one has closed.
func (p *Port) connectShm(ctx context.Context, ch *control.Channel, path string) (link.Conn, error) {
	guards, readable, err := meetOnShm(ctx, ch)
	if err != nil {
		return nil, err
	}
	if guards == nil {
		return p.Connect(ctx, ch, path)
	}
	defer guards.unlink()
	own, err := Open(new(*p.endpoint.Offer))
	if err != nil {
		guards.unmap()
		return nil, unsuited(err)
	}
	defer own.Release()
	defer own.endpoint.Unlink() // the peer has mapped it, if a packet has gone each way
	own.mu.Lock()
	own.guards = guards
	if !readable {
		own.endpoint.AvoidKernel()
	}
	own.endpoint.Guard(guards.memory, ch.Dialler)
	own.mu.Unlock()
	return own.Connect(ctx, ch, path)
}

// meetOnShm returns the guards of a link to another process, or none for this one. readable says
// that process_vm_readv works on it.
func meetOnShm(ctx context.Context, ch *control.Channel) (g *guardFile, readable bool, err error) {
	namespace, nonce := pidNamespace(), randomBytes(nonceSize)
	if ch.Dialler {
		g, err = openGuards(nonce, unix.O_CREAT|unix.O_EXCL)
		if err != nil {
			return nil, false, err
		}
	}
	place := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, uint64(os.Getpid())), uint64(mem.Address(thisProcess)))
	ch.Send(kindProcess, slices.Concat(thisProcess, namespace, nonce, place))
	body, err := ch.Expect(ctx, kindProcess, processSize+namespaceSize+nonceSize+placeSize)
	switch {
	case err != nil || bytes.HasPrefix(body, thisProcess):
	case !bytes.HasPrefix(body[processSize:], namespace):
		err = fmt.Errorf("%w: the peer is in another PID namespace, where libfabric's shm would reach into the wrong process", connect.ErrUnsuited)
	case ch.Dialler:
		return g, canRead(body), nil
	default:
		g, err = openGuards(body[processSize+namespaceSize:][:nonceSize], 0)
		return g, canRead(body), err
	}
	if g != nil {
		g.unlink()
		g.unmap()
	}
	return nil, false, err
}

// canRead tries process_vm_readv on the sender of a kindProcess. The provider tries only the call
// that writes, and a filter may forbid either.
func canRead(body []byte) bool {
	place, got := body[processSize+namespaceSize+nonceSize:], make([]byte, processSize)
	local := unix.Iovec{Base: &got[0], Len: processSize}
	remote := unix.RemoteIovec{Base: uintptr(binary.LittleEndian.Uint64(place[8:])), Len: processSize}
	_, err := unix.ProcessVMReadv(int(binary.LittleEndian.Uint64(place)), []unix.Iovec{local}, []unix.RemoteIovec{remote}, 0)
	return err == nil && bytes.HasPrefix(body, got) && os.Getenv("FI_SHM_DISABLE_CMA") == ""
}

// unsuited lets the next provider be tried, unless this one may work in a moment.
func unsuited(err error) error {
	if fault.OutOfFiles(err) {
		return err
	}
	return fmt.Errorf("%w: %w", connect.ErrUnsuited, err)
}

// guardFile is the memory of a link's guards.
type guardFile struct {
	path   string
	memory []byte
}

func openGuards(nonce []byte, flags int) (*guardFile, error) {
	g := &guardFile{path: fmt.Sprintf("%sweft-%x", fi.ShmDirectory, nonce)}
	f, err := os.OpenFile(g.path, os.O_RDWR|unix.O_NOFOLLOW|flags, 0o600)
	if err != nil {
		return nil, unsuited(fmt.Errorf("both processes must be one user's, and share %s: %w", fi.ShmDirectory, err))
	}
	defer f.Close()
	allocating := unix.Fallocate(int(f.Fd()), 0, 0, int64(fi.GuardsSize)) // so that no store can fault
	g.memory, err = unix.Mmap(int(f.Fd()), 0, fi.GuardsSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err := errors.Join(allocating, err); err != nil {
		g.unlink()
		g.unmap()
		return nil, fmt.Errorf("%w: mapping %s: %w", connect.ErrUnsuited, g.path, err)
	}
	return g, nil
}

func (g *guardFile) unlink() { _ = os.Remove(g.path) } // the peer may have been first

func (g *guardFile) unmap() {
	if g != nil && g.memory != nil {
		_ = unix.Munmap(g.memory)
	}
}
