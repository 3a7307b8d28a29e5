//go:build !purego

#include "textflag.h"
#include "vector_arm64.h"

// The floats of 16 bits. These take or give the low four of a register, or with HIGH the rest.
#define OP_SHLL  0x2e613800
#define OP_FCVTL 0x0e217800
#define OP_FCVTN 0x0e216800
#define OP_ADDHN 0x0e604000
#define HIGH     0x40000000

// V20 is 1, and V21 is just under half of a bfloat16's last bit.
#define CONSTANTS MOVD $1, R8; VDUP R8, V20.S4; MOVD $0x7fff, R8; VDUP R8, V21.S4

// WIDEN turns V16 and V17 into the four registers from d on, and a NARROW turns V0 to V3 into them.
#define WIDEN(op, d) NEON(op, d, 16, 0); NEON(op|HIGH, d+1, 16, 0); NEON(op, d+2, 17, 0); NEON(op|HIGH, d+3, 17, 0)
#define NARROWF NEON(OP_FCVTN, 16, 0, 0); NEON(OP_FCVTN|HIGH, 16, 1, 0); NEON(OP_FCVTN, 17, 2, 0); NEON(OP_FCVTN|HIGH, 17, 3, 0)

// A NaN that came of bfloat16 operands has nothing in its low half, so this leaves it a NaN.
#define ROUND(op, d, x, X) \
	VUSHR $16, X, V8.S4; VAND V20.B16, V8.B16, V8.B16; VADD V21.S4, V8.S4, V8.S4; NEON(op, d, x, 8)
#define NARROWB \
	ROUND(OP_ADDHN, 16, 0, V0.S4); ROUND(OP_ADDHN|HIGH, 16, 1, V1.S4); \
	ROUND(OP_ADDHN, 17, 2, V2.S4); ROUND(OP_ADDHN|HIGH, 17, 3, V3.S4)

// LOAD reads at R4 in the operand whose slice header is at R5, and moves on to the next.
#define LOAD MOVD.P 24(R5), R6; ADD R4, R6; VLD1 (R6), [V16.B16, V17.B16]

#define FOLD(widen, op, NARROW) \
	MOVD dst+0(FP), R0; \
	MOVD operands+8(FP), R1; \
	MOVD count+16(FP), R2; \
	MOVD n+24(FP), R3; \
	MOVWU divisor+32(FP), R7; \
	VDUP R7, V22.S4; \
	MOVD $0x3f800000, R9; \
	MOVD $0, R4; \
	CONSTANTS; \
loop: \
	MOVD R1, R5; \
	LOAD; WIDEN(widen, 0); \
	SUBS $1, R2, R8; \
	BEQ combined; \
next: \
	LOAD; WIDEN(widen, 4); \
	NEON(op, 0, 0, 4); NEON(op, 1, 1, 5); NEON(op, 2, 2, 6); NEON(op, 3, 3, 7); \
	SUBS $1, R8; \
	BNE next; \
combined: \
	CMP R7, R9; \
	BEQ divided; \
	NEON(OP_FDIV, 0, 0, 22); NEON(OP_FDIV, 1, 1, 22); NEON(OP_FDIV, 2, 2, 22); NEON(OP_FDIV, 3, 3, 22); \
divided: \
	NARROW; \
	VST1.P [V16.B16, V17.B16], 32(R0); \
	ADD $32, R4; \
	CMP R3, R4; \
	BNE loop; \
	RET

#define CONVERT(STEP) \
	MOVD dst+0(FP), R0; \
	MOVD src+8(FP), R1; \
	MOVD n+16(FP), R3; \
	CONSTANTS; \
loop: \
	STEP; \
	SUBS $32, R3; \
	BNE loop; \
	RET

#define WIDENS(op) VLD1.P 32(R1), [V16.B16, V17.B16]; WIDEN(op, 0); VST1.P [V0.B16, V1.B16, V2.B16, V3.B16], 64(R0)
#define NARROWS(NARROW) VLD1.P 64(R1), [V0.B16, V1.B16, V2.B16, V3.B16]; NARROW; VST1.P [V16.B16, V17.B16], 32(R0)

TEXT ·minB16(SB), NOSPLIT, $0-36
	FOLD(OP_SHLL, OP_FMIN, NARROWB)

TEXT ·maxB16(SB), NOSPLIT, $0-36
	FOLD(OP_SHLL, OP_FMAX, NARROWB)

TEXT ·addB16(SB), NOSPLIT, $0-36
	FOLD(OP_SHLL, OP_FADD, NARROWB)

TEXT ·mulB16(SB), NOSPLIT, $0-36
	FOLD(OP_SHLL, OP_FMUL, NARROWB)

TEXT ·widenB16(SB), NOSPLIT, $0-24
	CONVERT(WIDENS(OP_SHLL))

TEXT ·narrowB16(SB), NOSPLIT, $0-24
	CONVERT(NARROWS(NARROWB))

TEXT ·minF16(SB), NOSPLIT, $0-36
	FOLD(OP_FCVTL, OP_FMIN, NARROWF)

TEXT ·maxF16(SB), NOSPLIT, $0-36
	FOLD(OP_FCVTL, OP_FMAX, NARROWF)

TEXT ·addF16(SB), NOSPLIT, $0-36
	FOLD(OP_FCVTL, OP_FADD, NARROWF)

TEXT ·mulF16(SB), NOSPLIT, $0-36
	FOLD(OP_FCVTL, OP_FMUL, NARROWF)

TEXT ·widenF16(SB), NOSPLIT, $0-24
	CONVERT(WIDENS(OP_FCVTL))

TEXT ·narrowF16(SB), NOSPLIT, $0-24
	CONVERT(NARROWS(NARROWF))
