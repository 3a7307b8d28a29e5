//go:build libweft || plugin

// The functions of weft.h. Each makes sure that Go can be called, and calls it once.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "../cshared/cshared.h"
#include "_cgo_export.h"

static __thread capi_thread thread;
static pthread_key_t text_key; // frees the text of a thread's error when the thread ends

__attribute__((constructor)) static void make_text_key(void) { pthread_key_create(&text_key, free); }

void capi_set_text(char *text)
{
	free(pthread_getspecific(text_key));
	pthread_setspecific(text_key, text);
	thread.error.text = text;
}

static int forked(void)
{
	thread.error = (struct weft_error){
		.code = WEFT_EFORKED, .rank = -1, .extent = -1,
		.text = "this process was forked from one that had already used Weft, and cannot use it: "
			"fork before the first call, or start the process by exec or spawn",
	};
	return WEFT_EFORKED;
}

// A callback that forks returns twice, and in the child there is no runtime to return to.
static bool back_to_go(bool result)
{
	if (!weft_enter()) {
		fputs("weft: the child of a fork returned into a call that its parent had made\n", stderr);
		_exit(1);
	}
	return result;
}

bool capi_interrupted(void) { return thread.interrupted && back_to_go(thread.interrupted(thread.argument)); }

bool capi_put(const struct weft_store *store, const char *key, const char *value)
{
	return back_to_go(store->put(store->argument, key, value));
}

bool capi_get(const struct weft_store *store, const char *key, char *value, size_t size)
{
	return back_to_go(store->get(store->argument, key, value, size));
}

const struct weft_error *weft_last_error(void)
{
	WEFT_DEFER(weft_last_error);
	if (!thread.error.text)
		thread.error = (struct weft_error){.rank = -1, .extent = -1, .text = "no call has failed"};
	return &thread.error;
}

int weft_on_interrupt(bool (*interrupted)(void *), void *argument)
{
	WEFT_DEFER(weft_on_interrupt, interrupted, argument);
	thread.interrupted = interrupted;
	thread.argument = argument;
	return 0;
}

#define GO(function, ...) return weft_enter() ? function(&thread, __VA_ARGS__) : forked()

// PASS is the body of a function whose arguments Go takes as they are. A buffer is passed by its
// address instead, since Go's collector must not see the pointer of an empty one, which may be anything.
#define PASS(name, function, ...) { WEFT_DEFER(name, __VA_ARGS__); GO(function, __VA_ARGS__); }

int weft_close(weft_handle any) PASS(weft_close, capiClose, any)
int weft_check(weft_handle h) PASS(weft_check, capiCheck, h)
int weft_addr(weft_handle h, char *text, size_t size) PASS(weft_addr, capiAddr, h, text, size)
int weft_path(weft_peer peer, char *text, size_t size) PASS(weft_path, capiPath, peer, text, size)
int weft_stats(weft_handle h, char *text, size_t size) PASS(weft_stats, capiStats, h, text, size)

int weft_unshare(struct weft_buffer memory, int timeout)
{
	WEFT_DEFER(weft_unshare, memory, timeout);
	GO(capiUnshare, &memory, timeout);
}

int weft_open(const struct weft_config *config, weft_endpoint *endpoint) PASS(weft_open, capiOpen, config, endpoint)

int weft_connect(weft_endpoint endpoint, const char *addr, int timeout, weft_peer *peer)
	PASS(weft_connect, capiConnect, endpoint, addr, timeout, peer)

int weft_start_connect(weft_endpoint endpoint, const char *addr, weft_request *request)
	PASS(weft_start_connect, capiStartConnect, endpoint, addr, request)

int weft_send(weft_peer peer, uint64_t tag, struct weft_buffer data, int timeout)
{
	WEFT_DEFER(weft_send, peer, tag, data, timeout);
	GO(capiSend, peer, tag, &data, timeout);
}

int weft_start_send(weft_peer peer, uint64_t tag, struct weft_buffer data, weft_request *request)
{
	WEFT_DEFER(weft_start_send, peer, tag, data, request);
	GO(capiStartSend, peer, tag, &data, request);
}

int weft_recv(weft_handle source, uint64_t tag, uint64_t ignore, struct weft_buffer buffer, int timeout, struct weft_status *status)
{
	WEFT_DEFER(weft_recv, source, tag, ignore, buffer, timeout, status);
	GO(capiRecv, source, tag, ignore, &buffer, timeout, status);
}

int weft_start_recv(weft_handle source, uint64_t tag, uint64_t ignore, struct weft_buffer buffer, weft_request *request)
{
	WEFT_DEFER(weft_start_recv, source, tag, ignore, buffer, request);
	GO(capiStartRecv, source, tag, ignore, &buffer, request);
}

int weft_probe(weft_handle source, uint64_t tag, uint64_t ignore, int timeout, struct weft_status *status)
	PASS(weft_probe, capiProbe, source, tag, ignore, timeout, status)

int weft_start_probe(weft_handle source, uint64_t tag, uint64_t ignore, weft_request *request)
	PASS(weft_start_probe, capiStartProbe, source, tag, ignore, request)

int weft_drop(weft_peer peer, uint64_t tag) PASS(weft_drop, capiDrop, peer, tag)

int weft_expose(weft_endpoint endpoint, struct weft_buffer memory, int access, weft_region *region)
{
	WEFT_DEFER(weft_expose, endpoint, memory, access, region);
	GO(capiExpose, endpoint, &memory, access, region);
}

int weft_alloc(weft_endpoint endpoint, size_t size, int access, void **memory, weft_region *region)
{
	WEFT_DEFER(weft_alloc, endpoint, size, access, memory, region);
	GO(capiAlloc, endpoint, size, access, (uintptr_t *)memory, region);
}

int weft_grant_ranges(weft_region region, const struct weft_range *ranges, size_t count, int access, weft_grant *grant)
	PASS(weft_grant_ranges, capiGrantRanges, region, ranges, count, access, grant)

int weft_key(weft_handle h, uint64_t *key) PASS(weft_key, capiKey, h, key)

int weft_read(weft_peer peer, uint64_t key, int64_t offset, struct weft_buffer buffer, int timeout)
{
	WEFT_DEFER(weft_read, peer, key, offset, buffer, timeout);
	GO(capiAccess, false, peer, key, offset, &buffer, timeout);
}

int weft_write(weft_peer peer, uint64_t key, int64_t offset, struct weft_buffer data, int timeout)
{
	WEFT_DEFER(weft_write, peer, key, offset, data, timeout);
	GO(capiAccess, true, peer, key, offset, &data, timeout);
}

int weft_fetch_add(weft_peer peer, uint64_t key, int64_t offset, uint64_t delta, int timeout, uint64_t *found)
	PASS(weft_fetch_add, capiFetchAdd, peer, key, offset, delta, timeout, found)

int weft_compare_and_swap(weft_peer peer, uint64_t key, int64_t offset, uint64_t old, uint64_t value, int timeout, uint64_t *found)
	PASS(weft_compare_and_swap, capiCompareAndSwap, peer, key, offset, old, value, timeout, found)

int weft_new_batch(uint64_t key, struct weft_buffer pool, const struct weft_extent *extents, size_t count, weft_batch *batch)
{
	WEFT_DEFER(weft_new_batch, key, pool, extents, count, batch);
	GO(capiNewBatch, key, &pool, extents, count, batch);
}

int weft_start_read(weft_peer peer, weft_batch batch, const struct weft_notice *notices, size_t count, weft_request *request)
{
	WEFT_DEFER(weft_start_read, peer, batch, notices, count, request);
	GO(capiStartBatch, false, peer, batch, notices, count, request);
}

int weft_start_write(weft_peer peer, weft_batch batch, const struct weft_notice *notices, size_t count, weft_request *request)
{
	WEFT_DEFER(weft_start_write, peer, batch, notices, count, request);
	GO(capiStartBatch, true, peer, batch, notices, count, request);
}

int weft_test(weft_request request, struct weft_status *status) PASS(weft_test, capiTest, request, status)
int weft_wait(weft_request request, int timeout, struct weft_status *status) PASS(weft_wait, capiWait, request, timeout, status)
int weft_cancel(weft_request request, struct weft_status *status) PASS(weft_cancel, capiCancel, request, status)

int weft_wait_any(const weft_request *requests, size_t count, int timeout, size_t *index)
	PASS(weft_wait_any, capiWaitAny, requests, count, timeout, index)

int weft_progress(weft_request request, int64_t *moved, int64_t *total) PASS(weft_progress, capiProgress, request, moved, total)
int weft_new_queue(weft_queue *queue, int *fd) PASS(weft_new_queue, capiNewQueue, queue, fd)
int weft_watch(weft_queue queue, weft_request request, uint64_t token) PASS(weft_watch, capiWatch, queue, request, token)
int weft_take(weft_queue queue, uint64_t *tokens, size_t count) PASS(weft_take, capiTake, queue, tokens, count)

int weft_join(const struct weft_join_config *config, int timeout, weft_group *group) PASS(weft_join, capiJoin, config, timeout, group)
int weft_describe_group(weft_group group, struct weft_group_info *info) PASS(weft_describe_group, capiDescribeGroup, group, info)
int weft_group_peer(weft_group group, int rank, weft_peer *peer) PASS(weft_group_peer, capiGroupPeer, group, rank, peer)
int weft_split(weft_group group, int color, int key, int timeout, weft_group *part) PASS(weft_split, capiSplit, group, color, key, timeout, part)
int weft_shrink(weft_group group, int timeout, weft_group *left) PASS(weft_shrink, capiShrink, group, timeout, left)
int weft_grow(weft_group group, int timeout, weft_group *whole) PASS(weft_grow, capiGrow, group, timeout, whole)
int weft_replaced(weft_group group, int rank) PASS(weft_replaced, capiReplaced, group, rank)
int weft_run(weft_group group, const struct weft_collective *collective, int timeout) PASS(weft_run, capiRun, group, collective, timeout)

int weft_start(weft_group group, const struct weft_collective *collective, weft_request *request)
	PASS(weft_start, capiStart, group, collective, request)
