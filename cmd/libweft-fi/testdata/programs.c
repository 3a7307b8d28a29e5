// The requests of programs that need a GPU, in the order in which each makes them, on the stand-in
// driver. Each case sets the alias that its program needs.
#include <stdbool.h>

#include "rig.h"

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxPushCurrent_v2(void *), cuMemAlloc_v2(void *, size_t);
int cuMemcpyHtoD_v2(void *, const void *, size_t), cuMemcpyDtoH_v2(void *, const void *, size_t);
int cuMemGetHandleForAddressRange(int *, void *, size_t, int, unsigned long long);

enum { SIZE = 1 << 20 };
#define BASIC (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define ANY_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

static char expected(int seed, size_t i) { return seed + i % 251; }

// device returns SIZE bytes of a pattern, which the CPU cannot touch.
static char *device(int seed)
{
	static void *context;
	static char host[SIZE];
	char *p;
	if (!context) {
		OK(cuInit(0));
		OK(cuDevicePrimaryCtxRetain(&context, 0));
		OK(cuCtxPushCurrent_v2(context));
	}
	for (size_t i = 0; i < SIZE; i++)
		host[i] = expected(seed, i);
	OK(cuMemAlloc_v2(&p, SIZE));
	OK(cuMemcpyHtoD_v2(p, host, SIZE));
	return p;
}

// holds says whether n bytes of a device are those of a pattern from an offset.
static bool holds(const char *p, size_t n, int seed, size_t from)
{
	static char host[SIZE];
	OK(cuMemcpyDtoH_v2(host, p, n));
	for (size_t i = 0; i < n; i++)
		if (host[i] != expected(seed, from + i))
			return false;
	return true;
}

static uint64_t word(const char *p)
{
	uint64_t value;
	OK(cuMemcpyDtoH_v2(&value, p, 8));
	return value;
}

static struct fid_mr *regions[8];
static int region_count;

static struct fid_mr *add_region(const void *list, size_t count, enum fi_hmem_iface iface, uint64_t flags)
{
	struct fid_mr **mr = &regions[region_count++];
	struct fi_mr_attr attr = {.mr_iov = list, .iov_count = count, .access = ANY_ACCESS, .requested_key = region_count, .iface = iface};
	OK(fi_mr_regattr(domain, &attr, flags, mr));
	return *mr;
}

static struct fid_mr *on_device(char *p) { return add_region(&(struct iovec){p, SIZE}, 1, FI_HMEM_CUDA, 0); }
static struct fid_mr *on_host(void *p, size_t n) { return add_region(&(struct iovec){p, n}, 1, FI_HMEM_SYSTEM, 0); }

static void close_regions(void)
{
	for (int i = 0; i < region_count; i++)
		CLOSE(regions[i]);
}

// ask leaves the choice to FI_PROVIDER, as these programs do, and checks the name of the first answer.
static void ask(const char *alias, uint32_t version, const char *name)
{
	if (alias)
		setenv("FI_WEFT_ALIAS", alias, 1);
	setenv("FI_PROVIDER", alias ? alias : "weft", 1);
	hints->ep_attr->type = FI_EP_RDM;
	OK(fi_getinfo(at_most(version), NULL, NULL, 0, hints, &info));
	OK(strcmp(info->fabric_attr->prov_name, name));
	IS(!!strstr(fi_tostr(info, FI_TYPE_INFO), "Weft"), !!alias);
}

static void name_provider(const char *name)
{
	free(hints->fabric_attr->prov_name);
	hints->fabric_attr->prov_name = name ? strdup(name) : NULL;
}

// open_ends calls set, which may be null, on each endpoint before it is enabled.
static void open_ends(uint64_t cq_flags, uint64_t counted, void (*set)(struct fid *))
{
	OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	OK(fi_eq_open(fabric, &(struct fi_eq_attr){0}, &eq, NULL));
	OK(fi_domain(fabric, info, &domain, NULL));
	OK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
	if (counted) // NVSHMEM's endpoints ask for less than their domain
		info->caps = FI_RMA | FI_ATOMIC;
	for (struct end *e = &a; e; e = e == &a ? &b : NULL) {
		OK(fi_endpoint(domain, info, &e->ep, NULL));
		open_cq(e);
		OK(fi_ep_bind(e->ep, &av->fid, 0));
		OK(fi_ep_bind(e->ep, &e->cq->fid, FI_TRANSMIT | FI_RECV | cq_flags));
		if (counted) {
			OK(fi_cntr_open(domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &e->counter, NULL));
			OK(fi_ep_bind(e->ep, &e->counter->fid, counted));
		}
		if (set)
			set(&e->ep->fid);
		OK(fi_enable(e->ep));
		e->addr = insert(&e->ep->fid);
	}
}

static void nvshmem_over_verbs(void)
{
	char *heap = device(1), *far = device(2);
	name_provider(NULL);
	hints->caps = FI_RMA | FI_HMEM | FI_ATOMIC;
	hints->domain_attr->mr_mode = BASIC;
	hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	ask("verbs", FI_VERSION(1, 5), "verbs;ofi_rxm");
	IS(info->domain_attr->mr_mode, BASIC);
	IS(info->nic && info->nic->device_attr->name && info->tx_attr->inject_size >= 16, true);
	open_ends(FI_SELECTIVE_COMPLETION, FI_READ | FI_WRITE, NULL);
	void *desc = fi_mr_desc(on_device(heap));
	uint64_t key = fi_mr_key(on_device(far)), done = 0, at = (uintptr_t)far;
#define QUIET(call) do { OK(call); OK(fi_cntr_wait(a.counter, ++done, PATIENCE)); } while (0)
	QUIET(fi_write(a.ep, heap + 64, SIZE / 2, desc, b.addr, at, key, NULL));
	IS(holds(far, SIZE / 2, 1, 64), true);
	QUIET(fi_read(a.ep, heap, SIZE / 2, desc, b.addr, at + SIZE / 2, key, NULL));
	IS(holds(heap, SIZE / 2, 2, SIZE / 2), true);

	uint64_t value = 40, compare = 42;
	QUIET(fi_writemsg(a.ep, &(struct fi_msg_rma){&(struct iovec){&value, 8}, NULL, 1, b.addr, &(struct fi_rma_iov){at, 8, key}, 1}, FI_INJECT));
	struct fi_msg_atomic m = {&(struct fi_ioc){&value, 1}, NULL, 1, b.addr, &(struct fi_rma_ioc){at, 1, key}, 1, FI_UINT64, FI_SUM};
	value = 1;
	QUIET(fi_atomicmsg(a.ep, &m, FI_INJECT));
	QUIET(fi_fetch_atomicmsg(a.ep, &m, &(struct fi_ioc){heap, 1}, &desc, 1, FI_INJECT));
	IS(word(heap), 41);
	m.op = FI_CSWAP;
	QUIET(fi_compare_atomicmsg(a.ep, &m, &(struct fi_ioc){&compare, 1}, NULL, 1, &(struct fi_ioc){heap, 1}, &desc, 1, FI_INJECT));
	IS(word(heap), 42);
	IS(word(far), 1);

	// Without FI_MR_HMEM no descriptor is needed.
	QUIET(fi_inject_write(a.ep, heap, 8, b.addr, at + 8, key));
	QUIET(fi_atomic(a.ep, heap, 1, NULL, b.addr, at + 8, key, FI_UINT64, FI_SUM, NULL));
	IS(word(far + 8), 84);
	IS(fi_cq_read(a.cq, &entry, 1), -FI_EAGAIN);
	close_regions();
}

static void nixl_over_tcp(void)
{
	char *here = device(1), *far = device(2), notice[64];
	name_provider(NULL);
	hints->caps = FI_MSG | FI_RMA | FI_LOCAL_COMM | FI_REMOTE_COMM;
	hints->mode = FI_CONTEXT;
	hints->domain_attr->mr_mode = ~3;
	ask("tcp", FI_VERSION(1, 18), "tcp");
	hints->caps |= FI_HMEM;
	hints->domain_attr->name = strdup(info->domain_attr->name);
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ALLOCATED;
	hints->domain_attr->threading = FI_THREAD_COMPLETION;
	fi_freeinfo(info);
	ask("tcp", FI_VERSION(1, 18), "tcp");
	IS(info->domain_attr->mr_mode, 0);
	open_ends(0, 0, NULL);
	void *desc = fi_mr_desc(on_device(here)), *host = fi_mr_desc(on_host(notice, sizeof notice));
	uint64_t key = fi_mr_key(on_device(far));
	IS(key, 3);
	OK(fi_recvmsg(b.ep, &(struct fi_msg){&(struct iovec){notice, sizeof notice}, &host, 1, FI_ADDR_UNSPEC, CONTEXT(9)}, 0));
	for (uint64_t i = 0; i < 2; i++) {
		struct fi_msg_rma m = {&(struct iovec){here + i * 4096, 4096}, &desc, 1, b.addr, &(struct fi_rma_iov){i * 4096, 4096, key}, 1, CONTEXT(1), 5};
		OK(fi_writemsg(a.ep, &m, FI_REMOTE_CQ_DATA | (i ? 0 : FI_MORE)));
	}
	for (int i = 0; i < 2; i++) {
		DONE(a, 1);
		DONE(b, 0);
		IS(entry.flags & FI_REMOTE_WRITE && entry.data == 5, true);
	}
	IS(holds(far, 8192, 1, 0), true);
	OK(fi_read(a.ep, here, SIZE / 2, desc, b.addr, SIZE / 2, key, CONTEXT(2)));
	DONE(a, 2);
	IS(holds(here, SIZE / 2, 2, SIZE / 2), true);
	OK(fi_senddata(a.ep, "done", 4, host, 6, b.addr, CONTEXT(3)));
	DONE(a, 3);
	DONE(b, 9);
	SAME(notice, "done");
	close_regions();
}

// These are the refusals that aws-ofi-nccl goes on from. After the second it keeps to host buffers.
static void set_nccl_options(struct fid *ep)
{
	size_t inject;
	int refused = fi_setopt(ep, FI_OPT_ENDPOINT, OPT_SHARED_MEMORY_PERMITTED, &(bool){false}, sizeof(bool));
	IS(refused, strstr(getenv("FI_WEFT_PROVIDER"), "shm") ? -FI_EOPNOTSUPP : 0);
	IS(fi_setopt(ep, FI_OPT_ENDPOINT, OPT_CUDA_API_PERMITTED, &(bool){false}, sizeof(bool)), -FI_EOPNOTSUPP);
	OK(fi_setopt(ep, FI_OPT_ENDPOINT, OPT_CUDA_API_PERMITTED, &(bool){true}, sizeof(bool)));
	OK(fi_getopt(ep, FI_OPT_ENDPOINT, OPT_INJECT_RMA_SIZE, &inject, &(size_t){sizeof inject}));
	IS(inject, 4096);
}

static void ask_as_nccl(uint64_t caps)
{
	name_provider(NULL);
	hints->caps = caps | FI_HMEM | FI_LOCAL_COMM | FI_REMOTE_COMM;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->domain_attr->mr_mode = BASIC | FI_MR_LOCAL | FI_MR_HMEM | FI_MR_ENDPOINT;
	hints->domain_attr->mr_key_size = 2;
	ask(NULL, FI_VERSION(1, 20), "weft");
	IS(info->domain_attr->mr_mode, FI_MR_HMEM);
	open_ends(0, 0, set_nccl_options);
}

static void nccl_by_rdma(void)
{
	char *here = device(1), *far = device(2), *bounce = device(3), header[8] = "header", flushed[64];
	hints->domain_attr->threading = FI_THREAD_COMPLETION;
	hints->domain_attr->cq_data_size = 4;
	ask_as_nccl(FI_MSG | FI_RMA);
	struct { int fd; uint64_t offset; size_t len; void *base; } dmabuf = {-1, 4096, SIZE - 4096, far};
	OK(cuMemGetHandleForAddressRange(&dmabuf.fd, far, SIZE, 1, 0));
	struct fid_mr *target = add_region(&dmabuf, 1, FI_HMEM_CUDA, MR_DMABUF);
	close(dmabuf.fd);
	void *descs[] = {fi_mr_desc(on_host(header, 8)), fi_mr_desc(on_device(here))};
	OK(fi_writedata(a.ep, here, SIZE / 2, descs[1], 7, b.addr, 0, fi_mr_key(target), CONTEXT(1)));
	DONE(a, 1);
	DONE(b, 0);
	IS(entry.len, SIZE / 2);
	IS(holds(far, 4096, 2, 0) && holds(far + 4096, SIZE / 2, 1, 0), true);
	OK(fi_read(b.ep, flushed, 64, NULL, b.addr, 0, fi_mr_key(target), CONTEXT(2))); // its flush reads from itself
	DONE(b, 2);
	IS(flushed[63], expected(1, 63));

	// An eager message is a header on the host and a payload on the device.
	OK(fi_recv(b.ep, bounce, SIZE, fi_mr_desc(on_device(bounce)), FI_ADDR_UNSPEC, CONTEXT(3)));
	OK(fi_sendmsg(a.ep, &(struct fi_msg){(struct iovec[]){{header, 8}, {here + 5, 8000}}, descs, 2, b.addr, CONTEXT(4), 8}, FI_REMOTE_CQ_DATA));
	DONE(a, 4);
	DONE(b, 3);
	IS(word(bounce), *(uint64_t *)header);
	IS(holds(bounce + 8, 8000, 1, 5), true);
	close_regions();
}

static void send_tagged(char *here, char *far)
{
	void *from = fi_mr_desc(on_device(here)), *to = fi_mr_desc(on_device(far));
	for (size_t n = 1; n <= SIZE; n *= 32) {
		OK(fi_tsend(a.ep, here + SIZE - n, n, from, b.addr, n, CONTEXT(1)));
		OK(fi_trecv(b.ep, far, SIZE, to, FI_ADDR_UNSPEC, n, 0, CONTEXT(2)));
		DONE(b, 2);
		IS(entry.len, n);
		DONE(a, 1);
		IS(holds(far, n, 1, SIZE - n), true);
	}
	close_regions();
}

static void nccl_by_send_and_receive(void)
{
	char *here = device(1), *far = device(2);
	hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	ask_as_nccl(FI_TAGGED | FI_MSG | FI_RMA | FI_READ);
	send_tagged(here, far);
}

// MPICH first looks for FI_HMEM among the answers to no hints. Open MPI begins at the second query.
static void mpi_with_cuda(void)
{
	char *here = device(1), *far = device(2);
	setenv("FI_PROVIDER", "weft", 1);
	OK(fi_getinfo(fi_version(), NULL, NULL, 0, NULL, &info));
	uint64_t needed = FI_HMEM | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_MULTI_RECV | FI_DIRECTED_RECV;
	IS(info->caps & needed, needed);
	IS(info->domain_attr->mr_mode, FI_MR_HMEM);
	fi_freeinfo(info);
	hints->caps = FI_HMEM | FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM;
	hints->domain_attr->mr_mode = FI_MR_HMEM | FI_MR_ALLOCATED;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->tx_attr->op_flags = hints->rx_attr->op_flags = FI_COMPLETION;
	ask(NULL, FI_VERSION(1, 18), "weft");
	open_ends(FI_SELECTIVE_COMPLETION, 0, NULL);
	struct fid_mr *mr;
	struct fi_mr_attr attr = {.mr_iov = &(struct iovec){&mr, 8}, .iov_count = 1, .iface = FI_HMEM_CUDA};
	IS(fi_mr_regattr(domain, &attr, 0, &mr), -FI_EINVAL);
	attr.iface = FI_HMEM_ROCR;
	IS(fi_mr_regattr(domain, &attr, 0, &mr), -FI_ENOSYS);
	send_tagged(here, far);
}

static void set_mercury_options(struct fid *ep) { OK(fi_setopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){64}, sizeof(size_t))); }

static void mercury_over_verbs_with_cuda(void)
{
	char *here = device(1), *far = device(2), *other = device(3), requests[128];
	name_provider("verbs;ofi_rxm");
	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_HMEM;
	hints->mode = FI_ASYNC_IOV | FI_CONTEXT;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->ep_attr->protocol = FI_PROTO_RXM;
	hints->tx_attr->op_flags = FI_INJECT_COMPLETE;
	hints->domain_attr->mr_mode = BASIC | FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_HMEM;
	hints->domain_attr->control_progress = hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	ask("verbs", FI_VERSION(1, 13), "verbs;ofi_rxm");
	IS(info->ep_attr->protocol, FI_PROTO_RXM);
	IS(info->domain_attr->mr_mode, BASIC | FI_MR_HMEM);
	open_ends(0, 0, set_mercury_options);

	// It takes each entry of this buffer for a request, so the last must release it too.
	OK(fi_recvmsg(b.ep, &(struct fi_msg){&(struct iovec){requests, 128}, NULL, 1, FI_ADDR_UNSPEC, CONTEXT(1)}, FI_MULTI_RECV));
	for (int i = 0; i < 2; i++) {
		OK(fi_senddata(a.ep, (char[40]){"request"}, 40, NULL, i, b.addr, CONTEXT(2)));
		DONE(a, 2);
		DONE(b, 1);
		IS(entry.flags, FI_MSG | FI_RECV | FI_REMOTE_CQ_DATA | (i ? FI_MULTI_RECV : 0));
		IS(entry.buf, requests + 40 * i);
	}
	IS(fi_cq_read(b.cq, &entry, 1), -FI_EAGAIN);

	// A bulk handle of two segments is one region, whose addresses run on from the first.
	enum { PART = 300000 };
	uint64_t key = fi_mr_key(add_region((struct iovec[]){{far, PART}, {other, PART}}, 2, FI_HMEM_CUDA, 0));
	void *desc = fi_mr_desc(on_device(here));
	struct iovec local[] = {{here, 1000}, {here + 2000, 2 * PART - 1000}};
	struct fi_rma_iov remote[] = {{(uintptr_t)far, 5000, key}, {(uintptr_t)far + 5000, 2 * PART - 5000, key}};
	struct fi_msg_rma m = {local, (void *[]){desc, desc}, 2, b.addr, remote, 2, CONTEXT(3)};
	OK(fi_writemsg(a.ep, &m, FI_COMPLETION | FI_DELIVERY_COMPLETE));
	DONE(a, 3);
	IS(holds(far, 1000, 1, 0) && holds(far + 1000, PART - 1000, 1, 2000) && holds(other, PART, 1, PART + 1000), true);
	IS(holds(other + PART, 100, 3, PART), true);
	local[0].iov_base = here + SIZE - 1000;
	local[1].iov_base = here;
	OK(fi_readmsg(a.ep, &m, FI_COMPLETION));
	DONE(a, 3);
	IS(holds(here + SIZE - 1000, 1000, 1, 0) && holds(here, 2 * PART - 1000, 1, 2000), true);
	close_regions();
}

static void an_alias_is_the_only_name_taken(void)
{
	struct fi_info *other;
	name_provider("tcp;ofi_rxm");
	hints->caps = FI_TAGGED;
	hints->ep_attr->protocol = FI_PROTO_RXM;
	ask("tcp;ofi_rxm", FI_VERSION(1, 17), "tcp;ofi_rxm");
	open_ends(0, 0, NULL);
	hints->ep_attr->protocol = FI_PROTO_PSMX2;
	IS(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &other), -FI_ENODATA);
	hints->ep_attr->protocol = 0;
	for (const char **name = (const char *[]){"verbs", "verbs;ofi_rxm", "tcpx", "weft", NULL}; *name; name++) {
		name_provider(*name);
		IS(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &other), -FI_ENODATA);
	}
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(nvshmem_over_verbs), CASE(nixl_over_tcp), CASE(nccl_by_rdma), CASE(nccl_by_send_and_receive), CASE(mpi_with_cuda),
		CASE(mercury_over_verbs_with_cuda), CASE(an_alias_is_the_only_name_taken),
	};
	return run(cases, sizeof cases / sizeof *cases, argc, argv);
}
