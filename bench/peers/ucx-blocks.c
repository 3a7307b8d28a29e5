// ucx-blocks reads scattered blocks with UCX, one ucp_get_nbx each, as `weft perf batch` reads
// them with one batch. It prints the median of three rounds, in MB/s.
//
//	ucx-blocks alloc|exposed SIZE BLOCKS POOL
//
// It forks into two processes, pinned to a CPU each. With alloc the owner's pool comes from
// ucp_mem_map, which lets UCX map it; with exposed it is ordinary memory. UCX_TLS chooses the path.
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

enum { ROUNDS = 3, WINDOW = 1024 };

static void require(int holds, const char *what)
{
	if (!holds) {
		fprintf(stderr, "ucx-blocks: %s failed\n", what);
		exit(1);
	}
}

#define OK(call) require((call) == UCS_OK, #call)

static ucp_context_h context;
static ucp_worker_h worker;

static void start(int nth_cpu)
{
	cpu_set_t allowed, one;
	require(sched_getaffinity(0, sizeof allowed, &allowed) == 0, "sched_getaffinity");
	for (int cpu = 0; cpu < CPU_SETSIZE && CPU_COUNT(&allowed) > 1; cpu++) {
		if (CPU_ISSET(cpu, &allowed) && nth_cpu-- == 0) {
			CPU_ZERO(&one);
			CPU_SET(cpu, &one);
			require(sched_setaffinity(0, sizeof one, &one) == 0, "sched_setaffinity");
		}
	}
	OK(ucp_init(&(ucp_params_t){.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_RMA}, NULL, &context));
	OK(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
}

static void put_bytes(FILE *to, const void *bytes, size_t n)
{
	require(fwrite(&n, sizeof n, 1, to) == 1 && fwrite(bytes, n, 1, to) == 1 && fflush(to) == 0, "writing to the reader");
}

static void *take_bytes(FILE *from)
{
	size_t n;
	require(fread(&n, sizeof n, 1, from) == 1, "hearing from the owner");
	void *bytes = malloc(n);
	require(bytes && fread(bytes, n, 1, from) == 1, "hearing from the owner");
	return bytes;
}

// map registers a pool, which it allocates if that is NULL.
static ucp_mem_h map(void *pool, size_t n)
{
	ucp_mem_h memory;
	ucp_mem_map_params_t how = {
		.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
		.address = pool, .length = n, .flags = pool ? 0 : UCP_MEM_MAP_ALLOCATE};
	OK(ucp_mem_map(context, &how, &memory));
	return memory;
}

static void own(FILE *reader, int allocated, size_t pool)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	start(1);
	ucp_mem_h memory = map(allocated ? NULL : aligned_alloc(4096, pool), pool);
	ucp_mem_attr_t where = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
	OK(ucp_mem_query(memory, &where));
	for (size_t i = 0; i < pool / 8; i++)
		((uint64_t *)where.address)[i] = 8 * i;
	ucp_address_t *address;
	void *key;
	size_t address_size, key_size;
	OK(ucp_worker_get_address(worker, &address, &address_size));
	OK(ucp_rkey_pack(context, memory, &key, &key_size));
	put_bytes(reader, address, address_size);
	put_bytes(reader, key, key_size);
	put_bytes(reader, &where.address, sizeof where.address);
	for (;;)
		ucp_worker_progress(worker);
}

static size_t *shuffled(size_t n)
{
	size_t *order = malloc(n * sizeof *order);
	require(order != NULL, "malloc");
	for (size_t i = 0; i < n; i++) {
		size_t other = lrand48() % (i + 1);
		order[i] = other < i ? order[other] : i;
		order[other] = i;
	}
	return order;
}

static void finish(ucs_status_ptr_t request)
{
	require(!UCS_PTR_IS_ERR(request), "ucp_get_nbx");
	if (request == NULL)
		return;
	while (ucp_request_check_status(request) == UCS_INPROGRESS)
		ucp_worker_progress(worker);
	OK(ucp_request_check_status(request));
	ucp_request_free(request);
}

static double now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static int ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double read_blocks(FILE *owner, size_t size, size_t blocks, size_t pool)
{
	start(0);
	ucp_ep_h ep;
	ucp_rkey_h key;
	OK(ucp_ep_create(worker, &(ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = take_bytes(owner)}, &ep));
	OK(ucp_ep_rkey_unpack(ep, take_bytes(owner), &key));
	uint64_t base = *(uint64_t *)take_bytes(owner);
	char *mine = aligned_alloc(4096, pool);
	require(mine != NULL, "aligned_alloc");
	memset(mine, 1, pool);
	ucp_request_param_t how = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH, .memh = map(mine, pool)};
	size_t slots = pool / size, *local = shuffled(slots), *remote = shuffled(slots);
	double speeds[1 + ROUNDS]; // the first round faults the pages in, and is left out
	for (int round = 0; round <= ROUNDS; round++) {
		ucs_status_ptr_t requests[WINDOW] = {0};
		double began = now();
		for (size_t i = 0; i < blocks; i++) {
			finish(requests[i % WINDOW]);
			requests[i % WINDOW] = ucp_get_nbx(ep, mine + local[i % slots] * size, size, base + remote[i % slots] * size, key, &how);
		}
		for (size_t i = 0; i < WINDOW; i++)
			finish(requests[i]);
		speeds[round] = size * blocks / (now() - began) / 1e6;
	}
	for (size_t i = 0; i < blocks && i < slots; i++)
		require(*(uint64_t *)(mine + local[i] * size + size - 8) == remote[i] * size + size - 8, "the check of a block");
	qsort(speeds + 1, ROUNDS, sizeof *speeds, ascending);
	return speeds[1 + ROUNDS / 2];
}

int main(int argc, char **argv)
{
	size_t size = argc == 5 ? atoll(argv[2]) : 0, blocks = argc == 5 ? atoll(argv[3]) : 0, pool = argc == 5 ? atoll(argv[4]) : 0;
	if (size == 0 || size % 8 != 0 || blocks == 0 || pool < size || (strcmp(argv[1], "alloc") != 0 && strcmp(argv[1], "exposed") != 0)) {
		fputs("usage: ucx-blocks alloc|exposed SIZE BLOCKS POOL, in bytes, where SIZE is a multiple of 8\n", stderr);
		return 2;
	}
	int ends[2];
	require(pipe(ends) == 0, "pipe");
	pid_t owner = fork();
	require(owner >= 0, "fork");
	if (owner == 0)
		own(fdopen(ends[1], "w"), strcmp(argv[1], "alloc") == 0, pool);
	close(ends[1]);
	printf("%.0f\n", read_blocks(fdopen(ends[0], "r"), size, blocks, pool));
	fflush(stdout);
	kill(owner, SIGKILL);
	waitpid(owner, NULL, 0);
	_exit(0);
}
