/* Weft for C: tagged messages, remote memory and collectives. Link with `pkg-config --libs weft`.
 *
 * The calls have the names and the guarantees of the Go package. These rules hold for all:
 *
 * - A call returns 0, or one of the negative codes below, and weft_last_error() then says why.
 * - Any thread may make any call. Only a group takes one call at a time.
 * - A timeout is in milliseconds, and WEFT_FOREVER is none. With 0 the call makes one attempt,
 *   except that weft_connect and the calls that make a group need some time.
 * - When a blocking call returns, for any reason, nothing touches its buffers again. Those of
 *   a weft_start call are Weft's until its request has ended.
 * - Structures, arrays and strings are not kept after the call. Zero what you do not set.
 * - A struct weft_status argument may be NULL, except that of weft_probe.
 * - Loading the library starts nothing. A process that is forked after the first call gets
 *   WEFT_EFORKED from every call, and does not disturb its parent.
 */
#ifndef WEFT_H
#define WEFT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_FOREVER (-1)

/* ---- Errors ---- */

enum weft_code {
	WEFT_PENDING = 1,     /* from weft_test: the request has not ended */
	WEFT_EINVAL = -1,     /* a bad argument, or a number that is no handle of that kind */
	WEFT_ECLOSED = -2,    /* the object was closed here, so its handle is stale */
	WEFT_EPEERLOST = -3,  /* the peer ended, closed, or could not be reached */
	WEFT_ETRUNCATED = -4, /* the buffer holds the start of a longer message; the status is valid */
	WEFT_EACCESS = -5,    /* the peer refused a key, a right or a range */
	WEFT_EAUTH = -6,      /* one side did not admit the other */
	WEFT_EREFUSED = -7,   /* the endpoint takes no such connection */
	WEFT_EMISMATCH = -8,  /* ranks disagree on a collective */
	WEFT_EABANDONED = -9, /* another rank gave up, or closed the group */
	WEFT_ETIMEDOUT = -10,
	WEFT_ECANCELED = -11,
	WEFT_EFORKED = -12,
	WEFT_EOTHER = -13 /* the system or a device failed */
};

struct weft_error {
	int code;
	int rank;       /* that a group's failure began with, or -1 */
	int64_t extent; /* the index of a batch's extent that failed, or -1 */
	bool in_doubt;  /* a write or an atomic may still land, until its grant is revoked */
	const char *text;
};

/* The calling thread's latest failure. It is valid until that thread's next. */
const struct weft_error *weft_last_error(void);

/* Has the calling thread's blocking calls ask `interrupted` every 20 ms, on that thread, and end
 * with WEFT_ECANCELED if it returns true. It may test a flag that a signal's handler or another
 * thread sets. It may call Weft, and must return. NULL turns this off. */
int weft_on_interrupt(bool (*interrupted)(void *argument), void *argument);

/* ---- Handles ---- */

/* A handle is never 0, and is checked by every call that takes it. */
typedef uint64_t weft_handle;
typedef weft_handle weft_endpoint, weft_peer, weft_message, weft_region, weft_grant, weft_batch,
	weft_group, weft_request, weft_queue;

/* Ends an object, and frees its handle even if it fails. Each handle needs it, except a peer's
 * and that of a group's endpoint.
 *
 *   endpoint  Fails its pending calls, closes its peers, and shuts them out of its regions. It
 *             waits for completed sends to arrive, and WEFT_EPEERLOST says that some may not have.
 *   peer      Ends the connection, for every user of that peer, and frees its unread messages.
 *   message   Discards it, unless it was received.
 *   region    Revokes its grants. No peer reaches the memory afterwards, and weft_alloc's is gone.
 *   grant     Revokes it. Afterwards no byte lands through its key and none is read, whatever the
 *             peer is doing.
 *   batch     Leaves the requests that move it running.
 *   group     Leaves it. The last group that came from a weft_join closes its endpoint.
 *   request   Cancels it, unless it has ended.
 *   queue     Closes its descriptor. */
int weft_close(weft_handle any);

/* Returns why a peer is lost or a group is broken, and 0 if that is not known yet. Messages between
 * ranks are no collectives, so a rank that waits for one learns this way that a third has died. */
int weft_check(weft_handle peer_or_group);

/* These write text as snprintf does, and return its whole length. */
int weft_addr(weft_handle endpoint_or_peer, char *text, size_t size);  /* for weft_connect */
int weft_path(weft_peer peer, char *text, size_t size);                /* such as "shm" or "tcp" */
int weft_stats(weft_handle endpoint_or_peer, char *text, size_t size); /* as JSON */

/* ---- Buffers ---- */

struct weft_buffer {
	void *data;
	size_t size;
	bool device; /* it is a CUDA device's memory */
	/* An operation on device memory waits for the work that this cudaStream_t has been given. A
	 * kernel that is launched after the operation has ended sees its bytes. */
	uintptr_t stream;
};

static inline struct weft_buffer weft_host(const void *data, size_t size)
{
	struct weft_buffer buffer = {(void *)data, size, false, 0};
	return buffer;
}

/* Has the processes on this host unmap the whole allocation that these bytes lie in. Call it between
 * the last operation and cudaFree, whose effect CUDA leaves undefined while such a mapping lasts.
 * It returns at once for host memory and for memory that no peer was offered, and waits for a peer
 * that is stopped. */
int weft_unshare(struct weft_buffer memory, int timeout);

/* ---- Endpoints and peers ---- */

/* Zeroes give an endpoint on loopback, which talks only to this user's processes on this host. */
struct weft_config {
	const char *address;    /* host:port to listen on. Beyond loopback it needs a secret, TLS or insecure. */
	const char *advertise;  /* the host or host:port that weft_addr gives out, as behind NAT */
	const char *socket_dir; /* a directory that containers share, to reach each other by shm */
	/* In FI_PROVIDER's syntax, and by default that variable. RDMA is not encrypted, so it is used
	 * only if it is named, as in "shm,verbs,tcp". */
	const char *provider;
	const char *rails;  /* interfaces to stripe over, between commas */
	const void *secret; /* at least 16 bytes; by default WEFT_SECRET, WEFT_SECRET_FILE or the user's file */
	size_t secret_size;
	/* PEM files. With them, each side must show a certificate that tls_ca has signed. The
	 * listener's must be for tls_server_name, or else for the host that was dialled. */
	const char *tls_ca, *tls_cert, *tls_key, *tls_server_name;
	bool no_listen;   /* only connect out */
	bool cleartext;   /* prove the secret, and do not encrypt */
	bool insecure;    /* with no secret, admit anyone */
	int peer_timeout; /* how long a peer may be unreachable; by default 10 s */
	int max_peers;
	int64_t budget, peer_budget; /* bytes held for messages that no receive has asked for; 64 and 40 MiB */
};

/* What a receive, a probe or a connect has found. */
struct weft_status {
	/* A peer has one handle, however it was reached. That of a lost peer stays valid until 4,096
	 * more of the endpoint's are lost. */
	weft_peer peer;
	uint64_t tag;
	size_t len;           /* as it was sent, even if the buffer was shorter */
	weft_message message; /* of a probe */
};

/* config may be NULL. */
int weft_open(const struct weft_config *config, weft_endpoint *endpoint);

/* Keeps trying, for peer_timeout, if nobody is there yet. There is no accept: a server receives
 * from anyone, and answers the status's peer. */
int weft_connect(weft_endpoint endpoint, const char *addr, int timeout, weft_peer *peer);
int weft_start_connect(weft_endpoint endpoint, const char *addr, weft_request *request);

/* ---- Messages ---- */

/* One peer's messages match in the order sent. A send may wait until it is matched, and its
 * success does not mean received. One that fails arrives whole or never. */
int weft_send(weft_peer peer, uint64_t tag, struct weft_buffer data, int timeout);
int weft_start_send(weft_peer peer, uint64_t tag, struct weft_buffer data, weft_request *request);

/* Receives the next message whose tag equals `tag` in the bits that `ignore` lacks. The source is
 * a peer, or an endpoint for any of its peers, or a message from a probe, whatever its tag. A
 * receive that is cancelled or times out consumes nothing. */
int weft_recv(weft_handle source, uint64_t tag, uint64_t ignore, struct weft_buffer buffer, int timeout,
	      struct weft_status *status);
int weft_start_recv(weft_handle source, uint64_t tag, uint64_t ignore, struct weft_buffer buffer,
		    weft_request *request);

/* Claims the next such message from a peer or an endpoint, so that a buffer can be made to fit.
 * One that is started takes its place a moment later, so it keeps no order with other receives. */
int weft_probe(weft_handle source, uint64_t tag, uint64_t ignore, int timeout, struct weft_status *status);
int weft_start_probe(weft_handle source, uint64_t tag, uint64_t ignore, weft_request *request);

/* Discards the peer's next message with that tag, whether it has arrived or is yet to. */
int weft_drop(weft_peer peer, uint64_t tag);

/* ---- Remote memory ---- */

enum weft_access { WEFT_REMOTE_READ = 1, WEFT_REMOTE_WRITE = 2 }; /* atomics need both */

/* Opens memory to the peers that are told its key, until the region is closed. */
int weft_expose(weft_endpoint endpoint, struct weft_buffer memory, int access, weft_region *region);
/* The same for new, zeroed memory. Peers on this host map it, which is the fastest way. */
int weft_alloc(weft_endpoint endpoint, size_t size, int access, void **memory, weft_region *region);

struct weft_range { int64_t offset, len; };

/* Makes a key of its own for some ranges of a region, which the peer sees as one run of bytes
 * from offset 0. Closing the grant is what makes it safe to abort a transfer. */
int weft_grant_ranges(weft_region region, const struct weft_range *ranges, size_t count, int access,
		      weft_grant *grant);
int weft_key(weft_handle region_or_grant, uint64_t *key);

int weft_read(weft_peer peer, uint64_t key, int64_t offset, struct weft_buffer buffer, int timeout);
/* Returns once the bytes are visible at the peer. */
int weft_write(weft_peer peer, uint64_t key, int64_t offset, struct weft_buffer data, int timeout);
/* These act on an aligned integer, and give the value that it had. */
int weft_fetch_add(weft_peer peer, uint64_t key, int64_t offset, uint64_t delta, int timeout, uint64_t *found);
int weft_compare_and_swap(weft_peer peer, uint64_t key, int64_t offset, uint64_t old, uint64_t value,
			  int timeout, uint64_t *found);

/* len bytes, at `local` in the pool and at `remote` in the peer's region or grant. */
struct weft_extent { int64_t local, remote, len; };

/* Prepares extents, to be moved any number of times. They move in no fixed order, so those that
 * are written to must not overlap. */
int weft_new_batch(uint64_t key, struct weft_buffer pool, const struct weft_extent *extents, size_t count,
		   weft_batch *batch);

/* A message that is sent to the peer once the whole batch has succeeded. Its data is in host
 * memory, and is Weft's until the request ends. */
struct weft_notice { uint64_t tag; const void *data; size_t size; };

int weft_start_read(weft_peer peer, weft_batch batch, const struct weft_notice *notices, size_t count,
		    weft_request *request);
int weft_start_write(weft_peer peer, weft_batch batch, const struct weft_notice *notices, size_t count,
		     weft_request *request);

/* ---- Requests ---- */

/* A request progresses while the program computes. These three return its outcome, any number of
 * times, until it is closed. Unless that is WEFT_PENDING, its buffers are yours again. */
int weft_test(weft_request request, struct weft_status *status);
int weft_wait(weft_request request, int timeout, struct weft_status *status); /* the timeout cancels it */
int weft_cancel(weft_request request, struct weft_status *status);            /* 0 if it had succeeded */

/* Waits until one has ended, well or not, and cancels none. Entries that are 0 are skipped. */
int weft_wait_any(const weft_request *requests, size_t count, int timeout, size_t *index);

/* Bytes count when they leave, so only a request's end says that they have landed. */
int weft_progress(weft_request request, int64_t *moved, int64_t *total);

/* A queue tells an event loop of requests that have ended. Its descriptor is readable while it is
 * not empty. Poll that, and neither read nor close it. */
int weft_new_queue(weft_queue *queue, int *fd);
/* Has `token` put in the queue when the request ends, or at once if it has. */
int weft_watch(weft_queue queue, weft_request request, uint64_t token);
/* Takes up to `count` tokens without waiting, and returns how many. */
int weft_take(weft_queue queue, uint64_t *tokens, size_t count);

/* ---- Groups ---- */

/* A key-value store that every rank reaches, and that has no keys of an earlier job. Its functions
 * run on the thread that called weft_join, and return false if they fail. It carries no secret. */
struct weft_store {
	int size; /* the number of ranks */
	bool (*put)(void *argument, const char *key, const char *value);
	bool (*get)(void *argument, const char *key, char *value, size_t size); /* waits for the key */
	void *argument;
};

/* Zeroes suit `weft run`, torchrun, MPI's launchers, Slurm and Kubernetes. */
struct weft_join_config {
	struct weft_config config;
	/* Either of these takes the place of a launcher, and then `rank` is this process's. */
	const char *addrs; /* every rank's host:port, between commas */
	const struct weft_store *store;
	int rank;
	const char *launcher; /* the one to believe, or "none" */
	const char *job_id;   /* a name that only this job's ranks share */
};

/* Opens an endpoint, and gives the group of all the job's ranks. config may be NULL. */
int weft_join(const struct weft_join_config *config, int timeout, weft_group *group);

struct weft_group_info { int rank, size; weft_endpoint endpoint; };

int weft_describe_group(weft_group group, struct weft_group_info *info);
int weft_group_peer(weft_group group, int rank, weft_peer *peer);

/* A collective: one new group for each color, ordered by key. A negative color gets 0. */
int weft_split(weft_group group, int color, int key, int timeout, weft_group *part);
/* After a failure, these give a group of the ranks that are left, or of all once a new process has
 * joined in the place of each that was lost. The old group must still be closed. */
int weft_shrink(weft_group group, int timeout, weft_group *left);
int weft_grow(weft_group group, int timeout, weft_group *whole);
/* Returns 1 if that rank is such a new process, and else 0. */
int weft_replaced(weft_group group, int rank);

enum weft_kind {
	WEFT_BARRIER, WEFT_BROADCAST, WEFT_REDUCE, WEFT_ALLREDUCE, WEFT_REDUCE_SCATTER, WEFT_SCAN, WEFT_EXSCAN,
	WEFT_GATHER, WEFT_SCATTER, WEFT_ALLGATHER, WEFT_ALLTOALL,
	WEFT_REDUCE_SCATTERV, WEFT_GATHERV, WEFT_SCATTERV, WEFT_ALLGATHERV, WEFT_ALLTOALLV
};

enum weft_type {
	WEFT_UINT8, WEFT_UINT16, WEFT_UINT32, WEFT_UINT64, WEFT_INT8, WEFT_INT16, WEFT_INT32, WEFT_INT64,
	WEFT_FLOAT16, WEFT_BFLOAT16, WEFT_FLOAT32, WEFT_FLOAT64, WEFT_BOOL
};

enum weft_op { WEFT_SUM, WEFT_PROD, WEFT_MIN, WEFT_MAX, WEFT_AVG, WEFT_AND, WEFT_OR, WEFT_XOR };

/* One rank's part in a collective, with MPI's meaning. The input may overlap the output. A buffer
 * that only the root uses may be empty on the other ranks. A broadcast uses `out` alone. */
struct weft_collective {
	enum weft_kind kind;
	enum weft_type type;
	enum weft_op op;
	int root;
	struct weft_buffer in, out;
	/* Where a kind that ends in V has a block for each rank, these stand in for `in` or `out`. */
	const struct weft_buffer *in_blocks, *out_blocks;
	size_t in_count, out_count;
};

/* Every rank makes the same calls in the same order. One that has begun and then fails, times out
 * or is cancelled breaks the group, and the other ranks' errors name its rank.
 *
 * Device memory can be used in weft_run only: for WEFT_BROADCAST, WEFT_ALLGATHER, WEFT_ALLTOALL,
 * and for WEFT_ALLREDUCE and WEFT_REDUCE_SCATTER of 16-bit and 32-bit floats. */
int weft_run(weft_group group, const struct weft_collective *collective, int timeout);
int weft_start(weft_group group, const struct weft_collective *collective, weft_request *request);

#ifdef __cplusplus
}
#endif
#endif
