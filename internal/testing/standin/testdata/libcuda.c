// A stand-in for the part of the CUDA driver API that Weft and its tests call.
// It has two devices, and takes every liberty that the API's documentation gives:
//
//   - Device memory faults when the CPU touches it, and starts as garbage.
//   - An asynchronous copy happens only when its stream is synchronized, unless
//     the host's side is pageable.
//   - Calls need cuInit, and a context that is current on the calling thread.
//   - A copy must lie in one allocation, and a freed address is used again at once.
//   - A process cannot open its own IPC handles. Freeing what another has open is counted.
//   - Chunks that are mapped into one reservation share its buffer ID.
//   - Pinning, freeing, unmapping and loading a module wait for every stream that is held.
//   - An unsafe call during a graph capture ruins it, unless its thread's mode is relaxed.
//
// STANDIN_FAIL=name or standInFail makes a function fail. With -include cuda.h,
// the compiler checks each signature against NVIDIA's.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef CUDA_VERSION
typedef int CUresult, CUdevice, CUpointer_attribute, CUstreamCaptureMode, CUstreamCaptureStatus, CUmemAllocationHandleType, CUmemRangeHandleType;
typedef int CUflushGPUDirectRDMAWritesTarget, CUflushGPUDirectRDMAWritesScope;
typedef unsigned cuuint32_t;
typedef unsigned long long CUdeviceptr, CUmemGenericAllocationHandle;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct { int srcAccessOrder; } CUmemcpyAttributes;
typedef struct { int type, id; } CUmemLocation;
typedef struct { int type, requestedHandleTypes; CUmemLocation location; } CUmemAllocationProp;
typedef struct { CUmemLocation location; int flags; } CUmemAccessDesc;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct { char reserved[64]; } CUipcMemHandle;
#endif

enum { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, UNKNOWN = 999 };
enum { NOT_READY = 600, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901, CAPTURE_IMPLICIT = 906 };
enum { DEVICES = 2, CAPACITY = 1 << 30, GRANULE = 2 << 20 };

struct work { struct work *next; enum { COPY, FILL, WAIT, EVENT, KERNEL } kind; char *to; const char *from; size_t n; unsigned value; };
struct CUstream_st { struct work *first, *last; struct CUstream_st *next; int blocking; };
struct CUctx_st { int retained, made; struct CUstream_st legacy; };
struct CUevent_st { CUstream stream; int pending; };
struct physical { int fd, references, exportable; size_t size; unsigned long long id; };
struct block {
	struct block *next;
	enum { FREED, OWN, IMPORTED, PINNED, MANAGED, RESERVED } kind;
	CUdeviceptr base; // what callers see
	char *bytes;      // where the contents are
	size_t size;
	int fd, device, opened;
	unsigned long long id; // unique in the process
	uint64_t inode;        // unique on the host
	struct granule { struct physical *chunk; size_t start; int access; } *granules; // of a reservation
};
struct handle { int pid, fd; uint64_t inode, size, check[5]; };
_Static_assert(sizeof(struct handle) == sizeof(CUipcMemHandle), "a handle has 64 bytes");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st contexts[DEVICES];
static struct block *blocks;
static unsigned long long ids;
static int initialized, delay, stuck;
static char failing[64];
static struct { const char *name; long n; } calls[128];
static CUstream streams, capturing;
static int ruined, freedInUse;
static __thread int captureMode;
static __thread CUcontext stack[8];
static __thread int depth;

enum need { NOTHING, INIT, CONTEXT, UNSAFE, IDLE }; // each needs those before it

static int waits(struct work *w) { return w->kind == WAIT && (int)(__atomic_load_n((unsigned *)w->to, __ATOMIC_SEQ_CST) - w->value) < 0; }

static int held(void) {
	for (CUstream s = streams; s; s = s->next)
		for (struct work *w = s->first; w; w = w->next)
			if (waits(w)) return 1;
	return 0;
}

static void pauseUnlocked(void) { pthread_mutex_unlock(&lock), usleep(200), pthread_mutex_lock(&lock); }

static int enter(const char *name, enum need need) {
	pthread_mutex_lock(&lock);
	int i = 0;
	while (calls[i].name && calls[i].name != name) i++;
	calls[i].name = name;
	calls[i].n++;
	const char *always = getenv("STANDIN_FAIL");
	if (!strcmp(name, failing) || (always && !strcmp(name, always))) return UNKNOWN;
	if (need >= INIT && !initialized) return NOT_INITIALIZED;
	if (need >= CONTEXT && (!depth || !stack[depth - 1]->retained)) return INVALID_CONTEXT;
	if (need >= UNSAFE && capturing && captureMode == 0) return ruined = 1, CAPTURE_UNSUPPORTED;
	while (need == IDLE && held()) pauseUnlocked();
	return OK;
}

static void leave(int *unused) { pthread_mutex_unlock(&lock); }

// ENTER holds the lock until the function returns.
#define ENTER(need) __attribute__((cleanup(leave))) int refused = enter(__func__, need); if (refused) return refused
#define REQUIRE(condition, otherwise) if (!(condition)) return (CUresult)otherwise
#define DONE return (CUresult)OK

static struct block *find(CUdeviceptr address, size_t n) {
	for (struct block *b = blocks; b; b = b->next)
		if (b->kind != FREED && address - b->base < b->size && n <= b->size - (address - b->base)) return b;
	return NULL;
}

static struct granule *granuleAt(CUdeviceptr address) {
	struct block *b = find(address, 1);
	return b && b->kind == RESERVED ? &b->granules[(address - b->base) / GRANULE] : NULL;
}

// reach returns the contents of device memory that has those rights: 1 to read, 3 to write.
static char *reach(CUdeviceptr address, size_t n, int rights) {
	struct block *b = find(address, n);
	if (!b || b->kind == PINNED) return NULL;
	for (size_t i = (address - b->base) / GRANULE; b->kind == RESERVED && i * GRANULE < address - b->base + n; i++)
		if (~b->granules[i].access & rights) return NULL;
	return b->bytes + (address - b->base);
}

static char *onDevice(CUdeviceptr address, size_t n) { return reach(address, n, 3); }

// add maps fd at an address that the CPU cannot touch.
static struct block *add(int kind, int fd, size_t size) {
	struct block *b = blocks;
	while (b && (b->kind != FREED || b->size != size || b->granules)) b = b->next;
	if (!b) {
		b = calloc(1, sizeof *b);
		b->base = (CUdeviceptr)mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
		b->size = size, b->next = blocks, blocks = b;
	}
	struct stat file;
	fstat(fd, &file);
	b->kind = kind, b->fd = fd, b->id = ++ids, b->inode = file.st_ino, b->opened = 1;
	b->device = stack[depth - 1] - contexts;
	b->bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (kind == PINNED) mmap((void *)b->base, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0);
	return b;
}

static CUresult drop(CUdeviceptr base, int kind) {
	struct block *b = find(base, 1);
	REQUIRE(b && b->base == base && b->kind == kind, INVALID_VALUE);
	if (--b->opened) DONE;
	if (kind == OWN && flock(b->fd, LOCK_EX | LOCK_NB)) freedInUse++;
	mmap((void *)base, b->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
	munmap(b->bytes, b->size);
	close(b->fd);
	b->kind = FREED;
	DONE;
}

static CUresult allocate(CUdeviceptr *base, int kind, size_t size) {
	REQUIRE(size, INVALID_VALUE);
	REQUIRE(size <= CAPACITY, OUT_OF_MEMORY);
	int fd = memfd_create("stand-in", MFD_CLOEXEC);
	REQUIRE(fd >= 0 && !ftruncate(fd, size), OUT_OF_MEMORY);
	struct block *b = add(kind, fd, size);
	memset(b->bytes, 0xdb, size);
	*base = b->base;
	DONE;
}

static void execute(void *launch); // in ptx.c

// drain does a stream's work as far as it can, and reports whether that was all.
static int drain(CUstream s) {
	for (struct work *w; (w = s->first); free(w)) {
		if (waits(w)) return 0;
		if (w->kind == COPY) memmove(w->to, w->from, w->n);
		if (w->kind == FILL) memset(w->to, w->value, w->n);
		if (w->kind == KERNEL) execute(w->to);
		if (w->kind == EVENT) ((CUevent)w->to)->pending--;
		s->first = w->next;
	}
	return 1;
}

static CUstream resolve(CUstream s) { return s ?: &stack[depth - 1]->legacy; }

static CUresult append(CUstream s, struct work w) {
	if (capturing && (s == capturing || (!s && capturing->blocking))) return ruined = 1, (CUresult)CAPTURE_IMPLICIT;
	s = resolve(s);
	struct work *added = memcpy(malloc(sizeof w), &w, sizeof w);
	*(s->first ? &s->last->next : &s->first) = added;
	s->last = added;
	DONE;
}

static CUresult enqueue(CUstream s, char *to, const char *from, size_t n, const void *host) {
	REQUIRE(to && from, INVALID_VALUE);
	CUresult result = append(s, (struct work){NULL, COPY, to, from, n});
	while (host && !find((CUdeviceptr)host, n) && !drain(resolve(s))) pauseUnlocked();
	return result;
}

CUresult cuInit(unsigned flags) { ENTER(NOTHING); REQUIRE(!flags, INVALID_VALUE); initialized = 1; DONE; }
CUresult cuDriverGetVersion(int *version) { *version = 12080; DONE; }
CUresult cuDeviceGetCount(int *count) { ENTER(INIT); *count = DEVICES; DONE; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { ENTER(INIT); REQUIRE((unsigned)ordinal < DEVICES, INVALID_DEVICE); *device = ordinal; DONE; }
CUresult cuDeviceGetName(char *name, int n, CUdevice device) { ENTER(INIT); snprintf(name, n, "stand-in %d", device); DONE; }
CUresult cuDeviceGetPCIBusId(char *id, int n, CUdevice device) { ENTER(INIT); snprintf(id, n, "0000:%XB:00.0", device + 1); DONE; }

CUresult cuGetErrorName(CUresult code, const char **name) {
	*name = (int)code == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : (int)code == UNKNOWN ? "CUDA_ERROR_UNKNOWN" : NULL;
	REQUIRE(*name, INVALID_VALUE);
	DONE;
}

CUresult cuGetErrorString(CUresult code, const char **text) {
	*text = (int)code == OUT_OF_MEMORY ? "out of memory" : (int)code == UNKNOWN ? "unknown error" : NULL;
	REQUIRE(*text, INVALID_VALUE);
	DONE;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) { ENTER(INIT); *flags = 0, *active = contexts[device].retained > 0; DONE; }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
	ENTER(INIT);
	CUcontext c = *context = &contexts[device];
	if (!c->made++) c->legacy.next = streams, streams = &c->legacy;
	c->retained++;
	DONE;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) { ENTER(INIT); REQUIRE(contexts[device].retained, INVALID_CONTEXT); contexts[device].retained--; DONE; }
CUresult cuCtxPushCurrent_v2(CUcontext context) { ENTER(INIT); REQUIRE(context && depth < 8, INVALID_CONTEXT); stack[depth++] = context; DONE; }
CUresult cuCtxPopCurrent_v2(CUcontext *context) { ENTER(CONTEXT); *context = stack[--depth]; DONE; }
CUresult cuCtxGetCurrent(CUcontext *context) { ENTER(INIT); *context = depth ? stack[depth - 1] : NULL; DONE; }

CUresult cuMemAlloc_v2(CUdeviceptr *base, size_t size) { ENTER(UNSAFE); return allocate(base, OWN, size); }
CUresult cuMemAllocManaged(CUdeviceptr *base, size_t size, unsigned flags) { ENTER(UNSAFE); return allocate(base, MANAGED, size); }
CUresult cuMemFree_v2(CUdeviceptr base) { ENTER(IDLE); for (CUstream s = streams; s; s = s->next) drain(s); return drop(base, OWN); }
CUresult cuMemHostAlloc(void **base, size_t size, unsigned flags) { ENTER(IDLE); return allocate((CUdeviceptr *)base, PINNED, size); }
CUresult cuMemFreeHost(void *base) { ENTER(IDLE); return drop((CUdeviceptr)base, PINNED); }

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
	ENTER(CONTEXT);
	struct block *b = find(address, 1);
	struct granule *g = granuleAt(address);
	REQUIRE(b && (!g || g->chunk), INVALID_VALUE);
	*base = b->base + (g ? g->start : 0), *size = g ? g->chunk->size : b->size;
	DONE;
}

CUresult cuPointerGetAttributes(unsigned n, CUpointer_attribute *attributes, void **results, CUdeviceptr address) {
	ENTER(INIT);
	struct block none = {0}, *b = find(address, 1) ?: &none;
	struct granule *g = granuleAt(address);
	for (unsigned i = 0; i < n; i++) {
		switch ((int)attributes[i]) {
		case 2: *(unsigned *)results[i] = b == &none || (g && !g->chunk) ? 0 : b->kind == PINNED ? 1 : 2; break;
		case 7: *(unsigned long long *)results[i] = b->id; break;
		case 8: *(unsigned *)results[i] = b->kind == MANAGED; break;
		case 10: *(unsigned *)results[i] = b->kind == OWN; break;
		case 20: *(unsigned long long *)results[i] = g && g->chunk ? g->chunk->id : b->id; break;
		case 9: *(int *)results[i] = b->device; break;
		case 11: *(CUdeviceptr *)results[i] = b->base; break;
		case 12: *(size_t *)results[i] = b->size; break;
		default: REQUIRE(0, INVALID_VALUE);
		}
	}
	DONE;
}

// mapped reports whether kernels on a device reach an address. Nobody enables peer access.
static int mapped(CUdeviceptr address, int device) {
	struct block *b = find(address, 1);
	return b && (b->kind == PINNED || b->kind == MANAGED || b->device == device);
}

CUresult cuPointerGetAttribute(void *result, CUpointer_attribute attribute, CUdeviceptr address) {
	ENTER(CONTEXT);
	REQUIRE(attribute == 3 && mapped(address, stack[depth - 1] - contexts), INVALID_VALUE);
	*(CUdeviceptr *)result = address;
	DONE;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr address) {
	ENTER(CONTEXT);
	REQUIRE(attribute == 6 && *(const unsigned *)value <= 1 && find(address, 1), INVALID_VALUE);
	DONE;
}

CUresult cuStreamCreateWithPriority(CUstream *s, unsigned flags, int priority) {
	ENTER(CONTEXT);
	*s = calloc(1, sizeof **s);
	(*s)->blocking = !flags, (*s)->next = streams, streams = *s;
	DONE;
}

CUresult cuStreamDestroy_v2(CUstream s) { ENTER(CONTEXT); drain(s); DONE; }

CUresult cuStreamSynchronize(CUstream s) {
	int pause = __atomic_exchange_n(&delay, 0, __ATOMIC_SEQ_CST);
	if (pause > 0) usleep(pause);
	if (pause < 0)
		for (__atomic_store_n(&stuck, 1, __ATOMIC_SEQ_CST); __atomic_load_n(&stuck, __ATOMIC_SEQ_CST);) usleep(200);
	pthread_mutex_lock(&lock);
	while (depth && !drain(resolve(s))) pauseUnlocked(); // also when it is to fail: the error may be another stream's
	pthread_mutex_unlock(&lock);
	ENTER(UNSAFE);
	DONE;
}

CUresult cuStreamWaitValue32_v2(CUstream s, CUdeviceptr word, cuuint32_t value, unsigned flags) {
	ENTER(CONTEXT);
	struct block *b = find(word, 4);
	REQUIRE(b && b->kind == PINNED && word % 4 == 0 && !flags, INVALID_VALUE);
	return append(s, (struct work){NULL, WAIT, (char *)word, .value = value});
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target, CUflushGPUDirectRDMAWritesScope scope) { ENTER(CONTEXT); REQUIRE(target == 0 && scope == 100, INVALID_VALUE); DONE; }

CUresult cuEventCreate(CUevent *e, unsigned flags) { ENTER(CONTEXT); *e = calloc(1, sizeof **e); DONE; }

CUresult cuEventRecord(CUevent e, CUstream s) {
	ENTER(CONTEXT);
	CUresult result = append(s, (struct work){NULL, EVENT, (char *)e});
	if (!result) e->stream = resolve(s), e->pending++;
	return result;
}

CUresult cuEventQuery(CUevent e) { ENTER(UNSAFE); if (e->pending) drain(e->stream); REQUIRE(!e->pending, NOT_READY); DONE; }

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) { ENTER(INIT); int was = captureMode; captureMode = *mode, *mode = was; DONE; }
CUresult cuStreamBeginCapture_v2(CUstream s, CUstreamCaptureMode mode) { ENTER(CONTEXT); REQUIRE(s && !capturing && !mode, INVALID_VALUE); capturing = s, ruined = 0; DONE; }
CUresult cuStreamEndCapture(CUstream s, CUgraph *graph) { ENTER(CONTEXT); capturing = NULL; REQUIRE(!ruined, CAPTURE_INVALIDATED); DONE; }

CUresult cuStreamIsCapturing(CUstream s, CUstreamCaptureStatus *status) {
	ENTER(CONTEXT);
	REQUIRE(s || !capturing || !capturing->blocking, CAPTURE_IMPLICIT);
	*status = s && s == capturing;
	DONE;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t n, CUstream s) {
	ENTER(CONTEXT);
	REQUIRE(onDevice(to, n), INVALID_VALUE);
	return append(s, (struct work){NULL, FILL, onDevice(to, n), NULL, n, value});
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t n, CUstream s) { ENTER(CONTEXT); return enqueue(s, onDevice(to, n), from, n, from); }
CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t n, CUstream s) { ENTER(CONTEXT); return enqueue(s, to, reach(from, n, 1), n, to); }
CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t n, CUstream s) { ENTER(CONTEXT); return enqueue(s, onDevice(to, n), reach(from, n, 1), n, NULL); }

// anywhere is reach for memory that may also be pinned.
static char *anywhere(CUdeviceptr address, size_t n, int rights) {
	struct block *b = find(address, n);
	return b && b->kind == PINNED ? (char *)address : reach(address, n, rights);
}

CUresult cuMemcpyBatchAsync(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count, CUmemcpyAttributes *attributes, size_t *indexes, size_t kinds, size_t *failed, CUstream s) {
	ENTER(CONTEXT);
	REQUIRE(s && count && kinds == 1 && !indexes[0] && attributes->srcAccessOrder == 1, INVALID_VALUE);
	for (*failed = count; (*failed)--;) REQUIRE(!enqueue(s, anywhere(to[*failed], sizes[*failed], 3), anywhere(from[*failed], sizes[*failed], 1), sizes[*failed], NULL), INVALID_VALUE);
	DONE;
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t n) { ENTER(CONTEXT); REQUIRE(onDevice(to, n), INVALID_VALUE); memcpy(onDevice(to, n), from, n); DONE; }
CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t n) { ENTER(CONTEXT); REQUIRE(onDevice(from, n), INVALID_VALUE); memcpy(to, onDevice(from, n), n); DONE; }

CUresult cuIpcGetMemHandle(CUipcMemHandle *out, CUdeviceptr base) {
	ENTER(CONTEXT);
	struct block *b = find(base, 1);
	REQUIRE(b && b->kind == OWN && b->base == base, INVALID_VALUE);
	struct handle h = {getpid(), b->fd, b->inode, b->size, {1, 2, 3, 4, 5}};
	memcpy(out, &h, sizeof h);
	DONE;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *base, CUipcMemHandle in, unsigned flags) {
	ENTER(CONTEXT);
	struct handle h;
	memcpy(&h, &in, sizeof h);
	REQUIRE(flags == 1 && !memcmp(h.check, (uint64_t[]){1, 2, 3, 4, 5}, sizeof h.check), INVALID_VALUE);
	REQUIRE(h.pid != getpid(), INVALID_CONTEXT);
	for (struct block *b = blocks; b; b = b->next)
		if (b->kind == IMPORTED && b->inode == h.inode && &contexts[b->device] == stack[depth - 1]) {
			b->opened++, *base = b->base;
			DONE;
		}
	char path[64];
	struct stat file;
	snprintf(path, sizeof path, "/proc/%d/fd/%d", h.pid, h.fd);
	REQUIRE(!stat(path, &file) && file.st_ino == h.inode, INVALID_VALUE);
	int fd = open(path, O_RDWR | O_CLOEXEC);
	REQUIRE(fd >= 0 && !flock(fd, LOCK_SH | LOCK_NB), INVALID_VALUE);
	*base = add(IMPORTED, fd, h.size)->base;
	DONE;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr base) { ENTER(IDLE); return drop(base, IMPORTED); }

CUresult cuMemGetHandleForAddressRange(void *fd, CUdeviceptr address, size_t n, CUmemRangeHandleType type, unsigned long long flags) {
	ENTER(CONTEXT);
	REQUIRE(onDevice(address, n) && find(address, n)->kind != MANAGED && (address | n) % getpagesize() == 0 && type == 1, INVALID_VALUE);
	*(int *)fd = memfd_create("dma-buf", 0);
	DONE;
}

static CUresult newChunk(CUmemGenericAllocationHandle *handle, int fd, int exportable) {
	struct stat file;
	REQUIRE(fd >= 0 && !fstat(fd, &file), INVALID_VALUE);
	struct physical chunk = {fd, 1, exportable, file.st_size, ++ids};
	*handle = (uintptr_t)memcpy(malloc(sizeof chunk), &chunk, sizeof chunk);
	DONE;
}

static void release(struct physical *chunk) { if (!--chunk->references) close(chunk->fd), free(chunk); }

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties, unsigned long long flags) {
	ENTER(INIT);
	int fd = memfd_create("stand-in", MFD_CLOEXEC);
	REQUIRE(size && size % GRANULE == 0 && !ftruncate(fd, size), INVALID_VALUE);
	return newChunk(handle, fd, properties->requestedHandleTypes == 1);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) { ENTER(INIT); release((struct physical *)handle); DONE; }

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
	ENTER(INIT);
	struct granule *g = granuleAt((CUdeviceptr)address);
	REQUIRE(g && g->chunk, INVALID_VALUE);
	g->chunk->references++, *handle = (uintptr_t)g->chunk;
	DONE;
}

CUresult cuMemExportToShareableHandle(void *fd, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type, unsigned long long flags) {
	ENTER(INIT);
	REQUIRE(((struct physical *)handle)->exportable && type == 1 && !flags, INVALID_VALUE);
	*(int *)fd = dup(((struct physical *)handle)->fd);
	DONE;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *fd, CUmemAllocationHandleType type) {
	ENTER(INIT);
	REQUIRE(type == 1, INVALID_VALUE);
	return newChunk(handle, fcntl((intptr_t)fd, F_DUPFD_CLOEXEC, 0), 0);
}

CUresult cuMemAddressReserve(CUdeviceptr *base, size_t size, size_t alignment, CUdeviceptr wish, unsigned long long flags) {
	ENTER(CONTEXT);
	REQUIRE(size && size % GRANULE == 0 && !flags, INVALID_VALUE);
	struct block *b = calloc(1, sizeof *b);
	*base = (CUdeviceptr)mmap(NULL, 2 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	*b = (struct block){blocks, RESERVED, *base, (char *)*base + size, size, .device = stack[depth - 1] - contexts, .id = ++ids};
	b->granules = calloc(size / GRANULE, sizeof *b->granules), blocks = b;
	DONE;
}

CUresult cuMemAddressFree(CUdeviceptr base, size_t size) {
	ENTER(INIT);
	struct block *b = find(base, size);
	REQUIRE(b && b->kind == RESERVED && b->size == size, INVALID_VALUE);
	for (size_t i = 0; i < size / GRANULE; i++) REQUIRE(!b->granules[i].chunk, INVALID_VALUE);
	munmap((void *)base, 2 * size), b->kind = FREED;
	DONE;
}

CUresult cuMemMap(CUdeviceptr at, size_t size, size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags) {
	ENTER(INIT);
	struct physical *chunk = (struct physical *)handle;
	struct block *b = find(at, size);
	struct granule *g = granuleAt(at);
	REQUIRE(b && g && (at - b->base) % GRANULE == 0 && size == chunk->size && !offset && !flags, INVALID_VALUE);
	for (size_t i = 0; i < size / GRANULE; i++) REQUIRE(!g[i].chunk, INVALID_VALUE);
	for (size_t i = 0; i < size / GRANULE; i++) g[i] = (struct granule){chunk, at - b->base};
	mmap(b->bytes + (at - b->base), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, chunk->fd, 0);
	chunk->references++;
	DONE;
}

CUresult cuMemSetAccess(CUdeviceptr at, size_t size, const CUmemAccessDesc *access, size_t count) {
	ENTER(INIT);
	struct granule *g = granuleAt(at);
	REQUIRE(g && find(at, size) && count == 1 && access->location.type == 1 && (unsigned)access->location.id < DEVICES, INVALID_VALUE);
	for (size_t i = 0; i < size / GRANULE; i++) REQUIRE(g[i].chunk, INVALID_VALUE);
	for (size_t i = 0; i < size / GRANULE; i++) g[i].access = access->flags;
	DONE;
}

CUresult cuMemUnmap(CUdeviceptr at, size_t size) {
	ENTER(IDLE);
	struct block *b = find(at, size);
	struct granule *g = granuleAt(at);
	REQUIRE(b && g && g->chunk && g->start == at - b->base && g->chunk->size == size, INVALID_VALUE);
	mmap(b->bytes + g->start, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
	release(g->chunk);
	memset(g, 0, size / GRANULE * sizeof *g);
	DONE;
}

// standInFreedInUse returns how many allocations were freed while another process had them open.
CUresult standInFreedInUse(long *n) { ENTER(NOTHING); *n = freedInUse; DONE; }

// standInContexts returns how often the context of a device was retained.
CUresult standInContexts(CUdevice device, long *n) { ENTER(NOTHING); *n = contexts[device].made; DONE; }

// standInFail makes the function of that name fail from now on, and no other.
CUresult standInFail(const char *name) { ENTER(NOTHING); snprintf(failing, sizeof failing, "%s", name); DONE; }

// standInDelay makes the next synchronization take that long, or if that is negative until standInRelease.
CUresult standInDelay(int microseconds) { __atomic_store_n(&delay, microseconds, __ATOMIC_SEQ_CST); DONE; }

// standInStuck says whether a synchronization waits for standInRelease.
CUresult standInStuck(int *is) { *is = __atomic_load_n(&stuck, __ATOMIC_SEQ_CST); DONE; }
CUresult standInRelease(void) { __atomic_store_n(&stuck, 0, __ATOMIC_SEQ_CST); DONE; }

// standInCalls returns how often the function of that name was called.
CUresult standInCalls(const char *name, long *n) {
	ENTER(NOTHING);
	*n = 0;
	for (int i = 0; calls[i].name; i++)
		if (!strcmp(calls[i].name, name)) *n = calls[i].n;
	DONE;
}
