package admit

import (
	"crypto/sha256"
	"encoding/binary"
	"os"
	"sync"
)

// ThisHost returns a number that every process under this running kernel has, whatever its
// namespaces, or 0 where the system does not tell. A peer's is only its word, so it serves to
// explain a slow path, and never to admit.
var ThisHost = sync.OnceValue(func() uint64 {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return 0
	}
	sum := sha256.Sum256(append([]byte("weft host "), boot...))
	return binary.LittleEndian.Uint64(sum[:]) | 1
})
