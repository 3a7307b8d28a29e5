//go:build plugin

// An endpoint's tables for transfers. The commonest calls have their own ways
// into Go, and each of the others becomes the call that takes a full description.
#include "_cgo_export.h"

#define CALL(name, body, ...) static ssize_t name(struct fid_ep *ep, __VA_ARGS__) { return GO(body); }
#define ONE(buf, len) (&(struct iovec){(void *)(buf), len})

// An inject has no descriptor. Every other call has a parameter of this name, which hides this one.
static void *const desc;

// GENERAL says that a call on one buffer needs its full description all the same.
#define GENERAL(ep) (desc || ((struct object *)(ep))->own_flags || ((struct object *)(ep))->finds_devices)

// DESCS is the list of descriptors, of a call that takes a list or one.
#define DESCS(desc) _Generic((desc), void **: (desc), default: (void *[]){(void *)(desc)})
#define WHOLE(call) IF(USABLE(m), call)

#define MESSAGE(form, direction, iov, descs, count, addr, tag, ignore, data, context, flags) \
	weftMessage(SELF(ep), form, direction, &(struct fi_msg_tagged){iov, DESCS(descs), count, addr, tag, ignore, context, data}, flags)
#define SEND(form, tag, data, context) \
	(GENERAL(ep) ? MESSAGE((form) | WEFT_USUAL, FI_SEND, ONE(buf, len), desc, 1, peer, tag, 0, data, context, 0) \
		     : weftSend(SELF(ep), form, (uintptr_t)buf, len, peer, tag, data, (uintptr_t)(context)))
#define RECV(form, tag, ignore) \
	(GENERAL(ep) ? MESSAGE((form) | WEFT_USUAL, FI_RECV, ONE(buf, len), desc, 1, peer, tag, ignore, 0, context, 0) \
		     : weftRecv(SELF(ep), form, (uintptr_t)buf, len, peer, tag, ignore, (uintptr_t)context))

#define IN void *buf, size_t len, void *desc
#define OUT const void *buf, size_t len, void *desc
#define COPIED const void *buf, size_t len
#define LIST const struct iovec *iov, void **desc, size_t count
#define PEER fi_addr_t peer

CALL(msg_recv, RECV(0, 0, 0), IN, PEER, void *context)
CALL(msg_recvv, MESSAGE(WEFT_USUAL, FI_RECV, iov, desc, count, peer, 0, 0, 0, context, 0), LIST, PEER, void *context)
CALL(msg_recvmsg, WHOLE(MESSAGE(0, FI_RECV, m->msg_iov, m->desc, m->iov_count, m->addr, 0, 0, 0, m->context, flags)), const struct fi_msg *m, uint64_t flags)
CALL(msg_send, SEND(0, 0, 0, context), OUT, PEER, void *context)
CALL(msg_sendv, MESSAGE(WEFT_USUAL, FI_SEND, iov, desc, count, peer, 0, 0, 0, context, 0), LIST, PEER, void *context)
CALL(msg_sendmsg, WHOLE(MESSAGE(0, FI_SEND, m->msg_iov, m->desc, m->iov_count, m->addr, 0, 0, m->data, m->context, flags)), const struct fi_msg *m, uint64_t flags)
CALL(msg_inject, SEND(WEFT_INJECT, 0, 0, NULL), COPIED, PEER)
CALL(msg_senddata, SEND(WEFT_DATA, 0, data, context), OUT, uint64_t data, PEER, void *context)
CALL(msg_injectdata, SEND(WEFT_INJECT | WEFT_DATA, 0, data, NULL), COPIED, uint64_t data, PEER)

struct fi_ops_msg weft_msg_ops = {
	sizeof weft_msg_ops, msg_recv, msg_recvv, msg_recvmsg, msg_send, msg_sendv, msg_sendmsg, msg_inject, msg_senddata, msg_injectdata,
};

#define TAG uint64_t tag

CALL(tag_recv, RECV(WEFT_TAGGED, tag, ignore), IN, PEER, TAG, uint64_t ignore, void *context)
CALL(tag_recvv, MESSAGE(WEFT_TAGGED | WEFT_USUAL, FI_RECV, iov, desc, count, peer, tag, ignore, 0, context, 0), LIST, PEER, TAG, uint64_t ignore, void *context)
CALL(tag_recvmsg, WHOLE(weftMessage(SELF(ep), WEFT_TAGGED, FI_RECV, (struct fi_msg_tagged *)m, flags)), const struct fi_msg_tagged *m, uint64_t flags)
CALL(tag_send, SEND(WEFT_TAGGED, tag, 0, context), OUT, PEER, TAG, void *context)
CALL(tag_sendv, MESSAGE(WEFT_TAGGED | WEFT_USUAL, FI_SEND, iov, desc, count, peer, tag, 0, 0, context, 0), LIST, PEER, TAG, void *context)
CALL(tag_sendmsg, WHOLE(weftMessage(SELF(ep), WEFT_TAGGED, FI_SEND, (struct fi_msg_tagged *)m, flags)), const struct fi_msg_tagged *m, uint64_t flags)
CALL(tag_inject, SEND(WEFT_TAGGED | WEFT_INJECT, tag, 0, NULL), COPIED, PEER, TAG)
CALL(tag_senddata, SEND(WEFT_TAGGED | WEFT_DATA, tag, data, context), OUT, uint64_t data, PEER, TAG, void *context)
CALL(tag_injectdata, SEND(WEFT_TAGGED | WEFT_INJECT | WEFT_DATA, tag, data, NULL), COPIED, uint64_t data, PEER, TAG)

struct fi_ops_tagged weft_tagged_ops = {
	sizeof weft_tagged_ops, tag_recv, tag_recvv, tag_recvmsg, tag_send, tag_sendv, tag_sendmsg, tag_inject, tag_senddata, tag_injectdata,
};

// A call that names one remote address reaches as far from it as the local buffers do.
#define REMOTE fi_addr_t peer, uint64_t addr, uint64_t key
#define TOTAL(list, count, field) ({ size_t n = 0; for (size_t i = 0; USABLE(list) && (count) <= USHRT_MAX && i < (count); i++) n += (list)[i].field; n; })
#define ACCESS(form, kind, iov, count, len, data, context) \
	weftAccess(SELF(ep), form, kind, &(struct fi_msg_rma){iov, DESCS(desc), count, peer, &(struct fi_rma_iov){addr, len, key}, 1, context, data}, 0)

CALL(rma_read, ACCESS(WEFT_USUAL, FI_READ, ONE(buf, len), 1, len, 0, context), IN, REMOTE, void *context)
CALL(rma_readv, ACCESS(WEFT_USUAL, FI_READ, iov, count, TOTAL(iov, count, iov_len), 0, context), LIST, REMOTE, void *context)
CALL(rma_readmsg, WHOLE(weftAccess(SELF(ep), 0, FI_READ, (struct fi_msg_rma *)m, flags)), const struct fi_msg_rma *m, uint64_t flags)
CALL(rma_write, ACCESS(WEFT_USUAL, FI_WRITE, ONE(buf, len), 1, len, 0, context), OUT, REMOTE, void *context)
CALL(rma_writev, ACCESS(WEFT_USUAL, FI_WRITE, iov, count, TOTAL(iov, count, iov_len), 0, context), LIST, REMOTE, void *context)
CALL(rma_writemsg, WHOLE(weftAccess(SELF(ep), 0, FI_WRITE, (struct fi_msg_rma *)m, flags)), const struct fi_msg_rma *m, uint64_t flags)
CALL(rma_inject, ACCESS(WEFT_INJECT, FI_WRITE, ONE(buf, len), 1, len, 0, NULL), COPIED, REMOTE)
CALL(rma_writedata, ACCESS(WEFT_USUAL | WEFT_DATA, FI_WRITE, ONE(buf, len), 1, len, data, context), OUT, uint64_t data, REMOTE, void *context)
CALL(rma_injectdata, ACCESS(WEFT_INJECT | WEFT_DATA, FI_WRITE, ONE(buf, len), 1, len, data, NULL), COPIED, uint64_t data, REMOTE)

struct fi_ops_rma weft_rma_ops = {
	sizeof weft_rma_ops, rma_read, rma_readv, rma_readmsg, rma_write, rma_writev, rma_writemsg, rma_inject, rma_writedata, rma_injectdata,
};

#define VALUES(buf) (&(struct fi_ioc){(void *)(buf), count})
#define FETCH(list, count) (&(struct fi_msg_fetch){list, DESCS(result_desc), count})
#define COMPARE(list, count) (&(struct fi_msg_compare){list, DESCS(compare_desc), count})
#define ATOMIC(form, iov, entries, values, fetch, compare, context) \
	weftAtomic(SELF(ep), form, &(struct fi_msg_atomic){iov, DESCS(desc), entries, peer, &(struct fi_rma_ioc){addr, values, key}, 1, type, op, context, 0}, fetch, compare, 0)

#define IS_WORD(p) (USABLE(p) && (uintptr_t)(p) % sizeof(uint64_t) == 0)
#define IS_FETCH_ADD (op == FI_SUM && count == 1 && (type == FI_UINT64 || type == FI_INT64) && IS_WORD(buf) && IS_WORD(result) && !GENERAL(ep) && !result_desc)

#define OPERANDS const void *buf, size_t count, void *desc
#define OPERAND_LIST const struct fi_ioc *iov, void **desc, size_t entries
#define RESULTS void *result, void *result_desc
#define RESULT_LIST struct fi_ioc *results, void **result_desc, size_t result_entries
#define COMPARE_LIST const struct fi_ioc *compares, void **compare_desc, size_t compare_entries
#define ACTION REMOTE, enum fi_datatype type, enum fi_op op
#define DESCRIBED(fetch, compare) WHOLE(weftAtomic(SELF(ep), 0, (struct fi_msg_atomic *)m, fetch, compare, flags))

CALL(atomic_write, ATOMIC(WEFT_USUAL, VALUES(buf), 1, count, NULL, NULL, context), OPERANDS, ACTION, void *context)
CALL(atomic_writev, ATOMIC(WEFT_USUAL, iov, entries, TOTAL(iov, entries, count), NULL, NULL, context), OPERAND_LIST, ACTION, void *context)
CALL(atomic_writemsg, DESCRIBED(NULL, NULL), const struct fi_msg_atomic *m, uint64_t flags)
CALL(atomic_inject, ATOMIC(WEFT_INJECT, VALUES(buf), 1, count, NULL, NULL, NULL), const void *buf, size_t count, ACTION)

static ssize_t atomic_fetch(struct fid_ep *ep, OPERANDS, RESULTS, ACTION, void *context)
{
	if (!IS_FETCH_ADD)
		return GO(ATOMIC(WEFT_USUAL, VALUES(buf), 1, count, FETCH(VALUES(result), 1), NULL, context));
	if (weft_add_in_bypass((struct object *)ep, *(const uint64_t *)buf, result, peer, addr, key, context))
		return 0;
	return GO(weftFetchAdd(SELF(ep), (uint64_t *)buf, result, peer, addr, key, (uintptr_t)context));
}

CALL(atomic_fetchv, ATOMIC(WEFT_USUAL, iov, entries, TOTAL(results, result_entries, count), FETCH(results, result_entries), NULL, context),
     OPERAND_LIST, RESULT_LIST, ACTION, void *context)
CALL(atomic_fetchmsg, DESCRIBED(FETCH(results, result_entries), NULL), const struct fi_msg_atomic *m, RESULT_LIST, uint64_t flags)
CALL(atomic_compare, ATOMIC(WEFT_USUAL, VALUES(buf), 1, count, FETCH(VALUES(result), 1), COMPARE(VALUES(compare), 1), context),
     OPERANDS, const void *compare, void *compare_desc, RESULTS, ACTION, void *context)
CALL(atomic_comparev, ATOMIC(WEFT_USUAL, iov, entries, TOTAL(iov, entries, count), FETCH(results, result_entries), COMPARE(compares, compare_entries), context),
     OPERAND_LIST, COMPARE_LIST, RESULT_LIST, ACTION, void *context)
CALL(atomic_comparemsg, DESCRIBED(FETCH(results, result_entries), COMPARE(compares, compare_entries)),
     const struct fi_msg_atomic *m, COMPARE_LIST, RESULT_LIST, uint64_t flags)

#define VALID(name, flags) \
	static int name(struct fid_ep *ep, enum fi_datatype type, enum fi_op op, size_t *count) \
	{ \
		struct fi_atomic_attr attr; \
		int status = GO(weftQueryAtomic(SELF(ep), type, op, flags, &attr)); \
		if (!status && USABLE(count)) \
			*count = attr.count; \
		return status; \
	}
VALID(write_valid, 0)
VALID(fetch_valid, FI_FETCH_ATOMIC)
VALID(compare_valid, FI_COMPARE_ATOMIC)

struct fi_ops_atomic weft_atomic_ops = {
	sizeof weft_atomic_ops, atomic_write, atomic_writev, atomic_writemsg, atomic_inject, atomic_fetch, atomic_fetchv, atomic_fetchmsg,
	atomic_compare, atomic_comparev, atomic_comparemsg, write_valid, fetch_valid, compare_valid,
};

#define COLLECTIVE(coll, result, root, op) \
	weftCollective(SELF(ep), WEFT_USUAL, &(struct fi_msg_collective){VALUES(buf), NULL, 1, group, root, coll, type, op, context}, (uintptr_t)(result), flags)
#define BARRIER(form, flags) weftCollective(SELF(ep), form, &(struct fi_msg_collective){.coll_addr = group, .coll = FI_BARRIER, .context = context}, 0, flags)

#define GROUP fi_addr_t group
#define ROOTED fi_addr_t group, fi_addr_t root
#define TYPE enum fi_datatype type
#define ENDING uint64_t flags, void *context

CALL(barrier, BARRIER(WEFT_USUAL, 0), GROUP, void *context)
CALL(barrier2, BARRIER(WEFT_USUAL, flags), GROUP, ENDING)
CALL(broadcast, COLLECTIVE(FI_BROADCAST, NULL, root, 0), void *buf, size_t count, void *desc, ROOTED, TYPE, ENDING)
CALL(alltoall, COLLECTIVE(FI_ALLTOALL, result, 0, 0), OPERANDS, RESULTS, GROUP, TYPE, ENDING)
CALL(allreduce, COLLECTIVE(FI_ALLREDUCE, result, 0, op), OPERANDS, RESULTS, GROUP, TYPE, enum fi_op op, ENDING)
CALL(allgather, COLLECTIVE(FI_ALLGATHER, result, 0, 0), OPERANDS, RESULTS, GROUP, TYPE, ENDING)
CALL(reduce_scatter, COLLECTIVE(FI_REDUCE_SCATTER, result, 0, op), OPERANDS, RESULTS, GROUP, TYPE, enum fi_op op, ENDING)
CALL(reduce, COLLECTIVE(FI_REDUCE, result, root, op), OPERANDS, RESULTS, ROOTED, TYPE, enum fi_op op, ENDING)
CALL(scatter, COLLECTIVE(FI_SCATTER, result, root, 0), OPERANDS, RESULTS, ROOTED, TYPE, ENDING)
CALL(gather, COLLECTIVE(FI_GATHER, result, root, 0), OPERANDS, RESULTS, ROOTED, TYPE, ENDING)
CALL(collective_msg, IF(USABLE(m) && result_entries <= 1 && ROOM(results, result_entries),
			weftCollective(SELF(ep), 0, (struct fi_msg_collective *)m, result_entries ? (uintptr_t)results->addr : 0, flags)),
     const struct fi_msg_collective *m, RESULT_LIST, uint64_t flags)

struct fi_ops_collective weft_collective_ops = {
	sizeof weft_collective_ops, barrier, broadcast, alltoall, allreduce, allgather, reduce_scatter, reduce, scatter, gather, collective_msg, barrier2,
};
