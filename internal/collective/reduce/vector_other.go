//go:build !(amd64 || arm64) || purego

package reduce

func kernels() (table [types][ops]kernel) { return table }

func bfloat16Kernels() (k halfKernels) { return k }
func float16Kernels() (k halfKernels)  { return k }

func divideKernels() (k [2]func(v *byte, n int, by float64)) { return k }
