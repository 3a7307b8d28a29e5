//go:build amd64 || arm64

package fi

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

const pathVariable = "FI_PROVIDER_PATH"

// initialize has libfabric find its providers, which it does once, from the
// environment. For that moment C's copy of the environment is changed; Go's is not.
// FI_PROVIDER and FI_HOOK are Weft's in this process, and would hide every provider
// or count twice. Weft's plug-in would start a second Go runtime. readsOf says why the
// cache of registrations is turned off, and with it whatever lets the kernel use a buffer
// after its socket has closed.
func initialize(handle uintptr) error {
	setenv, _ := purego.Dlsym(handle, "setenv")
	unsetenv, _ := purego.Dlsym(handle, "unsetenv")
	set := func(name, value string) {
		if value == "" {
			call(unsetenv, uintptr(cString(name)))
		} else {
			call(setenv, uintptr(cString(name)), uintptr(cString(value)), 1)
		}
	}
	var shadows shadows
	defer shadows.remove()
	path, err := shadows.withoutPlugIn(os.Getenv(pathVariable), filepath.Join(libraryDirectory(handle), "libfabric"))
	if err != nil {
		return fmt.Errorf("hiding Weft's plug-in from libfabric: %w", err)
	}
	for name, value := range map[string]string{
		"FI_PROVIDER": "", "FI_HOOK": "", "FI_MR_CACHE_MAX_COUNT": "0", pathVariable: path,
		"FI_TCP_ZEROCOPY_SIZE": "", "FI_TCP_IO_URING": "", "FI_NET_ZEROCOPY_SIZE": "", "FI_NET_IO_URING": "",
	} {
		if was := os.Getenv(name); was != value {
			set(name, value)
			defer set(name, was)
		}
	}
	const attributesOnly = 1 << 54
	var list *info
	if int32(call(library.getinfo, uintptr(library.version), 0, 0, attributesOnly, 0, uintptr(unsafe.Pointer(&list)))) == 0 {
		for i := list; i != nil; i = i.next {
			builtIn = append(builtIn, unix.BytePtrToString(i.fabric.provider))
		}
		call(library.freeinfo, uintptr(unsafe.Pointer(list)))
	}
	return nil
}

func libraryDirectory(handle uintptr) string {
	const origin = 6 // RTLD_DI_ORIGIN
	var dir [unix.PathMax]byte
	if dlinfo, err := purego.Dlsym(purego.RTLD_DEFAULT, "dlinfo"); err == nil {
		call(dlinfo, handle, origin, uintptr(unsafe.Pointer(&dir)))
	}
	return unix.ByteSliceToString(dir[:])
}

func isPlugIn(path string) bool { return strings.Contains(filepath.Base(path), "weft") }

// shadows are temporary directories, each with links to all of another's files but
// the plug-in.
type shadows []string

// withoutPlugIn rewrites a search path so that it does not lead to the plug-in.
// standard is where an empty one leads.
func (s *shadows) withoutPlugIn(path, standard string) (string, error) {
	list, ordered := strings.CutPrefix(path, "@")
	var kept []string
	searches := false
	for dir := range strings.SplitSeq(list, ":") {
		if file, preferred := strings.CutPrefix(dir, "+"); preferred && !isPlugIn(file) {
			kept = append(kept, dir)
		} else if !preferred && dir != "" {
			clean, err := s.cover(dir)
			if err != nil {
				return "", err
			}
			kept, searches = append(kept, clean), true
		}
	}
	if !searches {
		clean, err := s.cover(standard)
		if err != nil {
			return "", err
		}
		if clean != standard {
			kept = append(kept, clean)
		}
	}
	list = strings.Join(kept, ":")
	if ordered {
		return "@" + list, nil
	}
	return list, nil
}

// cover returns dir, or its shadow if it holds the plug-in.
func (s *shadows) cover(dir string) (string, error) {
	files, _ := os.ReadDir(dir) // libfabric also passes over what it cannot read
	if !slices.ContainsFunc(files, func(f os.DirEntry) bool { return isPlugIn(f.Name()) }) {
		return dir, nil
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	shadow, err := os.MkdirTemp("", "providers")
	if err != nil {
		return "", err
	}
	*s = append(*s, shadow)
	for _, f := range files {
		if !isPlugIn(f.Name()) {
			if err := os.Symlink(filepath.Join(dir, f.Name()), filepath.Join(shadow, f.Name())); err != nil {
				return "", err
			}
		}
	}
	return shadow, nil
}

func (s *shadows) remove() {
	for _, dir := range *s {
		_ = os.RemoveAll(dir)
	}
}
