// Package cuda lets Weft use the memory of NVIDIA GPUs. Import it for its effect:
//
//	import _ "github.com/weft/weft/hmem/cuda"
//
// and name the memory with package [github.com/weft/weft/hmem].
//
// It needs no cgo and no CUDA toolkit. It loads libcuda.so.1, of CUDA 11.1 or later,
// when device memory is first asked for, and a program runs as before on a host
// without it. The import does make a Linux program depend on glibc's loader.
// Anywhere but on Linux for amd64 and arm64 it does nothing.
package cuda
