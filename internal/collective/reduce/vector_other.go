//go:build !(amd64 || arm64) || purego

package reduce

func kernels() (table [types][ops]kernel) { return table }
