//go:build !purego

#include "textflag.h"

// func prefetch(line *byte)
TEXT ·prefetch(SB), NOSPLIT, $0-8
	MOVQ       line+0(FP), SI
	PREFETCHT0 (SI)
	RET

// func prefetchToWrite(line *byte)
TEXT ·prefetchToWrite(SB), NOSPLIT, $0-8
	MOVQ line+0(FP), SI
	BYTE $0x0F; BYTE $0x0D; BYTE $0x0E // PREFETCHW (SI), which the assembler lacks
	RET
