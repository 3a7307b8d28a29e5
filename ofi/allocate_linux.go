package ofi

import "golang.org/x/sys/unix"

// tryAllocating maps memory as Go's runtime would, and gives it back untouched.
func tryAllocating(size int) error {
	b, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	return unix.Munmap(b)
}
