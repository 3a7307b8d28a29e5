// Every kernel loads both operands before it stores, so dst may be either.

#define BEGIN \
	MOVD dst+0(FP), R0; \
	MOVD a+8(FP), R1; \
	MOVD b+16(FP), R2; \
	MOVD n+24(FP), R3; \
loop: \
	VLD1.P 64(R1), [V0.B16, V1.B16, V2.B16, V3.B16]; \
	VLD1.P 64(R2), [V4.B16, V5.B16, V6.B16, V7.B16]

#define END \
	VST1.P [V0.B16, V1.B16, V2.B16, V3.B16], 64(R0); \
	SUBS $64, R3; \
	BNE loop; \
	RET

// Go's assembler lacks most of these instructions, so they are encoded here:
// an opcode on 128 bits, a lane size, and the registers of d = n op m.
#define NEON(op, d, n, m) WORD $((op) | (m)<<16 | (n)<<5 | (d))

#define OP_AND  0x4e201c00
#define OP_ORR  0x4ea01c00
#define OP_EOR  0x6e201c00
#define OP_BIT  0x6ea01c00
#define OP_BIF  0x6ee01c00
#define OP_ADD  0x4e208400
#define OP_MUL  0x4e209c00
#define OP_SMIN 0x4e206c00
#define OP_SMAX 0x4e206400
#define OP_UMIN 0x6e206c00
#define OP_UMAX 0x6e206400
#define OP_CMGT 0x4e203400
#define OP_CMHI 0x6e203400
#define OP_FADD 0x4e20d400
#define OP_FMUL 0x6e20dc00
#define OP_FMIN 0x4ea0f400
#define OP_FMAX 0x4e20f400

#define I8  0x000000
#define I16 0x400000
#define I32 0x800000
#define I64 0xc00000
#define F32 0x000000
#define F64 0x400000

#define PLAIN(op) BEGIN; NEON(op, 0, 0, 4); NEON(op, 1, 1, 5); NEON(op, 2, 2, 6); NEON(op, 3, 3, 7); END

// 64-bit lanes have no minimum or maximum: compare, then insert by the mask.
#define PICK(cmp, insert, x, y) NEON(cmp|I64, 8, x, y); NEON(insert, x, y, 8)
#define PICKS(cmp, insert) \
	BEGIN; PICK(cmp, insert, 0, 4); PICK(cmp, insert, 1, 5); PICK(cmp, insert, 2, 6); PICK(cmp, insert, 3, 7); END

#define OP_FDIV 0x6e20fc00

#define DIVIDE(op) \
	MOVD v+0(FP), R0; \
	MOVD n+8(FP), R3; \
loop: \
	VLD1 (R0), [V0.B16, V1.B16, V2.B16, V3.B16]; \
	NEON(op, 0, 0, 4); NEON(op, 1, 1, 4); NEON(op, 2, 2, 4); NEON(op, 3, 3, 4); \
	END
