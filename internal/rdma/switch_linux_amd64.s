//go:build !go1.27

#include "textflag.h"

TEXT ·onSystemStack(SB), NOSPLIT|NOFRAME, $0-20
	JMP runtime·asmcgocall(SB)
