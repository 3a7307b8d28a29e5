#include "textflag.h"

GLOBL ·trampolineAddress(SB), NOPTR|RODATA, $8
DATA ·trampolineAddress(SB)/8, $trampoline<>(SB)

// trampoline is a C function of one argument, a *fastCall, which it tail-calls.
TEXT trampoline<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ 0(DI), AX
	MOVQ 16(DI), SI
	MOVQ 24(DI), DX
	MOVQ 8(DI), DI
	JMP  AX
