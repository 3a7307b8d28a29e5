//go:build !weft_static

package main

// These load a C library at run time, so they make the program depend on the
// system's loader. The tag weft_static leaves them out.
import (
	_ "github.com/weft/weft/hmem/cuda"
	_ "github.com/weft/weft/launcher/pmix"
	_ "github.com/weft/weft/provider/libfabric"
	_ "github.com/weft/weft/provider/verbs"
)
