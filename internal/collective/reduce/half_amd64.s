//go:build !purego

#include "textflag.h"
#include "vector_amd64.h"

// The floats of 16 bits. A LOAD turns the 16 of them at R10+AX+off into two registers
// of float32, and a STORE rounds two registers to DI+AX+off.

// Y14 is the high half of each lane, Y13 is 1, and Y12 is just under half of a bfloat16's last bit.
#define CONSTANTS VPCMPEQQ Y15, Y15, Y15; VPSLLD $16, Y15, Y14; VPSRLD $31, Y15, Y13; VPSRLD $17, Y15, Y12

// A NaN that came of bfloat16 operands has nothing in its low half, so this leaves it a NaN.
#define ROUND(x) VPSRLD $16, x, Y4; VPAND Y13, Y4, Y4; VPADDD Y12, x, x; VPADDD Y4, x, x

// A bfloat16 is the high half of a float32. The even elements go to x and the odd to y, with no shuffle.
#define LOADB(off, x, y) VMOVDQU off(R10)(AX*1), y; VPSLLD $16, y, x; VPAND Y14, y, y
#define STOREB(off, x, y) ROUND(x); ROUND(y); VPSRLD $16, x, x; VPBLENDW $0xaa, y, x, x; VMOVDQU x, off(DI)(AX*1)

#define LOADF(off, x, y) VCVTPH2PS off(R10)(AX*1), x; VCVTPH2PS (off+16)(R10)(AX*1), y
#define STOREF(off, x, y) VCVTPS2PH $0, x, off(DI)(AX*1); VCVTPS2PH $0, y, (off+16)(DI)(AX*1)

#define ADDF32(x, y) VADDPS y, x, x
#define MULF32(x, y) VMULPS y, x, x

// SI is the first operand's slice header, and R9 is past the last's.
#define FOLD(LOAD, STEP, STORE) \
	MOVQ dst+0(FP), DI; \
	MOVQ operands+8(FP), SI; \
	MOVQ count+16(FP), R9; \
	MOVQ n+24(FP), CX; \
	MOVL divisor+32(FP), BX; \
	VBROADCASTSS divisor+32(FP), Y11; \
	LEAQ (R9)(R9*2), R9; \
	LEAQ (SI)(R9*8), R9; \
	XORQ AX, AX; \
	CONSTANTS; \
loop: \
	MOVQ (SI), R10; \
	LOAD(0, Y0, Y1); LOAD(32, Y2, Y3); \
	LEAQ 24(SI), R8; \
	CMPQ R8, R9; \
	JAE combined; \
next: \
	MOVQ (R8), R10; \
	LOAD(0, Y7, Y8); LOAD(32, Y9, Y10); \
	STEP(Y0, Y7); STEP(Y1, Y8); STEP(Y2, Y9); STEP(Y3, Y10); \
	ADDQ $24, R8; \
	CMPQ R8, R9; \
	JB next; \
combined: \
	CMPL BX, $0x3f800000; \
	JEQ divided; \
	VDIVPS Y11, Y0, Y0; VDIVPS Y11, Y1, Y1; VDIVPS Y11, Y2, Y2; VDIVPS Y11, Y3, Y3; \
divided: \
	STORE(0, Y0, Y1); STORE(32, Y2, Y3); \
	ADDQ $64, AX; \
	CMPQ AX, CX; \
	JB loop; \
	VZEROUPPER; \
	RET

#define CONVERT(STEP) \
	MOVQ dst+0(FP), DI; \
	MOVQ src+8(FP), R10; \
	MOVQ n+16(FP), CX; \
	XORQ AX, AX; \
	CONSTANTS; \
loop: \
	STEP; \
	ADDQ $32, AX; \
	CMPQ AX, CX; \
	JB loop; \
	VZEROUPPER; \
	RET

#define LOADWIDE VMOVDQU (R10)(AX*2), Y0; VMOVDQU 32(R10)(AX*2), Y1
#define STOREWIDE VMOVDQU Y0, (DI)(AX*2); VMOVDQU Y1, 32(DI)(AX*2)
#define WIDENB VPMOVZXWD (R10)(AX*1), Y0; VPMOVZXWD 16(R10)(AX*1), Y1; VPSLLD $16, Y0, Y0; VPSLLD $16, Y1, Y1; STOREWIDE
#define WIDENF LOADF(0, Y0, Y1); STOREWIDE
#define NARROWF LOADWIDE; STOREF(0, Y0, Y1)
#define NARROWB \
	LOADWIDE; ROUND(Y0); ROUND(Y1); VPSRLD $16, Y0, Y0; VPSRLD $16, Y1, Y1; \
	VPACKUSDW Y1, Y0, Y0; VPERMQ $0xd8, Y0, Y0; VMOVDQU Y0, (DI)(AX*1)

TEXT ·minB16(SB), NOSPLIT, $0-36
	FOLD(LOADB, MINF32, STOREB)

TEXT ·maxB16(SB), NOSPLIT, $0-36
	FOLD(LOADB, MAXF32, STOREB)

TEXT ·addB16(SB), NOSPLIT, $0-36
	FOLD(LOADB, ADDF32, STOREB)

TEXT ·mulB16(SB), NOSPLIT, $0-36
	FOLD(LOADB, MULF32, STOREB)

TEXT ·widenB16(SB), NOSPLIT, $0-24
	CONVERT(WIDENB)

TEXT ·narrowB16(SB), NOSPLIT, $0-24
	CONVERT(NARROWB)

TEXT ·minF16(SB), NOSPLIT, $0-36
	FOLD(LOADF, MINF32, STOREF)

TEXT ·maxF16(SB), NOSPLIT, $0-36
	FOLD(LOADF, MAXF32, STOREF)

TEXT ·addF16(SB), NOSPLIT, $0-36
	FOLD(LOADF, ADDF32, STOREF)

TEXT ·mulF16(SB), NOSPLIT, $0-36
	FOLD(LOADF, MULF32, STOREF)

TEXT ·widenF16(SB), NOSPLIT, $0-24
	CONVERT(WIDENF)

TEXT ·narrowF16(SB), NOSPLIT, $0-24
	CONVERT(NARROWF)
