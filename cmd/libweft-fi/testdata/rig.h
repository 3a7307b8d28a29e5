// What the programs of cases share: two endpoints of one domain, in one process.
#include <arpa/inet.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(value, want) do { \
	long long got_ = (long long)(value), want_ = (long long)(want); \
	if (got_ != want_) { fprintf(stderr, "line %d: %s is %lld, want %lld\n", __LINE__, #value, got_, want_); exit(1); } \
} while (0)
#define OK(call) IS(call, 0)
#define SAME(bytes, text) OK(memcmp(bytes, text, strlen(text)))
#define CLOSE(object) OK(fi_close(&(object)->fid))
#define CONTEXT(n) ((void *)(uintptr_t)(n)) // no pointer, as is the application's right

enum { PATIENCE = 60000 };

static struct fi_info *hints, *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_eq *eq;
static struct end { struct fid_ep *ep; struct fid_cq *cq; struct fid_cntr *counter; fi_addr_t addr; } a, b;

// What came after the headers of libfabric 1.17.
#define FIREWALL_ADDR (1ULL << 42)
#define MR_DMABUF (1ULL << 40)
enum { OPT_CUDA_API_PERMITTED = 10, OPT_SHARED_MEMORY_PERMITTED, OPT_INJECT_RMA_SIZE = 18, OPT_FIREWALL_ADDR = 20, EFIREWALLADDR = 271, FLOAT16 = 16, BFLOAT16 };

static uint32_t at_most(uint32_t version) { return version < fi_version() ? version : fi_version(); }

static void open_domain(enum fi_ep_type type, uint64_t caps)
{
	hints->caps = caps;
	hints->ep_attr->type = type;
	OK(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &info));
	OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	OK(fi_eq_open(fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_FD}, &eq, NULL));
	OK(fi_domain(fabric, info, &domain, NULL));
	OK(fi_av_open(domain, &(struct fi_av_attr){.rx_ctx_bits = 2}, &av, NULL));
}

static void open_cq(struct end *e)
{
	OK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD}, &e->cq, e));
}

static fi_addr_t insert(struct fid *fid)
{
	char name[128];
	size_t len = 0;
	fi_addr_t addr;
	IS(fi_getname(fid, NULL, &len), -FI_ETOOSMALL);
	OK(fi_getname(fid, name, &len));
	IS(fi_av_insert(av, name, 1, &addr, 0, NULL), 1);
	return addr;
}

static void open_end(struct end *e, struct fi_info *from)
{
	open_cq(e);
	OK(fi_cntr_open(domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &e->counter, &e->counter));
	OK(fi_endpoint(domain, from, &e->ep, e));
	OK(fi_ep_bind(e->ep, &e->cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_ep_bind(e->ep, &e->counter->fid, FI_SEND | FI_WRITE));
	OK(fi_ep_bind(e->ep, &eq->fid, 0));
	if (from->ep_attr->type != FI_EP_MSG) {
		OK(fi_ep_bind(e->ep, &av->fid, 0));
		e->addr = insert(&e->ep->fid);
	}
	OK(fi_enable(e->ep));
}

static void open_pair(enum fi_ep_type type, uint64_t caps)
{
	open_domain(type, caps);
	open_end(&a, info);
	open_end(&b, info);
}

static void close_end(struct end *e)
{
	if (e->ep)
		CLOSE(e->ep);
	if (e->cq)
		CLOSE(e->cq);
	if (e->counter)
		CLOSE(e->counter);
	*e = (struct end){0};
}

static void close_all(void)
{
	close_end(&a);
	close_end(&b);
	if (domain) {
		IS(fi_close(&domain->fid), -FI_EBUSY);
		CLOSE(av);
		CLOSE(domain);
		CLOSE(eq);
		CLOSE(fabric);
	}
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

static struct fi_cq_tagged_entry entry;
static struct fi_cq_err_entry failure;
static fi_addr_t source;

#define DONE(end, context) do { IS(fi_cq_sreadfrom((end).cq, &entry, 1, &source, NULL, PATIENCE), 1); IS(entry.op_context, context); } while (0)

// FAILED leaves err_data unset, as many programs do. The room to spare is for a later libfabric.
#define FAILED(end, context, code) do { \
	struct fi_cq_err_entry room[2]; \
	memset(room, 0xee, sizeof room); \
	IS(fi_cq_sread((end).cq, &entry, 1, NULL, PATIENCE), -FI_EAVAIL); \
	IS(fi_cq_readerr((end).cq, room, 0), 1); \
	failure = room[0]; \
	IS(failure.op_context, context); IS(failure.err, code); IS(failure.err_data_size, 0); \
} while (0)

struct test_case { const char *name; void (*run)(void); };
#define CASE(name) {#name, name}

// run runs the case that is named, or lists them all.
static int run(const struct test_case *cases, size_t count, int argc, char **argv)
{
	for (size_t i = 0; i < count; i++) {
		if (argc == 1) {
			puts(cases[i].name);
		} else if (!strcmp(argv[1], cases[i].name)) {
			hints = fi_allocinfo();
			hints->fabric_attr->prov_name = strdup("weft");
			cases[i].run();
			close_all();
			return 0;
		}
	}
	return argc > 1;
}
