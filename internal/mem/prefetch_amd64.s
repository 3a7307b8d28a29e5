//go:build !purego

#include "textflag.h"

// func prefetch(line *byte)
TEXT ·prefetch(SB), NOSPLIT, $0-8
	MOVQ       line+0(FP), SI
	PREFETCHT0 (SI)
	RET
