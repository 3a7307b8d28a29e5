// Calls that make no sense for their object, and sizes that no host has. Each may fail, but the
// process must live, and the endpoints must work afterwards.
#include <sys/resource.h>

#include "rig.h"

#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define VAST ((size_t)1 << 46) // it fits in the address space

static void exchange(void)
{
	char got[4];
	OK(fi_trecv(b.ep, got, 4, NULL, FI_ADDR_UNSPEC, 99, 0, CONTEXT(99)));
	OK(fi_tinject(a.ep, "fine", 4, b.addr, 99));
	DONE(b, 99);
	SAME(got, "fine");
}

// call_everything makes each call of an endpoint's tables.
static void call_everything(struct fid_ep *ep)
{
	static uint64_t room[16];
	struct sockaddr_in name = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	struct fid_ep *other;
	struct fid_mc *mc;
	struct fid_av_set *set;
	fi_setname(&ep->fid, &name, sizeof name);
	fi_getname(&ep->fid, room, &(size_t){sizeof room});
	fi_getpeer(ep, room, &(size_t){sizeof room});
	OK(fi_getname(&b.ep->fid, &name, &(size_t){sizeof name}));
	fi_connect(ep, &name, NULL, 0);
	fi_accept(ep, NULL, 0);
	fi_shutdown(ep, 0);
	fi_join(ep, &name, 0, &mc, NULL);
	OK(fi_av_set(av, &(struct fi_av_set_attr){.start_addr = FI_ADDR_NOTAVAIL}, &set, NULL));
	IS(fi_join_collective(ep, FI_ADDR_NOTAVAIL, set, 0, &mc, NULL) < 0, 1);
	CLOSE(set);
	fi_barrier(ep, 0, NULL);
	for (int option = -1; option < 24; option++) {
		fi_getopt(&ep->fid, FI_OPT_ENDPOINT, option, room, &(size_t){8});
		fi_setopt(&ep->fid, FI_OPT_ENDPOINT, option, &(size_t){VAST}, 8);
	}
	if (!fi_ep_alias(ep, &other, FI_TRANSMIT))
		CLOSE(other);
	if (!fi_tx_context(ep, -1, NULL, &other, NULL))
		CLOSE(other);
	fi_atomicvalid(ep, -1, -1, &(size_t){0});
	for (fi_addr_t peer = -2; peer != 3; peer++) {
		fi_send(ep, room, 8, NULL, peer, CONTEXT(1));
		fi_inject(ep, room, 8, peer);
		fi_recv(ep, room, 8, NULL, peer, CONTEXT(1));
		fi_trecvmsg(ep, &(struct fi_msg_tagged){.addr = peer, .context = CONTEXT(1)}, FI_CLAIM);
		fi_trecvmsg(ep, &(struct fi_msg_tagged){.addr = peer, .context = CONTEXT(1)}, FI_PEEK);
		fi_write(ep, room, 8, NULL, peer, 0, 0, CONTEXT(1));
		fi_read(ep, room, 8, NULL, peer, 0, 0, CONTEXT(1));
		fi_fetch_atomic(ep, room, 1, NULL, room + 1, NULL, peer, 0, 0, FI_UINT64, FI_SUM, CONTEXT(1));
		fi_atomic(ep, room, 1, NULL, peer, 0, 0, -1, -1, CONTEXT(1));
	}
	fi_cancel(&ep->fid, CONTEXT(1));
	fi_cq_read(a.cq, NULL, 0);
}

static void any_call_may_be_made_on_any_kind_of_endpoint(void)
{
	open_pair(FI_EP_RDM, FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE | FI_DIRECTED_RECV);
	struct fid_ep *eps[5];
	struct end queue = {0};
	open_cq(&queue);
	OK(fi_endpoint(domain, info, &eps[0], NULL));
	OK(fi_srx_context(domain, NULL, &eps[1], NULL));
	OK(fi_scalable_ep(domain, info, &eps[4], NULL));
	OK(fi_tx_context(eps[4], 0, NULL, &eps[2], NULL));
	OK(fi_rx_context(eps[4], 0, NULL, &eps[3], NULL));
	for (int i = 4; i >= 0; i--) {
		call_everything(eps[i]);
		fi_ep_bind(eps[i], &av->fid, 0);
		fi_ep_bind(eps[i], &eq->fid, 0);
		fi_ep_bind(eps[i], &queue.cq->fid, FI_TRANSMIT | FI_RECV);
		OK(fi_enable(eps[i]));
		call_everything(eps[i]);
	}
	fi_addr_t spare = insert(&eps[0]->fid);
	OK(fi_av_remove(av, &spare, 1, 0));
	exchange();
	for (int i = 0; i < 5; i++)
		CLOSE(eps[i]);
	close_end(&queue);
}

static void sizes_of_queues_allocate_nothing(void)
{
	open_pair(FI_EP_RDM, FI_TAGGED | FI_SHARED_AV);
	for (size_t n = VAST; n; n = n == VAST ? SIZE_MAX : 0) {
		struct fid_cq *cq;
		struct fid_eq *events;
		struct fid_av *vector;
		struct fid_stx *stx;
		struct fid_ep *ep;
		if (!fi_cq_open(domain, &(struct fi_cq_attr){.size = n}, &cq, NULL))
			CLOSE(cq);
		if (!fi_eq_open(fabric, &(struct fi_eq_attr){.size = n}, &events, NULL))
			CLOSE(events);
		if (!fi_av_open(domain, &(struct fi_av_attr){.count = n, .ep_per_node = n}, &vector, NULL))
			CLOSE(vector);
		if (!fi_stx_context(domain, &(struct fi_tx_attr){.size = n}, &stx, NULL))
			CLOSE(stx);
		if (!fi_srx_context(domain, &(struct fi_rx_attr){.size = n, .total_buffered_recv = n}, &ep, NULL))
			CLOSE(ep);
		info->tx_attr->size = info->rx_attr->size = info->rx_attr->total_buffered_recv = n;
		close_end(&b);
		open_end(&b, info);
		exchange();
	}
}

// reserve returns a buffer that costs nothing until it is touched.
static char *reserve(size_t size)
{
	char *p = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	IS(p != MAP_FAILED, 1);
	return p;
}

static void a_vast_buffer_is_never_copied_whole(void)
{
	const size_t size = (size_t)1 << 38;
	char *vast = reserve(size), small[8];
	struct iovec halves[] = {{vast, size / 2}, {vast + size / 2, size / 2}};
	open_pair(FI_EP_RDM, FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC);
	OK(fi_recvv(b.ep, halves, NULL, 2, FI_ADDR_UNSPEC, CONTEXT(1)));
	OK(fi_inject(a.ep, "short", 5, b.addr));
	DONE(b, 1);
	SAME(vast, "short");
	OK(fi_recv(b.ep, small, 8, NULL, FI_ADDR_UNSPEC, CONTEXT(2)));
	OK(fi_sendv(a.ep, halves, NULL, 2, b.addr, CONTEXT(3)));
	FAILED(b, 2, FI_ETRUNC);
	DONE(a, 3);
	OK(fi_readv(a.ep, halves, NULL, 2, b.addr, 0, 7, CONTEXT(4)));
	FAILED(a, 4, FI_EACCES);
	IS(fi_sendmsg(a.ep, &(struct fi_msg){halves, NULL, 2, b.addr}, FI_INJECT), -FI_EMSGSIZE);
	IS(fi_compare_atomicv(a.ep, (void *)halves, NULL, 2, (void *)halves, NULL, 2, (void *)halves, NULL, 2, b.addr, 0, 7, FI_UINT8, FI_CSWAP, NULL), -FI_EMSGSIZE);
	exchange();
}

static struct fid_mc *joined[2];

// join_pair returns the group's address at a.
static fi_addr_t join_pair(void)
{
	char room[64];
	struct fid_av_set *everyone;
	open_pair(FI_EP_RDM, FI_TAGGED | FI_COLLECTIVE);
	OK(fi_av_set(av, &(struct fi_av_set_attr){.end_addr = 1, .stride = 1}, &everyone, NULL));
	OK(fi_join_collective(a.ep, FI_ADDR_NOTAVAIL, everyone, 0, &joined[0], NULL));
	OK(fi_join_collective(b.ep, FI_ADDR_NOTAVAIL, everyone, 0, &joined[1], NULL));
	for (int i = 0; i < 2; i++)
		IS(fi_eq_sread(eq, &(uint32_t){0}, room, sizeof room, PATIENCE, 0) > 0, 1);
	CLOSE(everyone);
	return fi_mc_addr(joined[0]);
}

static void a_collective_that_cannot_have_its_scratch_space_fails(void)
{
	const size_t size = (size_t)1 << 38;
	char *vast = reserve(2 * size);
	fi_addr_t group = join_pair();
	OK(setrlimit(RLIMIT_AS, &(struct rlimit){2 * size + size / 2, 2 * size + size / 2})); // whatever the host would overcommit
	IS(fi_allreduce(a.ep, vast, size, NULL, vast + 8, NULL, group, FI_UINT8, FI_SUM, 0, NULL), -FI_ENOMEM);
	IS(fi_alltoall(a.ep, vast, size, NULL, vast, NULL, group, FI_UINT8, 0, NULL), -FI_ENOMEM);
	IS(fi_reduce(a.ep, vast, size, NULL, NULL, NULL, group, b.addr, FI_UINT8, FI_SUM, 0, NULL), -FI_ENOMEM);
	IS(fi_scatter(a.ep, NULL, size, NULL, vast, NULL, group, b.addr, FI_UINT8, 0, NULL), -FI_ENOMEM);

	const size_t large = 32 << 20; // which is checked too
	vast[large - 1] = 2, vast[2 * large - 1] = 3;
	OK(fi_allreduce(a.ep, vast, large, NULL, vast, NULL, group, FI_UINT8, FI_SUM, 0, CONTEXT(1)));
	OK(fi_allreduce(b.ep, vast + large, large, NULL, vast + large, NULL, fi_mc_addr(joined[1]), FI_UINT8, FI_SUM, 0, CONTEXT(2)));
	DONE(a, 1);
	DONE(b, 2);
	IS(vast[large - 1], 5);
	CLOSE(joined[0]);
	CLOSE(joined[1]);
}

static void a_collective_needs_the_buffers_that_it_uses(void)
{
	char room[64];
	fi_addr_t group = join_pair();
	for (const uint64_t *flag = (uint64_t[]){FI_INJECT, FI_TRIGGER, FI_FENCE, 0}; *flag; flag++)
		IS(fi_broadcast(a.ep, room, 8, NULL, group, a.addr, FI_UINT8, *flag, NULL), -FI_EBADFLAGS);
	IS(fi_broadcast(a.ep, NULL, 8, NULL, group, a.addr, FI_UINT8, 0, NULL), -FI_EINVAL);
	IS(fi_allreduce(a.ep, NULL, 8, NULL, NULL, NULL, group, FI_UINT8, FI_SUM, 0, NULL), -FI_EINVAL);
	IS(fi_allreduce(a.ep, NULL, 8, NULL, room, NULL, group, FI_UINT8, FI_SUM, 0, NULL), -FI_EINVAL);
	IS(fi_reduce(a.ep, NULL, 8, NULL, room, NULL, group, b.addr, FI_UINT8, FI_SUM, 0, NULL), -FI_EINVAL);
	IS(fi_gather(a.ep, NULL, 8, NULL, room, NULL, group, b.addr, FI_UINT8, 0, NULL), -FI_EINVAL);
	IS(fi_scatter(a.ep, room, 8, NULL, NULL, NULL, group, b.addr, FI_UINT8, 0, NULL), -FI_EINVAL);
	CLOSE(joined[0]);
	CLOSE(joined[1]);
}

// What follows the last mapped page must not come from any other memory.
static void an_access_that_runs_into_a_hole_fails_alone(void)
{
	enum { MOST = 1 << 21 };
	struct fid_mr *mr;
	char *area = reserve(3 * MOST), *hole = area + MOST, *got = malloc(2 * MOST), *other = malloc(2 * MOST);
	memset(area, 'm', MOST);
	memset(other, 's', 2 * MOST);
	OK(mprotect(hole, MOST, PROT_NONE) | mprotect(hole + MOST, MOST, PROT_READ));
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR;
	open_pair(FI_EP_RDM, FI_TAGGED | FI_RMA | FI_ATOMIC);
	OK(fi_mr_reg(domain, NULL, SIZE_MAX, REMOTE, 0, 7, 0, &mr, NULL));
	for (size_t n = 8; n <= MOST; n *= 4) {
		OK(fi_read(a.ep, got, 2 * n, NULL, b.addr, (uintptr_t)other, 7, CONTEXT(1)));
		DONE(a, 1);
		memset(got, 0, 2 * n);
		OK(fi_read(a.ep, got, 2 * n, NULL, b.addr, (uintptr_t)hole - n, 7, CONTEXT(2)));
		FAILED(a, 2, FI_EACCES);
		IS(memchr(got, 's', 2 * n), NULL);
		OK(fi_write(a.ep, got, 2 * n, NULL, b.addr, (uintptr_t)hole - n, 7, CONTEXT(3)));
		FAILED(a, 3, FI_EACCES);
		OK(fi_write(a.ep, got, n, NULL, b.addr, (uintptr_t)hole + MOST, 7, CONTEXT(4)));
		FAILED(a, 4, FI_EACCES);
	}
	for (const uint64_t *at = (uint64_t[]){(uintptr_t)hole, (uintptr_t)hole + MOST, 1ULL << 50, (1ULL << 56) - 16, 0}; *at; at++) {
		for (int type = FI_INT8; type <= FI_DOUBLE_COMPLEX; type++) {
			OK(fi_fetch_atomic(a.ep, other, 1, NULL, got, NULL, b.addr, *at, 7, type, FI_SUM, CONTEXT(5)));
			FAILED(a, 5, FI_EACCES);
		}
	}
	exchange();
	CLOSE(mr);
}

// By then short messages pass in C, which counts nothing.
static void a_late_counter_counts_messages_on_a_busy_endpoint(void)
{
	struct end sender = {0};
	struct fid_cntr *counts[2];
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	open_domain(FI_EP_RDM, FI_TAGGED);
	open_cq(&a);
	OK(fi_endpoint(domain, info, &a.ep, NULL));
	OK(fi_ep_bind(a.ep, &av->fid, 0) || fi_ep_bind(a.ep, &a.cq->fid, FI_TRANSMIT | FI_RECV) || fi_enable(a.ep));
	a.addr = insert(&a.ep->fid);
	open_end(&sender, info);
	for (int i = 0; i < 2000; i++) {
		for (int j = 0; j < 2 && i == 1000; j++) {
			OK(fi_cntr_open(domain, &(struct fi_cntr_attr){0}, &counts[j], NULL));
			OK(fi_ep_bind(a.ep, &counts[j]->fid, j ? FI_RECV : FI_SEND));
		}
		OK(fi_trecv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, NULL) || fi_trecv(sender.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
		OK(fi_tinject(a.ep, NULL, 0, sender.addr, 1) || fi_tinject(sender.ep, NULL, 0, a.addr, 1));
		while (fi_cq_read(a.cq, &entry, 1) != 1) {}
		while (fi_cq_read(sender.cq, &entry, 1) != 1) {}
	}
	IS(fi_cntr_read(counts[0]), 1000);
	IS(fi_cntr_read(counts[1]), 1000);
	close_end(&a);
	close_end(&sender);
	CLOSE(counts[0]);
	CLOSE(counts[1]);
}

static void a_pointer_inside_a_structure_may_be_wild(void)
{
	struct fid_mr *mr;
	struct fid_cq *cq;
	uint64_t room[8] = {0};
	open_pair(FI_EP_RDM, FI_TAGGED | FI_RMA | FI_TRIGGER);
	OK(fi_mr_reg(domain, room, 8, REMOTE, 0, 7, 0, &mr, NULL));
	for (void **p = (void *[]){(void *)1, (void *)-1, NULL}; *p; p++) {
		IS(fi_mr_raw_attr(mr, room, (void *)room, *p, 0), -FI_EINVAL);
		IS(fi_mr_raw_attr(mr, room, *p, &(size_t){8}, 0), -FI_ETOOSMALL);
		OK(fi_mr_raw_attr(mr, *p, (void *)room, &(size_t){8}, 0));
		IS(fi_mr_map_raw(domain, 0, *p, 8, room, 0), -FI_EINVAL);
		IS(fi_mr_map_raw(domain, 0, (void *)room, 8, *p, 0), -FI_EINVAL);
		IS(fi_alias(&a.ep->fid, *p, FI_TRANSMIT), -FI_EINVAL);
		IS(fi_control(&domain->fid, FI_QUEUE_WORK, &(struct fi_deferred_work){.triggering_cntr = a.counter, .op.msg = *p}), -FI_EINVAL);
		IS(fi_cq_open(domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_SET, .wait_set = *p}, &cq, NULL), -FI_EINVAL);
		OK(fi_cq_open(domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_POLLFD, .wait_set = *p}, &cq, NULL));
		IS(fi_control(&cq->fid, FI_GETWAIT, &(struct fi_wait_pollfd){.nfds = 1, .fd = *p}), -FI_ETOOSMALL);
		CLOSE(cq);
		IS(fi_trywait(fabric, (struct fid **)p, 1), -FI_EINVAL);
		IS(fi_av_open(domain, &(struct fi_av_attr){.name = *p}, (void *)room, NULL), -FI_EINVAL);
		IS(fi_fabric(info->fabric_attr, *p, NULL), -FI_EINVAL);
		struct fi_deferred_work work = {.triggering_cntr = a.counter, .completion_cntr = *p, .op.msg = &(struct fi_op_msg){a.ep, {.desc = *p}}};
		IS(fi_control(&domain->fid, FI_QUEUE_WORK, &work), -FI_EINVAL);
		IS(fi_control(&domain->fid, FI_FLUSH_WORK, &(struct fi_deferred_work){.triggering_cntr = *p}), -FI_EINVAL);
	}
	CLOSE(mr);
}

static void a_pointer_inside_an_fi_info_may_be_wild(void)
{
	struct fid_ep *ep;
	struct fi_info *found;
	open_pair(FI_EP_RDM, FI_TAGGED);
	void **fields[] = {
		&info->src_addr, &info->dest_addr, (void **)&info->domain_attr->name, (void **)&info->fabric_attr->name, (void **)&info->tx_attr,
		(void **)&info->rx_attr, (void **)&info->ep_attr, (void **)&info->domain_attr, (void **)&info->fabric_attr,
	};
	for (void **p = (void *[]){(void *)1, (void *)-1, NULL}; *p; p++) {
		for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
			void *kept = *fields[i];
			*fields[i] = *p;
			IS(fi_endpoint(domain, info, &ep, NULL), -FI_EINVAL);
			IS(fi_scalable_ep(domain, info, &ep, NULL), -FI_EINVAL);
			IS(fi_passive_ep(fabric, info, (void *)&ep, NULL), -FI_EINVAL);
			*fields[i] = kept;
		}
		hints->handle = *p; // libfabric's layers follow the other pointers of hints themselves
		OK(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &found));
		IS(found->handle, NULL);
		fi_freeinfo(found);
		hints->handle = NULL;
	}
	exchange();
}

static void deferred_work_ignores_the_flags_that_a_call_does(void)
{
	open_pair(FI_EP_RDM, FI_MSG | FI_TRIGGER);
	struct fi_op_msg receive = {b.ep, {.addr = FI_ADDR_UNSPEC}, FI_COMPLETION | FI_RECV | FI_MSG | FI_DELIVERY_COMPLETE};
	struct fi_op_msg send = {a.ep, {.addr = b.addr}, FI_SEND | FI_MSG};
	struct fi_deferred_work work[] = {
		{.triggering_cntr = b.counter, .op_type = FI_OP_RECV, .op.msg = &receive},
		{.triggering_cntr = b.counter, .op_type = FI_OP_SEND, .op.msg = &send},
	};
	OK(fi_control(&domain->fid, FI_QUEUE_WORK, &work[0]));
	OK(fi_control(&domain->fid, FI_QUEUE_WORK, &work[1]));
	DONE(b, &work[0].context);
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(any_call_may_be_made_on_any_kind_of_endpoint), CASE(sizes_of_queues_allocate_nothing), CASE(a_vast_buffer_is_never_copied_whole),
		CASE(a_collective_needs_the_buffers_that_it_uses), CASE(an_access_that_runs_into_a_hole_fails_alone),
		CASE(a_late_counter_counts_messages_on_a_busy_endpoint), CASE(a_pointer_inside_a_structure_may_be_wild),
		CASE(deferred_work_ignores_the_flags_that_a_call_does), CASE(a_pointer_inside_an_fi_info_may_be_wild),
		CASE(a_collective_that_cannot_have_its_scratch_space_fails),
	};
	return run(cases, sizeof cases / sizeof *cases, argc, argv);
}
