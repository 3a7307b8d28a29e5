// Calls in the orders, and with the flags and the arguments, that libfabric's own providers put up with.
#include "rig.h"

#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)

// MPICH's dynamic windows and Sandia OpenSHMEM register so.
static void a_region_may_cover_every_address(void)
{
	static uint64_t target;
	uint64_t value = 42, old, base;
	struct fid_mr *mr;
	open_pair(FI_EP_RDM, FI_RMA | FI_ATOMIC);
	for (int shift = 0; shift < 3; shift++) {
		uintptr_t start = (uintptr_t[]){0, 8, 1 << 16}[shift], at = (uintptr_t)&target - start;
		OK(fi_mr_reg(domain, (void *)start, SIZE_MAX - start, REMOTE, 0, 7, 0, &mr, NULL));
		OK(fi_mr_raw_attr(mr, &base, (uint8_t *)&old, &(size_t){8}, 0));
		IS(base, 0);
		target = 0;
		OK(fi_write(a.ep, &value, 8, NULL, b.addr, at, 7, CONTEXT(1)));
		DONE(a, 1);
		OK(fi_fetch_atomic(a.ep, &value, 1, NULL, &old, NULL, b.addr, at, 7, FI_UINT64, FI_SUM, CONTEXT(2)));
		DONE(a, 2);
		IS(old, 42);
		IS(target, 84);

		enum { LONG = 1 << 20 };
		char *from = malloc(LONG), *to = calloc(1, LONG);
		memset(from, 'a' + shift, LONG);
		OK(fi_read(a.ep, to, LONG, NULL, b.addr, (uintptr_t)from - start, 7, CONTEXT(3)));
		DONE(a, 3);
		OK(memcmp(from, to, LONG));

		const uint64_t holes[] = {0, 8192, 1ULL << 50, 1ULL << 60, -16ULL};
		for (size_t i = 0; i < sizeof holes / sizeof *holes; i++) {
			OK(fi_write(a.ep, &value, 8, NULL, b.addr, holes[i], 7, CONTEXT(4)));
			FAILED(a, 4, FI_EACCES);
			OK(fi_read(a.ep, to, LONG, NULL, b.addr, holes[i], 7, CONTEXT(5)));
			FAILED(a, 5, FI_EACCES);
		}
		CLOSE(mr);
	}
}

static void counters_and_queues_may_be_bound_late(void)
{
	static char target[8];
	struct fid_cntr *reads, *written;
	struct fid_mr *mr;
	open_pair(FI_EP_RDM, FI_RMA);
	OK(fi_mr_reg(domain, target, 8, REMOTE, 0, 7, 0, &mr, NULL));
	OK(fi_write(a.ep, "early", 5, NULL, b.addr, 0, 7, CONTEXT(1)));
	DONE(a, 1);
	OK(fi_cntr_open(domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &reads, NULL));
	OK(fi_cntr_open(domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &written, NULL));
	OK(fi_ep_bind(a.ep, &reads->fid, FI_READ));
	OK(fi_ep_bind(b.ep, &written->fid, FI_REMOTE_WRITE));
	OK(fi_write(a.ep, "late", 4, NULL, b.addr, 0, 7, CONTEXT(2)));
	DONE(a, 2);
	OK(fi_read(a.ep, (char[8]){0}, 8, NULL, b.addr, 0, 7, CONTEXT(3)));
	DONE(a, 3);
	IS(fi_cntr_read(reads), 1);
	IS(fi_cntr_read(written), 1);

	struct fid_ep *counted;
	OK(fi_endpoint(domain, info, &counted, NULL));
	OK(fi_ep_bind(counted, &av->fid, 0));
	OK(fi_ep_bind(counted, &reads->fid, FI_WRITE));
	OK(fi_enable(counted));
	OK(fi_ep_bind(counted, &a.cq->fid, FI_TRANSMIT));
	OK(fi_write(counted, "last", 4, NULL, b.addr, 0, 7, CONTEXT(4)));

	// Sandia OpenSHMEM adds a shared context too. What is outstanding counts against its size.
	struct fid_stx *shared;
	OK(fi_stx_context(domain, &(struct fi_tx_attr){.size = 1}, &shared, NULL));
	OK(fi_ep_bind(counted, &shared->fid, 0));
	IS(fi_write(counted, "more", 4, NULL, b.addr, 0, 7, CONTEXT(5)), -FI_EAGAIN);
	DONE(a, 4);
	OK(fi_write(counted, "more", 4, NULL, b.addr, 0, 7, CONTEXT(5)));
	DONE(a, 5);
	IS(fi_cntr_read(reads), 3);
	CLOSE(shared); // in its order
	CLOSE(counted);
	CLOSE(mr);
	close_end(&a);
	close_end(&b);
	CLOSE(reads);
	CLOSE(written);
}

// Sandia OpenSHMEM sleeps on this counter until a peer's swap hands it a lock.
static void a_regions_writes_include_atomics_that_fetch(void)
{
	static uint32_t lock;
	uint32_t old;
	struct fid_cntr *written;
	struct fid_mr *mr;
	open_pair(FI_EP_RDM, FI_ATOMIC | FI_RMA_EVENT);
	OK(fi_cntr_open(domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &written, NULL));
	OK(fi_mr_reg(domain, &lock, 4, REMOTE, 0, 7, 0, &mr, NULL));
	OK(fi_mr_bind(mr, &written->fid, FI_REMOTE_WRITE));
	OK(fi_fetch_atomic(a.ep, NULL, 1, NULL, &old, NULL, b.addr, 0, 7, FI_UINT32, FI_ATOMIC_READ, CONTEXT(1)));
	DONE(a, 1);
	OK(fi_fetch_atomic(a.ep, &(uint32_t){5}, 1, NULL, &old, NULL, b.addr, 0, 7, FI_UINT32, FI_ATOMIC_WRITE, CONTEXT(2)));
	DONE(a, 2);
	IS(fi_cntr_read(written), 1);
	IS(lock, 5);
	CLOSE(mr);
	CLOSE(written);
}

static void flags_that_mean_nothing_are_ignored(void)
{
	char got[8] = "";
	struct fid_mr *mr;
	hints->rx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
	hints->ep_attr->max_msg_size = SIZE_MAX;
	hints->rx_attr->iov_limit = 1024;
	open_pair(FI_EP_RDM, FI_TAGGED | FI_RMA);
	IS(info->rx_attr->iov_limit, 1024);
	IS(info->tx_attr->iov_limit, 4);
	struct fi_msg m = {&(struct iovec){got, 8}, NULL, 1, FI_ADDR_UNSPEC, CONTEXT(1)};
	OK(fi_recvmsg(b.ep, &m, FI_RECV | FI_MSG | FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE | FI_INJECT));
	m = (struct fi_msg){&(struct iovec){"flags", 5}, NULL, 1, b.addr, CONTEXT(2)};
	OK(fi_sendmsg(a.ep, &m, FI_SEND | FI_MULTI_RECV | FI_FENCE));
	DONE(a, 2);
	DONE(b, 1);
	SAME(got, "flags");
	OK(fi_recv(b.ep, NULL, 1024, NULL, FI_ADDR_UNSPEC, CONTEXT(3)));
	OK(fi_inject(a.ep, "lost", 4, b.addr));
	FAILED(b, 3, FI_ETRUNC);
	IS(fi_sendmsg(a.ep, &m, FI_COMMIT_COMPLETE), -FI_EBADFLAGS); // a promise is never ignored
	OK(fi_mr_reg(domain, got, 8, FI_RMA | FI_TAGGED | REMOTE, 0, 7, FI_RMA_EVENT, &mr, NULL));
	CLOSE(mr);
}

static void arguments_that_the_manual_ignores_may_be_anything(void)
{
	static char room[8];
	struct fid_mr *mr;
	hints->src_addr = memset(malloc(16), 0xee, 16); // FI_SOURCE takes its place
	hints->src_addrlen = 16;
	open_pair(FI_EP_RDM, FI_TAGGED);
	OK(fi_mr_regattr(domain, &(struct fi_mr_attr){.mr_iov = &(struct iovec){room, 8}, .iov_count = 1, .iface = 99}, 0, &mr));
	CLOSE(mr);
	struct fi_msg_tagged m = {(void *)1, (void *)1, SIZE_MAX, FI_ADDR_UNSPEC, 5, 0, CONTEXT(1)};
	OK(fi_trecvmsg(b.ep, &m, FI_PEEK | FI_DISCARD));
	FAILED(b, 1, FI_ENOMSG);

	struct fid_ep *scalable, *context;
	struct fi_tx_attr attr = {.op_flags = FI_SEND | FI_COMPLETION};
	OK(fi_scalable_ep(domain, info, &scalable, NULL));
	OK(fi_tx_context(scalable, 0, &attr, &context, NULL));
	IS(attr.inject_size, info->tx_attr->inject_size);
	CLOSE(context);
	CLOSE(scalable);
}

static void the_narrow_capabilities_of_version_2_are_granted(void)
{
	const uint64_t tagged_directed = 1ULL << 45, tagged_multi = 1ULL << 46, exact_directed = 1ULL << 48;
	open_pair(FI_EP_RDM, FI_TAGGED | tagged_directed | tagged_multi | exact_directed);
	IS(~info->caps & (tagged_directed | tagged_multi | exact_directed), 0);
	OK(fi_trecv(b.ep, NULL, 0, NULL, b.addr, 5, 0, CONTEXT(1)));
	OK(fi_trecv(b.ep, NULL, 0, NULL, a.addr, 5, 0, CONTEXT(2)));
	OK(fi_tinject(a.ep, NULL, 0, b.addr, 5));
	DONE(b, 2);
}

#define BAD(call) IS(call, -FI_EINVAL)

static void no_length_or_pointer_is_fatal(void)
{
	static uint64_t room[64];
	void *wild[] = {NULL, (void *)1, (void *)4095, (void *)-1};
	const size_t huge[] = {SIZE_MAX, SIZE_MAX / 2 + 1, SIZE_MAX / 2, SIZE_MAX / 8 + 1};
	struct fid_mr *mr;
	open_pair(FI_EP_RDM, FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_TRIGGER);
	for (int i = 0; i < 4; i++) {
		void *p = wild[i];
		size_t n = huge[i], len = 8;
		BAD(fi_send(a.ep, p, 8, NULL, b.addr, NULL));
		BAD(fi_send(a.ep, room, n, NULL, b.addr, NULL));
		BAD(fi_tinject(a.ep, p, 8, b.addr, 0));
		BAD(fi_tinject(a.ep, room, n, b.addr, 0));
		BAD(fi_trecv(b.ep, p ? p : wild[1], 8, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
		BAD(fi_recv(b.ep, room, n, NULL, FI_ADDR_UNSPEC, NULL));
		BAD(fi_sendv(a.ep, p, NULL, 1, b.addr, NULL));
		BAD(fi_sendv(a.ep, &(struct iovec){p, 8}, NULL, 1, b.addr, NULL));
		BAD(fi_writev(a.ep, (void *)room, NULL, n, b.addr, 0, 0, NULL));
		BAD(fi_readv(a.ep, p, NULL, 1, b.addr, 0, 0, NULL));
		BAD(fi_read(a.ep, room, n, NULL, b.addr, 0, 0, NULL));
		BAD(fi_inject_write(a.ep, p, 8, b.addr, 0, 0));
		BAD(fi_sendmsg(a.ep, p, 0));
		BAD(fi_trecvmsg(a.ep, p, 0));
		BAD(fi_writemsg(a.ep, p, 0));
		BAD(fi_atomicmsg(a.ep, p, 0));
		BAD(fi_sendmsg(a.ep, &(struct fi_msg){.addr = b.addr, .context = p}, FI_TRIGGER));
		BAD(fi_atomic(a.ep, room, n, NULL, b.addr, 0, 0, FI_UINT64, FI_SUM, NULL));
		BAD(fi_fetch_atomic(a.ep, room, 1, NULL, p, NULL, b.addr, 0, 0, FI_UINT64, FI_SUM, NULL));
		BAD(fi_compare_atomic(a.ep, room, 1, NULL, p, NULL, room, NULL, b.addr, 0, 0, FI_UINT64, FI_CSWAP, NULL));
		BAD(fi_mr_regv(domain, p, 1, REMOTE, 0, 0, 0, &mr, NULL));
		BAD(fi_mr_regv(domain, (struct iovec[]){{room, 8}, {room, n}}, 2, REMOTE, 0, 0, 0, &mr, NULL));
		BAD(fi_mr_reg(domain, p, 1, REMOTE, 0, 0, 0, &mr, NULL));
		BAD(fi_mr_reg(domain, room, 8, REMOTE, 0, 0, 0, p, NULL));
		BAD(fi_mr_regattr(domain, p, 0, &mr));
		BAD(fi_av_insert(av, p, 1, NULL, 0, NULL));
		BAD(fi_av_insert(av, room, n, NULL, 0, NULL));
		BAD(fi_av_insertsym(av, "127.0.0.1", n, "1", 2, NULL, 0, NULL));
		BAD(fi_av_remove(av, room, n, 0));
		BAD(fi_av_lookup(av, a.addr, room, p));
		BAD(fi_getname(&a.ep->fid, room, p));
		BAD(fi_cq_read(a.cq, p, 1));
		BAD(fi_cq_readerr(a.cq, p, 0));
		BAD(fi_cq_open(domain, p, (void *)room, NULL));
		BAD(fi_av_open(domain, p, (void *)room, NULL));
		BAD(fi_cntr_open(domain, p, (void *)room, NULL));
		BAD(fi_eq_open(fabric, p, (void *)room, NULL));
		BAD(fi_endpoint(domain, p, (void *)room, NULL));
		BAD(fi_eq_read(eq, p, room, 64, 0));
		BAD(fi_trywait(fabric, p, 1));
		BAD(fi_control(&a.cq->fid, FI_GETWAIT, p));
		BAD(fi_ep_bind(a.ep, p, 0));
		BAD(fi_setopt(&a.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, p, 8));
		IS(fi_getname(&a.ep->fid, p, &len), -FI_ETOOSMALL);
		IS(fi_eq_write(eq, 0, room, n, 0), -FI_EMSGSIZE);

		// Room that is too large does no harm, and an empty buffer may be anywhere.
		IS(fi_cq_read(a.cq, room, n), -FI_EAGAIN);
		OK(fi_getname(&a.ep->fid, room, &n));
		IS(n, sizeof(struct sockaddr_in));
		OK(fi_recvv(b.ep, p, NULL, 0, FI_ADDR_UNSPEC, CONTEXT(1)));
		OK(fi_send(a.ep, p, 0, NULL, b.addr, CONTEXT(2)));
		DONE(a, 2);
		DONE(b, 1);

		struct fid_cq *cq;
		if (!fi_cq_open(domain, &(struct fi_cq_attr){.size = huge[i]}, &cq, NULL))
			CLOSE(cq);
		struct fi_info *other, *asked = fi_dupinfo(hints);
		asked->ep_attr->auth_key = malloc(16);
		asked->ep_attr->auth_key_size = huge[i];
		IS(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, asked, &other) < 0, 1); // libfabric may refuse it first
		fi_freeinfo(asked);
	}
}

static void exchange(void)
{
	OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
	OK(fi_inject(a.ep, NULL, 0, b.addr));
	DONE(b, 1);
}

static int set_user_id(fi_addr_t addr, fi_addr_t id)
{
	struct later { size_t size; void *older[9]; int (*set_user_id)(struct fid_av *, fi_addr_t, fi_addr_t, uint64_t); } *ops = (void *)av->ops;
	IS(ops->size, sizeof *ops);
	return ops->set_user_id(av, addr, id, 0);
}

static void a_source_is_the_users_id(void)
{
	struct sockaddr_in name;
	open_domain(FI_EP_RDM, FI_MSG | FI_SOURCE | FI_SOURCE_ERR | FI_AV_USER_ID);
	CLOSE(av);
	OK(fi_av_open(domain, &(struct fi_av_attr){.flags = FI_AV_USER_ID}, &av, NULL));
	open_end(&a, info);
	open_end(&b, info);
	exchange();
	IS(source, FI_ADDR_NOTAVAIL); // and yet it is no stranger
	OK(set_user_id(a.addr, 0xabcdef0123));
	exchange();
	IS(source, 0xabcdef0123);
	BAD(set_user_id(99, 1));

	fi_addr_t id = 77;
	OK(fi_getname(&a.ep->fid, &name, &(size_t){sizeof name}));
	OK(fi_av_remove(av, &a.addr, 1, 0));
	IS(fi_av_insert(av, &name, 1, &id, FI_AV_USER_ID, NULL), 1);
	IS(id, a.addr);
	exchange();
	IS(source, 77);
}

static void a_peer_behind_a_firewall_is_answered_and_never_dialled(void)
{
	struct sockaddr_in name;
	int behind = -1;
	setenv("FI_TCP_FIREWALL_ADDR", "1", 1);
	open_pair(FI_EP_RDM, FI_MSG);
	OK(fi_getopt(&a.ep->fid, FI_OPT_ENDPOINT, OPT_FIREWALL_ADDR, &behind, &(size_t){sizeof behind}));
	IS(behind, 1);
	OK(fi_getname(&a.ep->fid, &name, &(size_t){sizeof name}));
	OK(fi_av_remove(av, &a.addr, 1, 0));
	IS(fi_av_insert(av, &name, 1, &a.addr, FIREWALL_ADDR, NULL), 1);
	OK(fi_recv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CONTEXT(2)));
	OK(fi_send(b.ep, NULL, 0, NULL, a.addr, CONTEXT(3)));
	FAILED(b, 3, EFIREWALLADDR);
	exchange();
	OK(fi_send(b.ep, NULL, 0, NULL, a.addr, CONTEXT(4)));
	DONE(b, 4);
	DONE(a, 2);
}

static void floats_of_16_bits_are_added(void)
{
	static uint16_t target[2] = {0x3e00, 0x3fc0}; // 1.5 in each format
	uint16_t old;
	struct fid_mr *mr;
	struct fi_atomic_attr attr;
	open_pair(FI_EP_RDM, FI_ATOMIC);
	OK(fi_query_atomic(domain, (int)BFLOAT16, FI_SUM, &attr, 0));
	IS(attr.size, 2);
	IS(fi_query_atomic(domain, (int)FLOAT16, FI_BOR, &attr, 0), -FI_EOPNOTSUPP);
	OK(fi_mr_reg(domain, target, sizeof target, REMOTE, 0, 7, 0, &mr, NULL));
	OK(fi_inject_atomic(a.ep, &(uint16_t){0x4000}, 1, b.addr, 0, 7, (int)FLOAT16, FI_SUM)); // 2 in both
	OK(fi_cntr_wait(a.counter, 1, PATIENCE));
	OK(fi_fetch_atomic(a.ep, &(uint16_t){0x4000}, 1, NULL, &old, NULL, b.addr, 2, 7, (int)BFLOAT16, FI_SUM, CONTEXT(1)));
	DONE(a, 1);
	IS(old, 0x3fc0);
	IS(target[0], 0x4300);
	IS(target[1], 0x4060);
	CLOSE(mr);
}

static void a_message_that_does_not_fit_releases_the_buffer_apart(void)
{
	static char first[100], second[100], message[70];
	open_pair(FI_EP_RDM, FI_MSG);
	OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){8}, sizeof(size_t)));
	OK(fi_recvmsg(b.ep, &(struct fi_msg){&(struct iovec){first, 100}, NULL, 1, FI_ADDR_UNSPEC, CONTEXT(1)}, FI_MULTI_RECV));
	OK(fi_recv(b.ep, second, 100, NULL, FI_ADDR_UNSPEC, CONTEXT(2)));
	OK(fi_inject(a.ep, message, 70, b.addr));
	OK(fi_inject(a.ep, message, 70, b.addr));
	DONE(b, 1);
	IS(entry.flags, FI_MSG | FI_RECV);
	DONE(b, 1);
	IS(entry.flags, FI_MULTI_RECV);
	DONE(b, 2);
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(a_region_may_cover_every_address), CASE(counters_and_queues_may_be_bound_late), CASE(flags_that_mean_nothing_are_ignored),
		CASE(no_length_or_pointer_is_fatal), CASE(a_source_is_the_users_id), CASE(a_peer_behind_a_firewall_is_answered_and_never_dialled),
		CASE(arguments_that_the_manual_ignores_may_be_anything), CASE(the_narrow_capabilities_of_version_2_are_granted),
		CASE(a_regions_writes_include_atomics_that_fetch),
		CASE(floats_of_16_bits_are_added), CASE(a_message_that_does_not_fit_releases_the_buffer_apart),
	};
	return run(cases, sizeof cases / sizeof *cases, argc, argv);
}
