//go:build plugin

// The tables of every class of object, apart from an endpoint's for transfers.
#include "_cgo_export.h"

#define OUT ((struct fid **)out)
#define CONTEXT void *context

static int unsupported(void) { return -FI_ENOSYS; }
#define NO ((void *)unsupported)

ENTRY(int, fid_close, weftClose(SELF(f)), struct fid *f)
ENTRY(int, fid_bind, IF(USABLE(other), weftBind(SELF(f), other, flags)), struct fid *f, struct fid *other, uint64_t flags)
ENTRY(int, fid_control, weftControl(SELF(f), command, OPTIONAL(arg)), struct fid *f, int command, void *arg)

static struct fi_ops fid_ops = {.size = sizeof fid_ops, .close = fid_close, .bind = fid_bind, .control = fid_control, .ops_open = NO};

#define FABRIC struct fid_fabric *f
ENTRY(int, open_domain, IF(USABLE(info) && USABLE(out), weftOpenDomain(SELF(f), info, OUT, (uintptr_t)context)),
      FABRIC, struct fi_info *info, struct fid_domain **out, CONTEXT)
ENTRY(int, open_passive, IF(USABLE(info) && USABLE(out), weftOpenPassive(SELF(f), info, OUT, (uintptr_t)context)),
      FABRIC, struct fi_info *info, struct fid_pep **out, CONTEXT)
ENTRY(int, open_eq, IF(USABLE(attr) && USABLE(out), weftOpenEQ(SELF(f), attr, OUT, (uintptr_t)context)),
      FABRIC, struct fi_eq_attr *attr, struct fid_eq **out, CONTEXT)
ENTRY(int, open_wait, IF(USABLE(attr) && USABLE(out), weftOpenWaitSet(SELF(f), attr, OUT)), FABRIC, struct fi_wait_attr *attr, struct fid_wait **out)
ENTRY(int, trywait, IF(ROOM(fids, count > 0), weftTryWait(OPTIONAL(fids), count)), FABRIC, struct fid **fids, int count)

static struct fi_ops_fabric fabric_ops = {sizeof fabric_ops, open_domain, open_passive, open_eq, open_wait, trywait};

#define DOMAIN struct fid_domain *d
ENTRY(int, open_av, IF(USABLE(attr) && USABLE(out), weftOpenAV(SELF(d), attr, OUT, (uintptr_t)context)),
      DOMAIN, struct fi_av_attr *attr, struct fid_av **out, CONTEXT)
ENTRY(int, open_cq, IF(USABLE(attr) && USABLE(out), weftOpenCQ(SELF(d), attr, OUT, (uintptr_t)context)),
      DOMAIN, struct fi_cq_attr *attr, struct fid_cq **out, CONTEXT)
ENTRY(int, open_endpoint, IF(USABLE(info) && USABLE(out), weftOpenEndpoint(SELF(d), info, OUT, (uintptr_t)context)),
      DOMAIN, struct fi_info *info, struct fid_ep **out, CONTEXT)
ENTRY(int, open_scalable, IF(USABLE(info) && USABLE(out), weftOpenScalable(SELF(d), info, OUT, (uintptr_t)context)),
      DOMAIN, struct fi_info *info, struct fid_ep **out, CONTEXT)
ENTRY(int, open_counter, IF(USABLE(attr) && USABLE(out), weftOpenCounter(SELF(d), attr, OUT, (uintptr_t)context)),
      DOMAIN, struct fi_cntr_attr *attr, struct fid_cntr **out, CONTEXT)
ENTRY(int, open_poll, IF(USABLE(out), weftOpenPollSet(SELF(d), OUT)), DOMAIN, struct fi_poll_attr *attr, struct fid_poll **out)
ENTRY(int, open_stx, IF(USABLE(out), weftOpenSharedTx(SELF(d), OPTIONAL(attr), OUT, (uintptr_t)context)),
      DOMAIN, struct fi_tx_attr *attr, struct fid_stx **out, CONTEXT)
ENTRY(int, open_srx, IF(USABLE(out), weftOpenSharedRx(SELF(d), OPTIONAL(attr), OUT, (uintptr_t)context)),
      DOMAIN, struct fi_rx_attr *attr, struct fid_ep **out, CONTEXT)
ENTRY(int, query_atomic, weftQueryAtomic(SELF(d), type, op, flags, OPTIONAL(attr)),
      DOMAIN, enum fi_datatype type, enum fi_op op, struct fi_atomic_attr *attr, uint64_t flags)
ENTRY(int, query_collective, IF(USABLE(attr), weftQueryCollective(SELF(d), coll, attr)),
      DOMAIN, enum fi_collective_op coll, struct fi_collective_attr *attr, uint64_t flags)

static struct fi_ops_domain domain_ops = {
	sizeof domain_ops, open_av, open_cq, open_endpoint, open_scalable, open_counter, open_poll, open_stx, open_srx, query_atomic, query_collective,
};

#define REGISTER(iov, count) \
	weftRegister(SELF(d), (uintptr_t)(iov), \
		     &(struct fi_mr_attr){.iov_count = count, .access = access, .offset = offset, .requested_key = key, .context = context}, flags, OUT)
#define REGION uint64_t access, uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **out, CONTEXT
ENTRY(int, mr_reg, IF(USABLE(out), REGISTER((&(struct iovec){(void *)buf, len}), 1)), struct fid *d, const void *buf, size_t len, REGION)
ENTRY(int, mr_regv, IF(USABLE(out), REGISTER(iov, count)), struct fid *d, const struct iovec *iov, size_t count, REGION)
ENTRY(int, mr_regattr, IF(USABLE(attr) && USABLE(out), weftRegister(SELF(d), (uintptr_t)attr->mr_iov, (struct fi_mr_attr *)attr, flags, OUT)),
      struct fid *d, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **out)

static struct fi_ops_mr mr_ops = {sizeof mr_ops, mr_reg, mr_regv, mr_regattr};

#define AV struct fid_av *av
#define CODES (flags & FI_SYNC_ERR ? OPTIONAL(context) : NULL)
#define INSERTED fi_addr_t *addrs, uint64_t flags, CONTEXT
ENTRY(int, av_insert, IF(ROOM(names, count) && count <= INT_MAX, weftInsert(SELF(av), OPTIONAL(names), count, OPTIONAL(addrs), flags, CODES)),
      AV, const void *names, size_t count, INSERTED)
ENTRY(int, av_insertsvc, IF(USABLE(node), weftInsertService(SELF(av), (char *)node, OPTIONAL(service), OPTIONAL(addrs), flags, CODES)),
      AV, const char *node, const char *service, INSERTED)
ENTRY(int, av_insertsym, IF(USABLE(node) && USABLE(service), weftInsertSymmetric(SELF(av), (char *)node, nodes, (char *)service, ports, OPTIONAL(addrs), flags, CODES)),
      AV, const char *node, size_t nodes, const char *service, size_t ports, INSERTED)
ENTRY(int, av_remove, IF(ROOM(addrs, count) && count <= INT_MAX, weftRemove(SELF(av), OPTIONAL(addrs), count)),
      AV, fi_addr_t *addrs, size_t count, uint64_t flags)
ENTRY(int, av_lookup, IF(USABLE(len), weftLookUp(SELF(av), addr, OPTIONAL(name), len)), AV, fi_addr_t addr, void *name, size_t *len)
ENTRY(int, av_set, IF(USABLE(attr) && USABLE(out), weftOpenAddressSet(SELF(av), attr, OUT, (uintptr_t)context)),
      AV, struct fi_av_set_attr *attr, struct fid_av_set **out, CONTEXT)

static const char forked_text[] = "the provider weft does not work in the child of a fork";

static const char *av_straddr(AV, const void *name, char *buf, size_t *len)
{
	if (!weft_enter())
		return forked_text;
	if (USABLE(len))
		weftAddressText(SELF(av), OPTIONAL(name), OPTIONAL(buf), len);
	return buf;
}

ENTRY(int, av_set_user_id, IF(!flags, weftSetUserID(SELF(av), addr, id)), AV, fi_addr_t addr, fi_addr_t id, uint64_t flags)

// The headers of libfabric 1.17 end this table at av_set.
static struct { size_t size; void *calls[10]; } av_ops = {
	sizeof av_ops, {av_insert, av_insertsvc, av_insertsym, av_remove, av_lookup, av_straddr, av_set, NO, NO, av_set_user_id},
};

#define PEERS struct fid_av_set *set
#define COMBINE(change) weftChangeAddressSet(SELF(set), change, (struct fid_av_set *)other, 0)
ENTRY(int, peers_union, IF(USABLE(other), COMBINE(WEFT_UNION)), PEERS, const struct fid_av_set *other)
ENTRY(int, peers_intersect, IF(USABLE(other), COMBINE(WEFT_INTERSECT)), PEERS, const struct fid_av_set *other)
ENTRY(int, peers_diff, IF(USABLE(other), COMBINE(WEFT_DIFF)), PEERS, const struct fid_av_set *other)
ENTRY(int, peers_insert, weftChangeAddressSet(SELF(set), WEFT_INSERT, NULL, addr), PEERS, fi_addr_t addr)
ENTRY(int, peers_remove, weftChangeAddressSet(SELF(set), WEFT_REMOVE, NULL, addr), PEERS, fi_addr_t addr)

// A join needs no parent group, so any address will do for one.
static int peers_addr(PEERS, fi_addr_t *addr)
{
	if (!USABLE(addr))
		return -FI_EINVAL;
	*addr = FI_ADDR_NOTAVAIL;
	return 0;
}

static struct fi_ops_av_set peers_ops = {sizeof peers_ops, peers_union, peers_intersect, peers_diff, peers_insert, peers_remove, peers_addr};

#define CQ struct fid_cq *cq
#define AT_MOST(count) ((count) < INT_MAX ? (count) : INT_MAX)
#define ENTRIES void *buf, size_t count
ENTRY(ssize_t, cq_read, IF(ROOM(buf, count), weftReadCQ(SELF(cq), OPTIONAL(buf), AT_MOST(count), NULL)), CQ, ENTRIES)
ENTRY(ssize_t, cq_readfrom, IF(ROOM(buf, count), weftReadCQ(SELF(cq), OPTIONAL(buf), AT_MOST(count), OPTIONAL(sources))),
      CQ, ENTRIES, fi_addr_t *sources)
ENTRY(ssize_t, cq_readerr, IF(USABLE(entry), weftReadCQError(SELF(cq), entry)), CQ, struct fi_cq_err_entry *entry, uint64_t flags)
ENTRY(ssize_t, cq_sread, IF(ROOM(buf, count), weftAwaitCQ(SELF(cq), OPTIONAL(buf), AT_MOST(count), NULL, timeout)),
      CQ, ENTRIES, const void *hint, int timeout)
ENTRY(ssize_t, cq_sreadfrom, IF(ROOM(buf, count), weftAwaitCQ(SELF(cq), OPTIONAL(buf), AT_MOST(count), OPTIONAL(sources), timeout)),
      CQ, ENTRIES, fi_addr_t *sources, const void *hint, int timeout)
ENTRY(int, cq_signal, weftSignalCQ(SELF(cq)), CQ)

static const char *cq_strerror(CQ, int code, const void *data, char *buf, size_t len)
{
	return !weft_enter() ? forked_text : weftErrorText(SELF(cq), code, OPTIONAL(buf), len);
}

struct fi_ops_cq weft_cq_ops = {sizeof weft_cq_ops, cq_read, cq_readfrom, cq_readerr, cq_sread, cq_sreadfrom, cq_signal, cq_strerror};

#define EQ struct fid_eq *eq
ENTRY(ssize_t, eq_read, IF(USABLE(kind) && ROOM(buf, len), weftReadEQ(SELF(eq), kind, OPTIONAL(buf), len, 0, flags)),
      EQ, uint32_t *kind, void *buf, size_t len, uint64_t flags)
ENTRY(ssize_t, eq_readerr, IF(USABLE(entry), weftReadEQError(SELF(eq), entry)), EQ, struct fi_eq_err_entry *entry, uint64_t flags)
ENTRY(ssize_t, eq_write, IF(ROOM(buf, len), weftWriteEQ(SELF(eq), kind, OPTIONAL(buf), len)),
      EQ, uint32_t kind, const void *buf, size_t len, uint64_t flags)
ENTRY(ssize_t, eq_sread, IF(USABLE(kind) && ROOM(buf, len), weftReadEQ(SELF(eq), kind, OPTIONAL(buf), len, timeout, flags)),
      EQ, uint32_t *kind, void *buf, size_t len, int timeout, uint64_t flags)

static const char *eq_strerror(EQ, int code, const void *data, char *buf, size_t len)
{
	return !weft_enter() ? forked_text : weftErrorText(SELF(eq), code, OPTIONAL(buf), len);
}

static struct fi_ops_eq eq_ops = {sizeof eq_ops, eq_read, eq_readerr, eq_write, eq_sread, eq_strerror};

// A read has no way to fail, so in the child of a fork a counter shows one error.
#define COUNTER struct fid_cntr *c
static uint64_t counter_read(COUNTER) { return !weft_enter() ? 0 : weftReadCounter(SELF(c), false); }
static uint64_t counter_readerr(COUNTER) { return !weft_enter() ? 1 : weftReadCounter(SELF(c), true); }
ENTRY(int, counter_add, weftChangeCounter(SELF(c), false, true, n), COUNTER, uint64_t n)
ENTRY(int, counter_set, weftChangeCounter(SELF(c), false, false, n), COUNTER, uint64_t n)
ENTRY(int, counter_adderr, weftChangeCounter(SELF(c), true, true, n), COUNTER, uint64_t n)
ENTRY(int, counter_seterr, weftChangeCounter(SELF(c), true, false, n), COUNTER, uint64_t n)
ENTRY(int, counter_wait, weftAwaitCounter(SELF(c), threshold, timeout), COUNTER, uint64_t threshold, int timeout)

static struct fi_ops_cntr counter_ops = {
	sizeof counter_ops, counter_read, counter_readerr, counter_add, counter_set, counter_wait, counter_adderr, counter_seterr,
};

ENTRY(int, set_wait, weftWait(SELF(s), timeout), struct fid_wait *s, int timeout)
ENTRY(int, set_poll, IF(ROOM(contexts, count > 0), weftPoll(SELF(s), OPTIONAL(contexts), count)), struct fid_poll *s, void **contexts, int count)
ENTRY(int, set_add, IF(USABLE(member), weftChangePollSet(SELF(s), member, true)), struct fid_poll *s, struct fid *member, uint64_t flags)
ENTRY(int, set_del, IF(USABLE(member), weftChangePollSet(SELF(s), member, false)), struct fid_poll *s, struct fid *member, uint64_t flags)

static struct fi_ops_wait wait_ops = {sizeof wait_ops, set_wait};
static struct fi_ops_poll poll_ops = {sizeof poll_ops, set_poll, set_add, set_del};

#define EP struct fid_ep *ep
ENTRY(ssize_t, ep_cancel, weftCancel(SELF(f), (uintptr_t)context), fid_t f, CONTEXT)
ENTRY(int, ep_getopt, IF(USABLE(len), weftGetOption(SELF(f), level, name, OPTIONAL(value), len)),
      fid_t f, int level, int name, void *value, size_t *len)
ENTRY(int, ep_setopt, IF(USABLE(value), weftSetOption(SELF(f), level, name, (void *)value, len)),
      fid_t f, int level, int name, const void *value, size_t len)
ENTRY(int, ep_tx_context, IF(USABLE(out), weftOpenContext(SELF(ep), FI_CLASS_TX_CTX, index, OPTIONAL(attr), NULL, OUT, (uintptr_t)context)),
      EP, int index, struct fi_tx_attr *attr, struct fid_ep **out, CONTEXT)
ENTRY(int, ep_rx_context, IF(USABLE(out), weftOpenContext(SELF(ep), FI_CLASS_RX_CTX, index, NULL, OPTIONAL(attr), OUT, (uintptr_t)context)),
      EP, int index, struct fi_rx_attr *attr, struct fid_ep **out, CONTEXT)

static ssize_t size_left(EP) { return -FI_ENOSYS; }

static struct fi_ops_ep ep_ops = {sizeof ep_ops, ep_cancel, ep_getopt, ep_setopt, ep_tx_context, ep_rx_context, size_left, size_left};

#define PRIVATE const void *data, size_t len
ENTRY(int, cm_setname, IF(USABLE(name), weftSetName(SELF(f), name, len)), fid_t f, void *name, size_t len)
ENTRY(int, cm_getname, IF(USABLE(len), weftGetName(SELF(f), OPTIONAL(name), len)), fid_t f, void *name, size_t *len)
ENTRY(int, cm_getpeer, IF(USABLE(len), weftGetPeer(SELF(ep), OPTIONAL(name), len)), EP, void *name, size_t *len)
ENTRY(int, cm_connect, IF(ROOM(data, len), weftConnect(SELF(ep), OPTIONAL(name), OPTIONAL(data), len)), EP, const void *name, PRIVATE)
ENTRY(int, cm_accept, IF(ROOM(data, len), weftAccept(SELF(ep), OPTIONAL(data), len)), EP, PRIVATE)
ENTRY(int, cm_shutdown, weftShutdown(SELF(ep)), EP, uint64_t flags)
ENTRY(int, cm_join, IF(USABLE(name) && USABLE(out), weftJoin(SELF(ep), (void *)name, flags, OUT, (uintptr_t)context)),
      EP, const void *name, uint64_t flags, struct fid_mc **out, CONTEXT)
ENTRY(int, cm_listen, weftListen(SELF(pep)), struct fid_pep *pep)
ENTRY(int, cm_reject, IF(USABLE(request) && ROOM(data, len), weftReject(SELF(pep), request, OPTIONAL(data), len)),
      struct fid_pep *pep, fid_t request, PRIVATE)

static struct fi_ops_cm active_ops = {sizeof active_ops, cm_setname, cm_getname, cm_getpeer, cm_connect, NO, cm_accept, NO, cm_shutdown, cm_join};
static struct fi_ops_cm passive_ops = {sizeof passive_ops, cm_setname, cm_getname, NO, NO, cm_listen, NO, cm_reject, NO, NO};
static struct fi_ops_cm scalable_ops = {sizeof scalable_ops, NO, cm_getname, NO, NO, NO, NO, NO, NO, NO};

// refusals stands for a table of transfers that an object lacks.
static ssize_t refuse(void) { return -FI_ENOSYS; }
static struct { size_t size; ssize_t (*calls[16])(void); } refusals = {sizeof refusals, {[0 ... 15] = refuse}};

struct object *weft_new_object(size_t fclass, uintptr_t context)
{
	struct object *o = calloc(1, sizeof *o);
	if (!o)
		abort(); // as Go does
	struct fid_ep *ep = &o->as.ep;
	void *none = &refusals;
	switch (fclass) {
	case FI_CLASS_FABRIC: o->as.fabric.ops = &fabric_ops; break;
	case FI_CLASS_DOMAIN: o->as.domain = (struct fid_domain){.ops = &domain_ops, .mr = &mr_ops}; break;
	case FI_CLASS_AV: o->as.av.ops = (void *)&av_ops; break;
	case FI_CLASS_AV_SET: o->as.av_set.ops = &peers_ops; break;
	case FI_CLASS_CQ: o->as.cq.ops = &weft_cq_ops; break;
	case FI_CLASS_EQ: o->as.eq.ops = &eq_ops; break;
	case FI_CLASS_CNTR: o->as.cntr.ops = &counter_ops; break;
	case FI_CLASS_WAIT: o->as.wait.ops = &wait_ops; break;
	case FI_CLASS_POLL: o->as.poll.ops = &poll_ops; break;
	case FI_CLASS_STX_CTX: ep->ops = &ep_ops; break;
	case FI_CLASS_PEP: *ep = (struct fid_ep){.ops = &ep_ops, .cm = &passive_ops}; break;
	case FI_CLASS_SEP: *ep = (struct fid_ep){{0}, &ep_ops, &scalable_ops, none, none, none, none, none}; break;
	case FI_CLASS_EP:
	case FI_CLASS_TX_CTX:
	case FI_CLASS_RX_CTX:
	case FI_CLASS_SRX_CTX:
		*ep = (struct fid_ep){{0}, &ep_ops, &active_ops, &weft_msg_ops, &weft_rma_ops, &weft_tagged_ops, &weft_atomic_ops, &weft_collective_ops};
	}
	o->as.fid = (struct fid){fclass, (void *)context, &fid_ops};
	return o;
}
