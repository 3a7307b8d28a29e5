// Every kernel loads both operands before it stores, so dst may be either.

#define BEGIN \
	MOVQ dst+0(FP), DI; \
	MOVQ a+8(FP), SI; \
	MOVQ b+16(FP), DX; \
	MOVQ n+24(FP), CX; \
	XORQ AX, AX; \
	VPCMPEQQ Y15, Y15, Y15; \
loop: \
	VMOVDQU (SI)(AX*1), Y0; \
	VMOVDQU 32(SI)(AX*1), Y1; \
	VMOVDQU (DX)(AX*1), Y2; \
	VMOVDQU 32(DX)(AX*1), Y3

#define END \
	VMOVDQU Y0, (DI)(AX*1); \
	VMOVDQU Y1, 32(DI)(AX*1); \
	ADDQ $64, AX; \
	CMPQ AX, CX; \
	JB loop; \
	VZEROUPPER; \
	RET

// Each of these sets x to x op y. Y15 is all ones; Y4 to Y6 are free.

#define PLAIN(OP) BEGIN; OP Y2, Y0, Y0; OP Y3, Y1, Y1; END

#define BY(STEP) BEGIN; STEP(Y0, Y2); STEP(Y1, Y3); END

// Bytes multiply as the low and high halves of words.
#define MUL8(x, y) \
	VPMULLW y, x, Y4; VPSRLW $8, Y15, Y5; VPAND Y5, Y4, Y4; \
	VPSRLW $8, x, x; VPANDN y, Y5, y; VPMULLW y, x, x; VPOR Y4, x, x

#define MINS64(x, y) VPCMPGTQ y, x, Y4; VPBLENDVB Y4, y, x, x
#define MAXS64(x, y) VPCMPGTQ y, x, Y4; VPBLENDVB Y4, x, y, x

// Flipping the top bits makes a signed comparison unsigned.
#define ABOVE(x, y) VPSLLQ $63, Y15, Y6; VPXOR Y6, x, Y4; VPXOR Y6, y, Y5; VPCMPGTQ Y5, Y4, Y4
#define MINU64(x, y) ABOVE(x, y); VPBLENDVB Y4, y, x, x
#define MAXU64(x, y) ABOVE(x, y); VPBLENDVB Y4, x, y, x

// On a tie or a NaN, VMIN returns whichever operand is second. Taking it both
// ways round and merging the bits keeps a NaN and prefers -0. The maximum is the
// negated minimum of the negations.
#define MINF32(x, y) VMINPS y, x, Y4; VMINPS x, y, x; VPOR Y4, x, x
#define MINF64(x, y) VMINPD y, x, Y4; VMINPD x, y, x; VPOR Y4, x, x
#define MAXF32(x, y) VPSLLD $31, Y15, Y6; VPXOR Y6, x, x; VPXOR Y6, y, y; MINF32(x, y); VPXOR Y6, x, x
#define MAXF64(x, y) VPSLLQ $63, Y15, Y6; VPXOR Y6, x, x; VPXOR Y6, y, y; MINF64(x, y); VPXOR Y6, x, x

#define DIVIDE(OP) \
	MOVQ v+0(FP), DI; \
	MOVQ n+8(FP), CX; \
loop: \
	VMOVDQU (DI), Y0; OP Y1, Y0, Y0; VMOVDQU Y0, (DI); \
	ADDQ $32, DI; \
	SUBQ $32, CX; \
	JNZ loop; \
	VZEROUPPER; \
	RET
