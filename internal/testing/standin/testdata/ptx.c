
// This follows libcuda.c. It runs kernels by interpreting their PTX, one thread after another,
// so that tests check the text that a GPU would be given. It knows only the instructions that
// Weft uses, one on a line. An access out of bounds, out of alignment or to another device's
// allocation aborts the process.
// With STANDIN_MISCOMPILE set, every store is wrong.

#define INSTRUCTIONS(X) \
	X(MOVE, "mov.u32 cvt.u64.u32 ld.param.u64 ld.param.u32") X(LOAD, "ld.u8 ld.u16 ld.b16 ld.b32 ld.u64") X(STORE, "st.u8 st.u16 st.b16 st.b32") \
	X(LOAD2, "ld.v2.u64") X(STORE2, "st.v2.u64") X(ADD, "add.u32 add.u64") X(MAD, "mad.lo.u64") X(OR, "or.b64") X(AND, "and.b32 and.b64") \
	X(LEFT, "shl.b32 shl.b64") X(RIGHT, "shr.u32") X(EQUAL, "setp.eq.u32") X(UNEQUAL, "setp.ne.u32 setp.ne.u64") X(AT_LEAST, "setp.ge.u64") \
	X(UNORDERED, "setp.nan.f32") X(SELECT, "selp.b32 selp.b64") X(FADD, "add.rn.f32") X(FMUL, "mul.rn.f32") X(FDIV, "div.rn.f32") \
	X(FMIN, "min.f32") X(FMAX, "max.f32") X(WIDEN, "cvt.f32.f16") X(NARROW, "cvt.rn.f16.f32") X(TO_FLOAT, "cvt.rn.f32.u32") X(BRANCH, "bra") X(RETURN, "ret")
#define AS_NAME(name, spellings) name,
#define AS_TEXT(name, spellings) " " spellings " ",
enum { INSTRUCTIONS(AS_NAME) OPCODES, MOST = 128 };
enum { ZERO, BLOCK, THREAD, THREADS, PARAMETERS }; // the first slots
static const char *spellings[] = {INSTRUCTIONS(AS_TEXT)};

// Registers, parameters, labels and numbers each have a slot, which operands name.
struct instruction { int opcode, bits, guard, negated, operands[4]; };
struct CUfunc_st { char *names[MOST]; uint64_t initial[MOST]; int slots, parameters, length; struct instruction code[MOST]; };
struct launch { CUfunction f; unsigned blocks, threads; int device; uint64_t parameters[16]; };

static int slot(CUfunction f, const char *name) {
	for (int i = 0; i < f->slots; i++)
		if (!strcmp(f->names[i], name)) return i;
	f->names[f->slots] = strdup(name), f->initial[f->slots] = *name == '%' ? 0xdbdbdbdb : strtoull(name, NULL, 10);
	return f->slots++;
}

CUresult cuModuleLoadData(CUmodule *module, const void *text) { ENTER(IDLE); *module = (CUmodule)strdup(text); DONE; }

CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
	ENTER(CONTEXT);
	char start[64], *lines, *words;
	snprintf(start, sizeof start, ".entry %s(", name);
	REQUIRE(strstr((char *)module, start), INVALID_VALUE);
	CUfunction f = *out = calloc(1, sizeof *f);
	slot(f, "0"), slot(f, "%ctaid.x"), slot(f, "%tid.x"), slot(f, "%ntid.x");
	char *line = strtok_r(strdup(strstr((char *)module, start) + strlen(start)), "\n", &lines);
	for (char *word = strtok_r(line, " ,)", &words); word; word = strtok_r(NULL, " ,)", &words))
		if (*word != '.') slot(f, word), f->parameters++;
	while (*(line = strtok_r(NULL, "\n", &lines)) != '}') {
		const char *separators = " \t,;[]{}+";
		char *word = strtok_r(line, separators, &words), spelling[32];
		if (!word || *word == '.' || *word == '/') continue;
		if (strchr(word, ':')) {
			f->initial[slot(f, strtok_r(word, ":", &words))] = f->length;
			continue;
		}
		struct instruction *i = &f->code[f->length++];
		*i = (struct instruction){.guard = ZERO, .negated = 1};
		if (*word == '@') i->negated = word[1] == '!', i->guard = slot(f, word + 1 + i->negated), word = strtok_r(NULL, separators, &words);
		snprintf(spelling, sizeof spelling, " %s ", word);
		while (i->opcode < OPCODES && !strstr(spellings[i->opcode], spelling)) i->opcode++;
		REQUIRE(i->opcode < OPCODES, INVALID_VALUE);
		i->bits = i->opcode < FADD ? atoi(strrchr(word, '.') + 2) : 32;
		for (int n = 0; (word = strtok_r(NULL, separators, &words)); n++) i->operands[n] = slot(f, word);
	}
	DONE;
}

CUresult cuLaunchKernel(CUfunction f, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned ty, unsigned tz, unsigned shared, CUstream s, void **parameters, void **extra) {
	ENTER(CONTEXT);
	REQUIRE(f && x && y == 1 && z == 1 && threads - 1 < 1024 && ty == 1 && tz == 1 && !extra, INVALID_VALUE);
	struct launch *l = malloc(sizeof *l);
	*l = (struct launch){f, x, threads, stack[depth - 1] - contexts};
	for (int i = 0; i < f->parameters; i++) l->parameters[i] = *(uint64_t *)parameters[i];
	return append(s, (struct work){NULL, KERNEL, (char *)l});
}

static int runningOn;

static char *touch(uint64_t address, size_t n, int rights) {
	char *bytes = anywhere(address, n, rights);
	if (!bytes || address % n || !mapped(address, runningOn)) fprintf(stderr, "a kernel touched %zu bytes at %#lx\n", n, (unsigned long)address), abort();
	return bytes;
}

static float real(uint64_t bits) { return (union { uint32_t u; float f; }){bits}.f; }
static uint32_t bitsOf(float f) { return (union { float f; uint32_t u; }){f}.u; }

static void runThread(CUfunction f, uint64_t *r, int wrong) {
	for (struct instruction *i = f->code;; i++) {
		if ((r[i->guard] == 0) != i->negated) continue;
		uint64_t mask = ~0ULL >> (64 - i->bits), *to = &r[i->operands[0]], a = r[i->operands[1]], b = r[i->operands[2]], c = r[i->operands[3]];
		size_t size = i->bits / 8;
		switch (i->opcode) {
		case MOVE: *to = a & mask; break;
		case LOAD: *to = 0, memcpy(to, touch(a + b, size, 1), size); break;
		case STORE: a += wrong, memcpy(touch(*to, size, 3), &a, size); break;
		case LOAD2: memcpy(to, touch(b, 16, 1), 8), memcpy(&r[i->operands[1]], touch(b, 16, 1) + 8, 8); break;
		case STORE2: memcpy(touch(*to, 16, 3), (uint64_t[]){a + wrong, b}, 16); break;
		case ADD: *to = (a + b) & mask; break;
		case MAD: *to = a * b + c; break;
		case OR: *to = a | b; break;
		case AND: *to = a & b; break;
		case LEFT: *to = a << b & mask; break;
		case RIGHT: *to = a >> b; break;
		case EQUAL: *to = a == b; break;
		case UNEQUAL: *to = a != b; break;
		case AT_LEAST: *to = a >= b; break;
		case UNORDERED: *to = __builtin_isunordered(real(a), real(b)); break;
		case SELECT: *to = c ? a : b; break;
		case FADD: *to = bitsOf(real(a) + real(b)); break;
		case FMUL: *to = bitsOf(real(a) * real(b)); break;
		case FDIV: *to = bitsOf(real(a) / real(b)); break;
		case FMIN: *to = real(a) == real(b) ? a | b : real(a) < real(b) || real(b) != real(b) ? a : b; break;
		case FMAX: *to = real(a) == real(b) ? a & b : real(a) > real(b) || real(b) != real(b) ? a : b; break;
		case WIDEN: *to = bitsOf((union { uint16_t u; _Float16 h; }){a}.h); break;
		case NARROW: *to = (union { _Float16 h; uint16_t u; }){real(a)}.u; break;
		case TO_FLOAT: *to = bitsOf(a); break;
		case BRANCH: i = f->code + *to - 1; break;
		case RETURN: return;
		}
	}
}

static void execute(void *launch) {
	struct launch *l = launch;
	runningOn = l->device;
	int wrong = getenv("STANDIN_MISCOMPILE") != NULL;
	for (uint64_t n = (uint64_t)l->blocks * l->threads; n--;) {
		uint64_t r[MOST];
		memcpy(r, l->f->initial, l->f->slots * sizeof *r);
		memcpy(r + PARAMETERS, l->parameters, l->f->parameters * sizeof *r);
		r[BLOCK] = n / l->threads, r[THREAD] = n % l->threads, r[THREADS] = l->threads;
		runThread(l->f, r, wrong);
	}
	free(l);
}
