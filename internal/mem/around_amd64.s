//go:build !purego

#include "textflag.h"

// func copyLines(dst, src *byte, n int)
TEXT ·copyLines(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX

line:
	VMOVDQU  (SI), Y0
	VMOVDQU  32(SI), Y1
	VMOVNTDQ Y0, (DI)
	VMOVNTDQ Y1, 32(DI)
	ADDQ     $64, SI
	ADDQ     $64, DI
	SUBQ     $64, CX
	JNZ      line
	SFENCE
	VZEROUPPER
	RET

#define LINE(at) \
	VMOVDQU  (SI)(at*1), Y0;   \
	VMOVDQU  32(SI)(at*1), Y1; \
	VMOVNTDQ Y0, (DI)(at*1);   \
	VMOVNTDQ Y1, 32(DI)(at*1)

// func copyQuarters(dst, src *byte, quarter int)
TEXT ·copyQuarters(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ quarter+16(FP), CX
	XORL AX, AX
	MOVQ CX, BX
	LEAQ (CX)(CX*1), DX
	LEAQ (DX)(CX*1), R8

lines:
	LINE(AX)
	LINE(BX)
	LINE(DX)
	LINE(R8)
	ADDQ $64, SI
	ADDQ $64, DI
	SUBQ $64, CX
	JNZ  lines
	VZEROUPPER
	RET
