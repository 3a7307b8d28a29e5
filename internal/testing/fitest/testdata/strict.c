// A libfabric provider that demands all that the vendors' manual pages do, and
// aborts if a demand is not met. It joins endpoints of one process.
//
//   - Modes FI_CONTEXT2, FI_MSG_PREFIX and FI_RX_CQ_DATA; it spoils what they lend it.
//   - Registration that is local, bound to the endpoint, and by virtual address.
//   - Messages of 5,000 bytes, a queue of 8 sends, and progress only when polled.
//   - Sends are read late, and overtake each other.
//   - Names of 1,024 bytes, and no wait objects or injects. With -DTAGGED, tagged messages alone.
//   - Completions in the format FI_CQ_FORMAT_MSG alone, and reads that happen when they are polled for.
//
// While the variable STRICT_MUTE is set, it loses every message and ends no read, and
// STRICT_MUTE_READS does only the latter. With STRICT_DECOY set, its first offer is one that
// does not open. With STRICT_EMULATED set, it says as efa can that its reads are emulated.
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_prov.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEMAND(x) ((x) ? (void)0 : (fprintf(stderr, "the strict provider demands %s\n", #x), abort()))
#define NEW(type, ...) memcpy(malloc(sizeof(type)), &(type){__VA_ARGS__}, sizeof(type))
#ifdef TAGGED
#define KIND FI_TAGGED
#else
#define KIND FI_MSG
#endif
#define MODES (FI_CONTEXT2 | FI_MSG_PREFIX | FI_RX_CQ_DATA)
#define MR_MODES (FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
enum { PREFIX = 40, MAX_MSG = 5000, SENDS = 8, RECEIVES = 20, ENDPOINTS = 256, NAME_SIZE = 1024 };

struct op { char *buf; size_t len; fi_addr_t to; void *context; const char *source; };
struct cq { struct fid_cq fid; struct ep *ep; int n; struct fi_cq_msg_entry done[SENDS + RECEIVES]; };
struct ep { struct fid_ep fid; struct cq *cq; uint64_t name; int enabled, regions, sends, receives, turn; struct op send[SENDS], receive[RECEIVES]; };
struct mr { struct fid_mr fid; const char *buf; size_t len; struct ep *ep; int enabled; uint64_t access; };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ep *endpoints[ENDPOINTS];
static uint64_t names;

static ssize_t post(struct fid_ep *fid, int sending, const void *buf, size_t len, struct mr *mr, fi_addr_t to, void *context) {
	struct ep *e = (struct ep *)fid;
	DEMAND(e->enabled && len >= PREFIX && len - PREFIX <= MAX_MSG);
	DEMAND(mr && mr->enabled && mr->ep == e && (char *)buf >= mr->buf && (char *)buf + len <= mr->buf + mr->len);
	pthread_mutex_lock(&lock);
	int *n = sending ? &e->sends : &e->receives, full = *n == (sending ? SENDS : RECEIVES) || *n + e->cq->n >= SENDS + RECEIVES;
	if (!full) {
		struct op *op = &(sending ? e->send : e->receive)[(*n)++];
		*op = (struct op){(char *)buf, len, to, context};
		memset(context, 0xc7, sizeof(struct fi_context2)), memset(op->buf, 0xc7, PREFIX);
	}
	pthread_mutex_unlock(&lock);
	return full ? -FI_EAGAIN : 0;
}

static int roomy(struct cq *cq) { return cq->n < SENDS + RECEIVES - 1; }

static void complete(struct cq *cq, struct op *op, uint64_t flags, size_t len) {
	for (size_t i = 0; i < sizeof(struct fi_context2); i++) DEMAND(((unsigned char *)op->context)[i] == 0xc7);
	cq->done[cq->n++] = (struct fi_cq_msg_entry){op->context, flags | KIND, len};
}

// deliver moves one send, which need not be the oldest.
static int deliver(struct ep *e) {
	struct op *s = &e->send[e->turn++ % e->sends];
	if (s->source) {
		if (getenv("STRICT_MUTE") || getenv("STRICT_MUTE_READS") || !roomy(e->cq)) return 0;
		memcpy(s->buf, s->source, s->len);
		complete(e->cq, s, FI_READ, 0);
		*s = e->send[--e->sends];
		return 1;
	}
	struct ep *to = getenv("STRICT_MUTE") ? NULL : endpoints[s->to];
	if (!roomy(e->cq) || (to && (!to->receives || !roomy(to->cq)))) return 0;
	if (to) {
		struct op *r = &to->receive[--to->receives];
		DEMAND(r->len >= s->len);
		memcpy(r->buf + PREFIX, s->buf + PREFIX, s->len - PREFIX);
		complete(to->cq, r, FI_RECV, s->len);
	}
	complete(e->cq, s, FI_SEND, 0);
	*s = e->send[--e->sends];
	return 1;
}

// A key is the address of its registration, which is never freed.
static ssize_t on_read(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t from, uint64_t address, uint64_t key, void *context) {
	struct ep *e = (struct ep *)fid;
	struct mr *local = desc, *remote = (struct mr *)key;
	DEMAND(len <= MAX_MSG && local && local->enabled && local->access & FI_READ && (char *)buf >= local->buf && (char *)buf + len <= local->buf + local->len);
	DEMAND(remote->access == FI_REMOTE_READ && (char *)address >= remote->buf && (char *)address + len <= remote->buf + remote->len);
	pthread_mutex_lock(&lock);
	int full = e->sends == SENDS || e->sends + e->cq->n >= SENDS + RECEIVES;
	if (!full) e->send[e->sends++] = (struct op){buf, len, from, memset(context, 0xc7, sizeof(struct fi_context2)), (char *)address};
	pthread_mutex_unlock(&lock);
	return full ? -FI_EAGAIN : 0;
}

static ssize_t cq_read(struct fid_cq *fid, void *out, size_t count) {
	struct cq *cq = (struct cq *)fid;
	pthread_mutex_lock(&lock);
	while (cq->ep->sends && deliver(cq->ep)) {}
	size_t n = cq->n < count ? cq->n : count;
	memcpy(out, cq->done, n * sizeof *cq->done);
	memmove(cq->done, cq->done + n, (cq->n -= n) * sizeof *cq->done);
	pthread_mutex_unlock(&lock);
	return n ? (ssize_t)n : -FI_EAGAIN;
}

#ifdef TAGGED
static ssize_t on_recv(struct fid_ep *e, void *buf, size_t len, void *mr, fi_addr_t from, uint64_t tag, uint64_t ignore, void *context) { DEMAND(context && !tag); return post(e, 0, buf, len, mr, 0, context); }
static ssize_t on_send(struct fid_ep *e, const void *buf, size_t len, void *mr, fi_addr_t to, uint64_t tag, void *context) { DEMAND(context && !tag); return post(e, 1, buf, len, mr, to, context); }
#define TRANSFERS .tagged = NEW(struct fi_ops_tagged, .recv = on_recv, .send = on_send)
#else
static ssize_t on_recv(struct fid_ep *e, void *buf, size_t len, void *mr, fi_addr_t from, void *context) { DEMAND(context); return post(e, 0, buf, len, mr, 0, context); }
static ssize_t on_send(struct fid_ep *e, const void *buf, size_t len, void *mr, fi_addr_t to, void *context) { DEMAND(context); return post(e, 1, buf, len, mr, to, context); }
#define TRANSFERS .msg = NEW(struct fi_ops_msg, .recv = on_recv, .send = on_send)
#endif

static int on_close(struct fid *fid) {
	if (fid->fclass == FI_CLASS_MR) ((struct mr *)fid)->ep->regions--;
	if (fid->fclass == FI_CLASS_EP) {
		struct ep *e = (struct ep *)fid;
		DEMAND(!e->regions && !e->receives);
		pthread_mutex_lock(&lock);
		endpoints[e->name] = NULL;
		pthread_mutex_unlock(&lock);
	}
	return 0;
}

static int on_bind(struct fid *fid, struct fid *to, uint64_t flags) {
	if (fid->fclass == FI_CLASS_MR) {
		DEMAND(to->fclass == FI_CLASS_EP && ((struct ep *)to)->enabled);
		(((struct mr *)fid)->ep = (struct ep *)to)->regions++;
	} else if (to->fclass == FI_CLASS_CQ) {
		(((struct ep *)fid)->cq = (struct cq *)to)->ep = (struct ep *)fid;
	}
	return 0;
}

static int on_control(struct fid *fid, int command, void *arg) {
	DEMAND(command == FI_ENABLE);
	if (fid->fclass == FI_CLASS_MR) ((struct mr *)fid)->enabled = ((struct mr *)fid)->ep != NULL;
	else ((struct ep *)fid)->enabled = 1;
	return 0;
}

static struct fi_ops ops = {.close = on_close, .bind = on_bind, .control = on_control};

static ssize_t cancel(fid_t fid, void *context) {
	pthread_mutex_lock(&lock);
	((struct ep *)fid)->receives = 0; // it is asked only at the end, for all
	pthread_mutex_unlock(&lock);
	return 0;
}

static int on_getopt(fid_t fid, int level, int name, void *value, size_t *len) {
	if (!getenv("STRICT_EMULATED") || level != FI_OPT_ENDPOINT || name != -(0xefa << 16) + 1) return -FI_ENOPROTOOPT;
	DEMAND(*len == sizeof(_Bool));
	*(_Bool *)value = 1;
	return 0;
}

static int getname(fid_t fid, void *name, size_t *len) { DEMAND(*len >= NAME_SIZE); memcpy(name, &((struct ep *)fid)->name, 8); *len = NAME_SIZE; return 0; }
static int av_insert(struct fid_av *av, const void *name, size_t count, fi_addr_t *out, uint64_t flags, void *context) { memcpy(out, name, 8); return *out < ENDPOINTS; }
static int av_remove(struct fid_av *av, fi_addr_t *addr, size_t count, uint64_t flags) { return -FI_ENOSYS; }

static int av_open(struct fid_domain *d, struct fi_av_attr *attr, struct fid_av **out, void *context) {
	DEMAND(attr->type == FI_AV_MAP && !attr->flags && !attr->name);
	*out = NEW(struct fid_av, {FI_CLASS_AV, NULL, &ops}, NEW(struct fi_ops_av, .insert = av_insert, .remove = av_remove));
	return 0;
}

static int cq_open(struct fid_domain *d, struct fi_cq_attr *attr, struct fid_cq **out, void *context) {
	if (attr->format != FI_CQ_FORMAT_MSG) return -FI_ENOSYS;
	DEMAND(attr->wait_obj == FI_WAIT_NONE && !attr->flags);
	*out = NEW(struct cq, {{FI_CLASS_CQ, NULL, &ops}, NEW(struct fi_ops_cq, .read = cq_read)});
	return 0;
}

static int endpoint(struct fid_domain *d, struct fi_info *info, struct fid_ep **out, void *context) {
	struct ep *e = NEW(struct ep, {{FI_CLASS_EP, NULL, &ops}, .ops = NEW(struct fi_ops_ep, .cancel = cancel, .getopt = on_getopt), .cm = NEW(struct fi_ops_cm, .getname = getname), .rma = NEW(struct fi_ops_rma, .read = on_read), TRANSFERS});
	pthread_mutex_lock(&lock);
	endpoints[e->name = names++ % ENDPOINTS] = e;
	pthread_mutex_unlock(&lock);
	*out = &e->fid;
	return 0;
}

static int mr_reg(struct fid *d, const void *buf, size_t len, uint64_t access, uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **out, void *context) {
	DEMAND((access == FI_REMOTE_READ || !(access & ~(FI_SEND | FI_RECV | FI_READ))) && !offset && !flags && !context);
	*out = NEW(struct mr, {{FI_CLASS_MR, NULL, &ops}}, buf, len, .access = access);
	(*out)->mem_desc = *out, (*out)->key = (uintptr_t)*out;
	return 0;
}

static int domain(struct fid_fabric *f, struct fi_info *info, struct fid_domain **out, void *context) {
	if (!strcmp(info->domain_attr->name, "decoy")) return -FI_ENOSYS;
	*out = NEW(struct fid_domain, {FI_CLASS_DOMAIN, NULL, &ops},
		NEW(struct fi_ops_domain, .av_open = av_open, .cq_open = cq_open, .endpoint = endpoint), NEW(struct fi_ops_mr, .reg = mr_reg));
	return 0;
}

static int fabric(struct fi_fabric_attr *attr, struct fid_fabric **out, void *context) {
	*out = NEW(struct fid_fabric, {FI_CLASS_FABRIC, NULL, &ops}, NEW(struct fi_ops_fabric, .domain = domain));
	return 0;
}

static int getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints, struct fi_info **out) {
	if (!hints || (hints->caps & (FI_MSG | FI_TAGGED)) != KIND || hints->ep_attr->type != FI_EP_RDM || (~hints->mode & MODES) || (~hints->domain_attr->mr_mode & MR_MODES)) return -FI_ENODATA;
	DEMAND(hints->domain_attr->threading == FI_THREAD_DOMAIN && hints->domain_attr->data_progress == FI_PROGRESS_MANUAL && hints->domain_attr->resource_mgmt == FI_RM_ENABLED);
	struct fi_info *i = *out = fi_allocinfo();
	i->caps = hints->caps, i->mode = MODES;
	i->tx_attr->size = SENDS, i->rx_attr->size = RECEIVES;
	i->ep_attr->type = FI_EP_RDM, i->ep_attr->max_msg_size = MAX_MSG, i->ep_attr->msg_prefix_size = PREFIX;
	i->domain_attr->mr_mode = MR_MODES, i->domain_attr->av_type = FI_AV_MAP;
	i->domain_attr->name = strdup("strict"), i->fabric_attr->name = strdup("strict");
	if (getenv("STRICT_DECOY")) *out = fi_dupinfo(i), (*out)->next = i, (*out)->domain_attr->name = strdup("decoy");
	return 0;
}

struct fi_provider *fi_prov_ini(void) {
	static struct fi_provider provider = {.version = 1, .fi_version = FI_VERSION(1, 17), .name = NAME, .getinfo = getinfo, .fabric = fabric};
	return &provider;
}
