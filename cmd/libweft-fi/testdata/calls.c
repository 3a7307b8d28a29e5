// Calls the plug-in through libfabric. With the name of a case it runs that, and
// without one it lists them.
#include "rig.h"

static void entries_are_whole_and_never_layered(void)
{
	OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	for (struct fi_info *i = info; i; i = i->next) {
		OK(strcmp(i->fabric_attr->prov_name, "weft"));
		struct fi_info *copy = fi_dupinfo(i), *again;
		OK(strcmp(copy->nic->device_attr->name, i->domain_attr->name));
		IS(!strstr(fi_tostr(copy, FI_TYPE_INFO), "mtu: "), 0);
		OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, copy, &again));
		IS(again->caps, i->caps);
		fi_freeinfo(again);
		fi_freeinfo(copy);
	}
	hints->caps = FI_RMA | FI_RMA_PMEM;
	IS(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &(struct fi_info *){NULL}), -FI_ENODATA);
}

static void every_form_of_message_arrives(void)
{
	open_pair(FI_EP_RDM, FI_MSG | FI_TAGGED | FI_SOURCE | FI_DIRECTED_RECV);
	char in[8];
	struct iovec parts[] = {{"ab", 2}, {"", 0}, {"c", 1}, {"d", 1}, {"e", 1}}, into[] = {{in, 1}, {in + 1, 7}};
	for (int form = 0; form < 12; form++) {
		struct fi_msg m = {parts, NULL, 5, b.addr, CONTEXT(1), 9}, r = {into, NULL, 2, a.addr, CONTEXT(2)};
		struct fi_msg_tagged tm = {parts, NULL, 5, b.addr, 7, 0, CONTEXT(1), 9}, tr = {into, NULL, 2, a.addr, 4, 3, CONTEXT(2)};
		memset(in, 0, sizeof in);
		switch (form / 2) {
		case 0: OK(fi_recv(b.ep, in, 8, NULL, a.addr, CONTEXT(2))); break;
		case 1: OK(fi_recvv(b.ep, into, NULL, 2, a.addr, CONTEXT(2))); break;
		case 2: OK(fi_recvmsg(b.ep, &r, 0)); break;
		case 3: OK(fi_trecv(b.ep, in, 8, NULL, a.addr, 4, 3, CONTEXT(2))); break;
		case 4: OK(fi_trecvv(b.ep, into, NULL, 2, a.addr, 4, 3, CONTEXT(2))); break;
		case 5: OK(fi_trecvmsg(b.ep, &tr, 0)); break;
		}
		switch (form) {
		case 0: OK(fi_send(a.ep, "abcde", 5, NULL, b.addr, CONTEXT(1))); break;
		case 1: OK(fi_senddata(a.ep, "abcde", 5, NULL, 9, b.addr, CONTEXT(1))); break;
		case 2: OK(fi_sendv(a.ep, parts, NULL, 5, b.addr, CONTEXT(1))); break;
		case 3: OK(fi_sendmsg(a.ep, &m, FI_REMOTE_CQ_DATA)); break;
		case 4: OK(fi_inject(a.ep, "abcde", 5, b.addr)); break;
		case 5: OK(fi_injectdata(a.ep, "abcde", 5, 9, b.addr)); break;
		case 6: OK(fi_tsend(a.ep, "abcde", 5, NULL, b.addr, 7, CONTEXT(1))); break;
		case 7: OK(fi_tsenddata(a.ep, "abcde", 5, NULL, 9, b.addr, 7, CONTEXT(1))); break;
		case 8: OK(fi_tsendv(a.ep, parts, NULL, 5, b.addr, 7, CONTEXT(1))); break;
		case 9: OK(fi_tsendmsg(a.ep, &tm, FI_REMOTE_CQ_DATA)); break;
		case 10: OK(fi_tinject(a.ep, "abcde", 5, b.addr, 7)); break;
		case 11: OK(fi_tinjectdata(a.ep, "abcde", 5, 9, b.addr, 7)); break;
		}
		DONE(b, 2);
		SAME(in, "abcde");
		IS(entry.len, 5);
		IS(source, a.addr);
		IS(entry.flags, FI_RECV | (form < 6 ? FI_MSG : FI_TAGGED) | (form % 2 ? FI_REMOTE_CQ_DATA : 0));
		IS(entry.tag, form < 6 ? 0 : 7);
		IS(entry.data, form % 2 * 9);
		if (form % 6 < 4)
			DONE(a, 1);
		IS(fi_cq_read(a.cq, &entry, 1), -FI_EAGAIN);
	}
	OK(fi_cntr_wait(a.counter, 12, PATIENCE));
}

static void each_format_fills_only_its_own_entries(void)
{
	enum { COUNT = 19 };
	open_domain(FI_EP_RDM, FI_MSG);
	const int words[] = {[FI_CQ_FORMAT_CONTEXT] = 1, [FI_CQ_FORMAT_MSG] = 3, [FI_CQ_FORMAT_DATA] = 5, [FI_CQ_FORMAT_TAGGED] = 6};
	for (int format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_TAGGED; format++) {
		OK(fi_cq_open(domain, &(struct fi_cq_attr){.format = format}, &a.cq, NULL));
		OK(fi_endpoint(domain, info, &a.ep, NULL));
		OK(fi_ep_bind(a.ep, &a.cq->fid, FI_TRANSMIT | FI_RECV) | fi_ep_bind(a.ep, &av->fid, 0) | fi_enable(a.ep));
		fi_addr_t self = insert(&a.ep->fid);
		for (int i = 1; i <= COUNT + 1; i++)
			OK(fi_recv(a.ep, NULL, 0, NULL, 0, CONTEXT(i)) | fi_inject(a.ep, NULL, 0, self));
		uint64_t got[6 * COUNT + 1] = {0};
		for (int n = 0; n < COUNT;) {
			int more = fi_cq_read(a.cq, got + n * words[format], COUNT - n);
			n += more == -FI_EAGAIN ? 0 : more;
		}
		for (int i = 0; i <= COUNT; i++)
			IS(got[i * words[format]], i < COUNT ? i + 1 : 0);
		close_end(&a);
	}
}

static void failures_have_their_code_and_reason(void)
{
	open_pair(FI_EP_RDM, FI_TAGGED);
	char in[2], text[8];
	struct fi_msg_tagged peek = {.msg_iov = &(struct iovec){in, 2}, .iov_count = 1, .tag = 7, .context = CONTEXT(3)};
	OK(fi_trecvmsg(b.ep, &peek, FI_PEEK | FI_CLAIM));
	FAILED(b, 3, FI_ENOMSG);
	OK(fi_tsendmsg(a.ep, &(struct fi_msg_tagged){&(struct iovec){"abcde", 5}, NULL, 1, b.addr, 7}, FI_TRANSMIT_COMPLETE));
	DONE(a, 0);
	OK(fi_trecvmsg(b.ep, &peek, FI_PEEK | FI_CLAIM));
	DONE(b, 3);
	OK(fi_trecvmsg(b.ep, &peek, FI_CLAIM));
	FAILED(b, 3, FI_ETRUNC);
	IS(failure.olen, 3);
	IS(!strstr(fi_cq_strerror(b.cq, failure.prov_errno, failure.err_data, NULL, 0), "trecv with 127.0.0.1:"), 0);
	OK(strcmp(fi_cq_strerror(b.cq, failure.prov_errno, failure.err_data, text, sizeof text), "trecv w"));

	OK(fi_trecv(b.ep, in, 2, NULL, 0, 8, 0, CONTEXT(4)));
	OK(fi_cancel(&b.ep->fid, CONTEXT(4)));
	FAILED(b, 4, FI_ECANCELED);
	IS(fi_tinject(a.ep, in, 2, 99, 0), -FI_EINVAL);
	IS(fi_tsendv(a.ep, NULL, NULL, 3, b.addr, 0, NULL), -FI_EINVAL);
	IS(fi_ep_bind(a.ep, &info->nic->fid, 0), -FI_EINVAL);
}

static void a_strangers_address_comes_with_its_message(void)
{
	open_pair(FI_EP_RDM, FI_MSG | FI_SOURCE | FI_SOURCE_ERR);
	OK(fi_av_remove(av, &a.addr, 1, 0));
	OK(fi_recv(b.ep, NULL, 0, NULL, 0, NULL) | fi_inject(a.ep, NULL, 0, b.addr));
	IS(fi_cq_sread(b.cq, &entry, 1, NULL, PATIENCE), -FI_EAVAIL);
	struct fi_cq_err_entry room[2] = {0};
	IS(fi_cq_readerr(b.cq, room, 0), 1);
	IS(room->err, FI_EADDRNOTAVAIL);
	struct sockaddr_in name;
	OK(fi_getname(&a.ep->fid, &name, &(size_t){sizeof name}));
	OK(memcmp(&name, room->err_data, sizeof name));
}

static void one_buffer_takes_many_messages(void)
{
	open_pair(FI_EP_DGRAM, FI_MSG | FI_MULTI_RECV);
	char in[16];
	size_t least = 9, got;
	OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
	OK(fi_getopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &got, &(size_t){sizeof got}));
	IS(got, least);
	OK(fi_control(&b.ep->fid, FI_SETOPSFLAG, &(uint64_t){FI_RECV | FI_MULTI_RECV}));
	OK(fi_recv(b.ep, in, sizeof in, NULL, 0, CONTEXT(1)));
	OK(fi_inject(a.ep, "one", 3, b.addr) | fi_inject(a.ep, "three", 5, b.addr));
	DONE(b, 1);
	SAME(entry.buf, "one");
	DONE(b, 1);
	SAME(entry.buf, "three");
	IS(entry.flags & FI_MULTI_RECV, FI_MULTI_RECV);
}

static struct fid_mr *expose(void *memory, size_t size)
{
	struct fid_mr *mr;
	struct fi_mr_attr attr = {.mr_iov = &(struct iovec){memory, size}, .iov_count = 1, .access = FI_REMOTE_READ | FI_REMOTE_WRITE, .requested_key = 5};
	OK(fi_mr_regattr(domain, &attr, 0, &mr));
	IS(fi_mr_key(mr), 5);
	IS(fi_mr_reg(domain, memory, size, FI_REMOTE_READ, 0, 5, 0, &mr, NULL), -FI_ENOKEY);
	return mr;
}

static void every_form_of_remote_access_lands(void)
{
	hints->tx_attr->msg_order = FI_ORDER_RAW;
	open_pair(FI_EP_RDM, FI_RMA | FI_RMA_EVENT);
	char memory[12] = "", back[12];
	struct fid_mr *mr = expose(memory, sizeof memory);
	OK(fi_mr_bind(mr, &b.counter->fid, FI_REMOTE_WRITE) | fi_mr_enable(mr));
	struct iovec two[] = {{"c", 1}, {"d", 1}};
	struct fi_rma_iov apart[] = {{5, 1, 5}, {4, 1, 5}};
	OK(fi_write(a.ep, "ab", 2, NULL, b.addr, 0, 5, CONTEXT(1)));
	DONE(a, 1);
	OK(fi_writev(a.ep, two, NULL, 2, b.addr, 2, 5, CONTEXT(2)));
	DONE(a, 2);
	OK(fi_writemsg(a.ep, &(struct fi_msg_rma){two, NULL, 2, b.addr, apart, 2, CONTEXT(3)}, 0));
	DONE(a, 3);
	OK(fi_writedata(a.ep, "ef", 2, NULL, 77, b.addr, 6, 5, CONTEXT(4)));
	DONE(a, 4);
	DONE(b, 0);
	IS(entry.data, 77);
	OK(fi_inject_write(a.ep, "gh", 2, b.addr, 8, 5) | fi_inject_writedata(a.ep, "ij", 2, 78, b.addr, 10, 5));
	DONE(b, 0);
	IS(entry.data, 78);
	OK(fi_cntr_wait(b.counter, 6, PATIENCE));

	OK(fi_read(a.ep, back, 4, NULL, b.addr, 0, 5, CONTEXT(5)));
	DONE(a, 5);
	OK(fi_readv(a.ep, (struct iovec[]){{back + 4, 1}, {back + 5, 3}}, NULL, 2, b.addr, 4, 5, CONTEXT(6)));
	DONE(a, 6);
	OK(fi_readmsg(a.ep, &(struct fi_msg_rma){&(struct iovec){back + 8, 4}, NULL, 1, b.addr, &(struct fi_rma_iov){8, 4, 5}, 1, CONTEXT(7)}, 0));
	DONE(a, 7);
	SAME(back, "abcddcefghij");
	CLOSE(mr);
	OK(fi_read(a.ep, back, 4, NULL, b.addr, 0, 5, CONTEXT(8)));
	FAILED(a, 8, FI_EACCES);
}

static void every_form_of_atomic_acts(void)
{
	hints->tx_attr->msg_order = FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAW;
	open_pair(FI_EP_RDM, FI_ATOMIC);
	int32_t memory[2] = {0}, add[] = {1, 10}, old[2], seen[2], next[2];
	struct fid_mr *mr = expose(memory, sizeof memory);
	struct fi_ioc adds[] = {{add, 1}, {add + 1, 1}}, olds[] = {{old, 1}, {old + 1, 1}}, seens = {seen, 2}, nexts = {next, 2};
	struct fi_msg_atomic m = {adds, NULL, 2, b.addr, &(struct fi_rma_ioc){0, 2, 5}, 1, FI_INT32, FI_SUM, CONTEXT(1)}, swap = m;
	swap.msg_iov = &nexts, swap.iov_count = 1, swap.op = FI_CSWAP;
	OK(fi_inject_atomic(a.ep, add, 2, b.addr, 0, 5, FI_INT32, FI_SUM));
	for (int n = 1; n < 10; n++) {
		seen[0] = n, seen[1] = 10 * n, next[0] = n + 1, next[1] = 10 * n + 10;
		switch (n) {
		case 1: OK(fi_atomic(a.ep, add, 2, NULL, b.addr, 0, 5, FI_INT32, FI_SUM, CONTEXT(1))); break;
		case 2: OK(fi_atomicv(a.ep, adds, NULL, 2, b.addr, 0, 5, FI_INT32, FI_SUM, CONTEXT(1))); break;
		case 3: OK(fi_atomicmsg(a.ep, &m, 0)); break;
		case 4: OK(fi_fetch_atomic(a.ep, add, 2, NULL, old, NULL, b.addr, 0, 5, FI_INT32, FI_SUM, CONTEXT(1))); break;
		case 5: OK(fi_fetch_atomicv(a.ep, adds, NULL, 2, olds, NULL, 2, b.addr, 0, 5, FI_INT32, FI_SUM, CONTEXT(1))); break;
		case 6: OK(fi_fetch_atomicmsg(a.ep, &m, olds, NULL, 2, 0)); break;
		case 7: OK(fi_compare_atomic(a.ep, next, 2, NULL, seen, NULL, old, NULL, b.addr, 0, 5, FI_INT32, FI_CSWAP, CONTEXT(1))); break;
		case 8: OK(fi_compare_atomicv(a.ep, &nexts, NULL, 1, &seens, NULL, 1, olds, NULL, 2, b.addr, 0, 5, FI_INT32, FI_CSWAP, CONTEXT(1))); break;
		case 9: OK(fi_compare_atomicmsg(a.ep, &swap, &seens, NULL, 1, olds, NULL, 2, 0)); break;
		}
		DONE(a, 1);
		OK(memcmp(memory, next, sizeof next));
		OK(n >= 4 && memcmp(old, seen, sizeof seen));
	}
	OK(fi_fetch_atomic(a.ep, NULL, 2, NULL, old, NULL, b.addr, 0, 5, FI_INT32, FI_ATOMIC_READ, CONTEXT(1)));
	DONE(a, 1);
	IS(old[1], 100);
	size_t count;
	struct fi_atomic_attr attr;
	OK(fi_compare_atomicvalid(a.ep, FI_DOUBLE, FI_CSWAP, &count) | fi_query_atomic(domain, FI_DOUBLE, FI_CSWAP, &attr, FI_COMPARE_ATOMIC));
	IS(attr.count * (attr.size == 8), count);
	IS(fi_atomicvalid(a.ep, FI_LONG_DOUBLE, FI_SUM, &count), -FI_EOPNOTSUPP);
	IS(fi_inject_atomic(a.ep, add, 1, b.addr, 0, 5, FI_LONG_DOUBLE, FI_SUM), -FI_EOPNOTSUPP);
	CLOSE(mr);
}

static void triggers_and_deferred_work_wait_for_their_counter(void)
{
	open_pair(FI_EP_RDM, FI_MSG | FI_TRIGGER);
	struct fid_ep *alias;
	OK(fi_ep_alias(a.ep, &alias, FI_TRANSMIT | FI_TRIGGER));
	IS(fi_close(&a.ep->fid), -FI_EBUSY);
	struct fi_triggered_context when = {FI_TRIGGER_THRESHOLD, {.threshold = {b.counter, 2}}};
	OK(fi_send(alias, "2", 1, NULL, b.addr, &when));
	struct fi_op_msg send = {a.ep, {&(struct iovec){"3", 1}, NULL, 1, b.addr}};
	struct fi_deferred_work work = {.threshold = 3, .triggering_cntr = b.counter, .op_type = FI_OP_SEND, .op.msg = &send}, dropped = work,
				step = {.threshold = 2, .triggering_cntr = b.counter, .op_type = FI_OP_CNTR_ADD, .op.cntr = &(struct fi_op_cntr){b.counter, 1}};
	OK(fi_control(&domain->fid, FI_QUEUE_WORK, &dropped) | fi_control(&domain->fid, FI_QUEUE_WORK, &work) | fi_control(&domain->fid, FI_QUEUE_WORK, &step));
	OK(fi_control(&domain->fid, FI_CANCEL_WORK, &dropped));
	OK(fi_cntr_add(b.counter, 1) | fi_inject(a.ep, "1", 1, b.addr));
	char in[3];
	for (int i = 0; i < 3; i++) {
		OK(fi_recv(b.ep, in + i, 1, NULL, 0, NULL));
		DONE(b, 0);
		if (i == 0)
			OK(fi_cntr_set(b.counter, 2));
	}
	SAME(in, "123");
	DONE(a, &when);
	IS(fi_cntr_read(b.counter), 3);
	IS(fi_control(&domain->fid, FI_CANCEL_WORK, &work), -FI_ENOENT);
	OK(fi_cntr_seterr(b.counter, 4) | fi_cntr_adderr(b.counter, 1));
	IS(fi_cntr_readerr(b.counter), 5);
	IS(fi_cntr_wait(b.counter, 9, 1), -FI_ETIMEDOUT);
	CLOSE(alias);
}

static void a_scalable_endpoints_contexts_are_named(void)
{
	hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = 2;
	open_domain(FI_EP_RDM, FI_MSG | FI_NAMED_RX_CTX);
	struct fid_ep *sep;
	OK(fi_scalable_ep(domain, info, &sep, NULL) || fi_scalable_ep_bind(sep, &av->fid, 0) || fi_enable(sep));
	open_cq(&a);
	open_cq(&b);
	OK(fi_tx_context(sep, 0, NULL, &a.ep, NULL) || fi_ep_bind(a.ep, &a.cq->fid, FI_TRANSMIT) || fi_enable(a.ep));
	OK(fi_rx_context(sep, 1, info->rx_attr, &b.ep, NULL) || fi_ep_bind(b.ep, &b.cq->fid, FI_RECV) || fi_enable(b.ep));
	char in[2];
	OK(fi_recv(b.ep, in, 2, NULL, 0, CONTEXT(1)) | fi_inject(a.ep, "hi", 2, fi_rx_addr(insert(&sep->fid), 1, 2)));
	IS(fi_cq_read(a.cq, &entry, 1), -FI_EAGAIN);
	while (fi_cq_read(b.cq, &entry, 1) != 1)
		fi_cq_read(a.cq, NULL, 0);
	SAME(in, "hi");
	close_end(&a);
	close_end(&b);
	CLOSE(sep);
}

static void endpoints_share_contexts(void)
{
	hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	open_domain(FI_EP_RDM, FI_MSG);
	struct fid_stx *stx;
	struct fid_ep *srx;
	open_cq(&a);
	OK(fi_stx_context(domain, NULL, &stx, NULL) || fi_srx_context(domain, info->rx_attr, &srx, NULL) || fi_endpoint(domain, info, &a.ep, NULL));
	OK(fi_ep_bind(a.ep, &stx->fid, 0) | fi_ep_bind(a.ep, &srx->fid, 0) | fi_ep_bind(a.ep, &av->fid, 0) | fi_ep_bind(a.ep, &a.cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(a.ep) || fi_recv(srx, NULL, 0, NULL, 0, CONTEXT(1)) || fi_inject(a.ep, NULL, 0, insert(&a.ep->fid)));
	DONE(a, 1);
	IS(fi_close(&srx->fid), -FI_EBUSY);
	close_end(&a);
	CLOSE(srx);
	CLOSE(stx);
}

static union { struct fi_eq_cm_entry cm; char room[64]; } event;

#define EVENT(kind, data_size) do { \
	uint32_t got; \
	IS(fi_eq_sread(eq, &got, &event, sizeof event, PATIENCE, 0), sizeof event.cm + data_size); IS(got, kind); \
} while (0)

static void connections_carry_data_and_both_ends_hear_of_shutdown(void)
{
	open_domain(FI_EP_MSG, FI_MSG);
	struct fid_pep *pep;
	struct sockaddr_in name, peer;
	OK(fi_passive_ep(fabric, info, &pep, NULL) || fi_pep_bind(pep, &eq->fid, 0) || fi_listen(pep) || fi_getname(&pep->fid, &name, &(size_t){sizeof name}));
	open_end(&a, info);
	OK(fi_connect(a.ep, &name, "may", 3));
	EVENT(FI_CONNREQ, 3);
	SAME(event.cm.data, "may");
	OK(fi_reject(pep, event.cm.info->handle, "no", 2));
	fi_freeinfo(event.cm.info);
	IS(fi_eq_sread(eq, &(uint32_t){0}, &event, sizeof event, PATIENCE, 0), -FI_EAVAIL);
	struct fi_eq_err_entry refusal = {0};
	IS(fi_eq_readerr(eq, &refusal, 0), sizeof refusal);
	IS(refusal.err, FI_ECONNREFUSED);
	IS(refusal.context, &a);
	SAME(refusal.err_data, "no");
	close_end(&a);

	open_end(&a, info);
	OK(fi_connect(a.ep, &name, NULL, 0));
	EVENT(FI_CONNREQ, 0);
	IS(event.cm.fid, &pep->fid);
	open_end(&b, event.cm.info);
	fi_freeinfo(event.cm.info);
	CLOSE(pep);
	OK(fi_accept(b.ep, "yes", 3));
	EVENT(FI_CONNECTED, 0);
	EVENT(FI_CONNECTED, 3);
	IS(event.cm.fid, &a.ep->fid);
	OK(fi_getpeer(a.ep, &peer, &(size_t){sizeof peer}) || memcmp(&peer, &name, sizeof name));
	OK(fi_recv(b.ep, NULL, 0, NULL, 0, CONTEXT(1)) | fi_inject(a.ep, NULL, 0, 0));
	DONE(b, 1);
	OK(fi_shutdown(a.ep, 0) | fi_shutdown(b.ep, 0));
	EVENT(FI_SHUTDOWN, 0);
	IS(event.cm.fid, &a.ep->fid);
	EVENT(FI_SHUTDOWN, 0);
	IS(event.cm.fid, &b.ep->fid);
}

static void descriptors_and_sets_wake_for_what_is_ready(void)
{
	open_pair(FI_EP_RDM, FI_MSG);
	struct pollfd ready = {.events = POLLIN};
	struct fid_poll *set;
	void *contexts[2];
	OK(fi_poll_open(domain, &(struct fi_poll_attr){0}, &set) || fi_poll_add(set, &a.cq->fid, 0) || fi_poll_add(set, &b.cq->fid, 0));
	OK(fi_control(&b.cq->fid, FI_GETWAIT, &ready.fd) | fi_recv(b.ep, NULL, 0, NULL, 0, NULL));
	OK(fi_trywait(fabric, (struct fid *[]){&b.cq->fid}, 1) | poll(&ready, 1, 0) | fi_poll(set, contexts, 2));
	OK(fi_inject(a.ep, NULL, 0, b.addr));
	while (poll(&ready, 1, PATIENCE) < 0) {}
	IS(fi_trywait(fabric, (struct fid *[]){&b.cq->fid}, 1), -FI_EAGAIN);
	IS(fi_poll(set, contexts, 2), 1);
	IS(contexts[0], &b);
	OK(fi_poll_del(set, &a.cq->fid, 0) | fi_poll_del(set, &b.cq->fid, 0) | fi_cq_signal(a.cq));
	IS(fi_cq_sread(a.cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	CLOSE(set);

	struct fid_wait *wait;
	struct fid_eq *member;
	uint32_t kind;
	OK(fi_wait_open(fabric, &(struct fi_wait_attr){FI_WAIT_UNSPEC}, &wait));
	OK(fi_eq_open(fabric, &(struct fi_eq_attr){.flags = FI_WRITE, .wait_obj = FI_WAIT_SET, .wait_set = wait}, &member, NULL));
	IS(fi_wait(wait, 1), -FI_ETIMEDOUT);
	IS(fi_eq_write(member, FI_NOTIFY, "note", 4, 0), 4);
	OK(fi_wait(wait, PATIENCE));
	IS(fi_eq_read(member, &kind, &event, sizeof event, FI_PEEK) + fi_eq_read(member, &kind, &event, sizeof event, 0), 8);
	IS(fi_eq_sread(member, &kind, &event, sizeof event, 1, 0), -FI_EAGAIN);
	CLOSE(member);
	CLOSE(wait);
}

static void addresses_are_inserted_in_every_form(void)
{
	hints->addr_format = FI_ADDR_STR;
	open_domain(FI_EP_RDM, FI_MSG | FI_SHARED_AV);
	fi_addr_t addrs[4];
	int codes[2];
	char text[64];
	IS(fi_av_insert(av, (char *[]){"fi_sockaddr_in://127.0.0.1", "fi_sockaddr_in://127.0.0.1:5"}, 2, addrs, FI_SYNC_ERR, codes), 1);
	IS(codes[0] == FI_EINVAL && codes[1] == 0 && addrs[0] == FI_ADDR_NOTAVAIL && addrs[1] == 0, 1);
	IS(fi_av_insert(av, "fi_sockaddr_in://127.0.0.1:6\0fi_sockaddr_in://127.0.0.1:7", 2, NULL, 0, NULL), 2);
	IS(fi_av_insertsvc(av, "127.0.0.1", "8", addrs, 0, NULL), 1);
	IS(fi_av_insertsym(av, "127.0.0.2", 2, "9", 2, addrs, 0, NULL), 4);
	IS(addrs[3], 7);
	OK(fi_av_lookup(av, addrs[3], text, &(size_t){sizeof text}) || strcmp(text, "fi_sockaddr_in://127.0.0.3:10"));

	struct fid_av *writer, *reader;
	snprintf(text, sizeof text, "calls-%d", getpid());
	struct fi_av_attr attr = {.name = text, .count = 2}, to_read = {.name = text, .count = 2, .flags = FI_READ};
	OK(fi_av_open(domain, &attr, &writer, NULL) || fi_av_open(domain, &to_read, &reader, NULL));
	IS(fi_av_insertsym(writer, "127.0.0.1", 1, "5", 2, addrs, 0, NULL), 2);
	OK(fi_av_lookup(reader, ((fi_addr_t *)to_read.map_addr)[1], text, &(size_t){sizeof text}) || strcmp(text, "fi_sockaddr_in://127.0.0.1:6"));
	CLOSE(reader);
	CLOSE(writer);
}

static void a_multicast_group_is_joined(void)
{
	open_pair(FI_EP_DGRAM, FI_MSG | FI_MULTICAST);
	struct sockaddr_in group;
	OK(fi_getname(&a.ep->fid, &group, &(size_t){sizeof group}));
	inet_pton(AF_INET, "239.1.2.3", &group.sin_addr);
	struct fid_mc *mc;
	OK(fi_join(b.ep, &group, 0, &mc, CONTEXT(6)));
	EVENT(FI_JOIN_COMPLETE, 8);
	IS(event.cm.fid, &mc->fid);
	IS(((struct fi_eq_entry *)&event)->context, 6);
	char in[2];
	OK(fi_recv(b.ep, in, 2, NULL, 0, CONTEXT(1)) | fi_inject(b.ep, "hi", 2, fi_mc_addr(mc)));
	DONE(b, 1);
	SAME(in, "hi");
	CLOSE(mc);
}

// BOTH has each end, as rank r, make a call, and waits for the two.
#define BOTH(call) do { \
	memset(got, 0, sizeof got); \
	for (int r = 0; r < 2; r++) { struct fid_ep *ep = r ? b.ep : a.ep; fi_addr_t group = fi_mc_addr(mc[r]); OK(call); } \
	DONE(a, 0); DONE(b, 0); \
} while (0)
#define GOT(first, second) OK(strcmp(got[0], first) | strcmp(got[1], second))

static void every_collective_gives_its_result(void)
{
	open_pair(FI_EP_RDM, FI_MSG | FI_COLLECTIVE);
	struct fid_av_set *set, *other;
	struct fid_mc *mc[2];
	OK(fi_av_set(av, &(struct fi_av_set_attr){.start_addr = FI_ADDR_NOTAVAIL}, &set, NULL) | fi_av_set(av, &(struct fi_av_set_attr){.end_addr = 1, .stride = 1}, &other, NULL));
	OK(fi_av_set_insert(set, b.addr) || fi_av_set_diff(set, other) || fi_av_set_union(set, other) || fi_av_set_intersect(set, other));
	OK(fi_av_set_remove(other, a.addr));
	OK(fi_join_collective(a.ep, FI_ADDR_NOTAVAIL, set, 0, &mc[0], NULL) | fi_join_collective(b.ep, FI_ADDR_NOTAVAIL, set, 0, &mc[1], NULL));
	EVENT(FI_JOIN_COMPLETE, 8);
	EVENT(FI_JOIN_COMPLETE, 8);
	struct fi_collective_attr attr = {.op = FI_MAX, .datatype = FI_INT16};
	OK(fi_query_collective(domain, FI_REDUCE, &attr, 0));
	IS(attr.datatype_attr.size, 2);

	char own[2][3] = {"ad", "cb"}, got[2][8];
#define BUFFERS(count) own[r], count, NULL, got[r], NULL, group
	BOTH(fi_barrier(ep, group, NULL));
	BOTH(fi_alltoall(ep, BUFFERS(2), FI_UINT8, 0, NULL));
	GOT("ac", "db");
	BOTH(fi_allreduce(ep, BUFFERS(2), FI_UINT8, FI_MAX, 0, NULL));
	GOT("cd", "cd");
	BOTH(fi_allgather(ep, BUFFERS(2), FI_UINT8, 0, NULL));
	GOT("adcb", "adcb");
	BOTH(fi_reduce_scatter(ep, BUFFERS(2), FI_UINT8, FI_MIN, 0, NULL));
	GOT("a", "b");
	BOTH(fi_reduce(ep, BUFFERS(2), b.addr, FI_UINT8, FI_MAX, 0, NULL));
	GOT("", "cd");
	BOTH(fi_scatter(ep, BUFFERS(1), b.addr, FI_UINT8, 0, NULL));
	GOT("c", "b");
	BOTH(fi_gather(ep, BUFFERS(2), a.addr, FI_UINT8, 0, NULL));
	GOT("adcb", "");
	BOTH(fi_broadcast(ep, own[r], 1, NULL, group, b.addr, FI_UINT16, 0, NULL));
	SAME(own[0], "cb");
	IS(fi_barrier(a.ep, 0, NULL), -FI_EINVAL);
	OK(fi_close(&mc[0]->fid) | fi_close(&mc[1]->fid) | fi_close(&set->fid) | fi_close(&other->fid));
}

static void an_auth_key_is_never_dropped(void)
{
	hints->domain_attr->auth_key_size = SIZE_MAX; // FI_AV_AUTH_KEY
	IS(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info), -FI_ENODATA);
	hints->domain_attr->auth_key = (uint8_t *)strdup("the domain's key");
	hints->domain_attr->auth_key_size = 16;
	open_pair(FI_EP_RDM, FI_MSG);
	OK(fi_recv(b.ep, NULL, 0, NULL, 0, CONTEXT(1)) | fi_inject(a.ep, NULL, 0, b.addr));
	DONE(b, 1);

	close_end(&b);
	info->ep_attr->auth_key_size = 16;
	IS(fi_endpoint(domain, info, &b.ep, NULL), -FI_EINVAL);
	info->ep_attr->auth_key = (uint8_t *)strdup("an endpoint's own");
	open_end(&b, info);
	OK(fi_send(a.ep, NULL, 0, NULL, b.addr, CONTEXT(2)));
	FAILED(a, 2, FI_EKEYREJECTED);
}

static void a_forked_child_gets_errors_and_its_parent_goes_on(void)
{
	open_pair(FI_EP_RDM, FI_MSG);
	pid_t child = fork();
	if (child == 0) {
		IS(fi_inject(a.ep, NULL, 0, b.addr), -FI_EOPBADSTATE);
		IS(fi_cq_sread(a.cq, &entry, 1, NULL, -1), -FI_EOPBADSTATE);
		IS(fi_close(&a.ep->fid), -FI_EOPBADSTATE);
		IS(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info), -FI_ENODATA);
		exit(0);
	}
	int status;
	while (waitpid(child, &status, 0) < 0) {}
	OK(status);
	OK(fi_recv(b.ep, NULL, 0, NULL, 0, CONTEXT(1)) | fi_inject(a.ep, NULL, 0, b.addr));
	DONE(b, 1);
}

static void memory_that_faults_fails_the_access_alone(void)
{
	enum { SIZE = 1 << 20 };
	static char buf[SIZE];
	open_pair(FI_EP_RDM, FI_RMA);
	FILE *file = tmpfile();
	OK(ftruncate(fileno(file), SIZE));
	char *memory = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, fileno(file), 0);
	struct fid_mr *mr = expose(memory, SIZE);
	for (size_t n = 8; n <= SIZE; n *= 256) { // SIGSEGV
		OK(fi_write(a.ep, buf, n, NULL, b.addr, 0, 5, CONTEXT(1)));
		FAILED(a, 1, FI_EACCES);
	}
	OK(ftruncate(fileno(file), 0));
	for (size_t n = 8; n <= SIZE; n *= 256) { // SIGBUS
		OK(fi_read(a.ep, buf, n, NULL, b.addr, 0, 5, CONTEXT(2)));
		FAILED(a, 2, FI_EACCES);
	}
	OK(ftruncate(fileno(file), SIZE));
	OK(fi_read(a.ep, buf, SIZE, NULL, b.addr, 0, 5, CONTEXT(3)));
	DONE(a, 3);
	CLOSE(mr);
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(entries_are_whole_and_never_layered), CASE(every_form_of_message_arrives), CASE(each_format_fills_only_its_own_entries),
		CASE(failures_have_their_code_and_reason), CASE(a_strangers_address_comes_with_its_message), CASE(one_buffer_takes_many_messages),
		CASE(every_form_of_remote_access_lands), CASE(every_form_of_atomic_acts), CASE(triggers_and_deferred_work_wait_for_their_counter),
		CASE(a_scalable_endpoints_contexts_are_named), CASE(endpoints_share_contexts), CASE(connections_carry_data_and_both_ends_hear_of_shutdown),
		CASE(descriptors_and_sets_wake_for_what_is_ready), CASE(addresses_are_inserted_in_every_form), CASE(a_multicast_group_is_joined),
		CASE(every_collective_gives_its_result), CASE(an_auth_key_is_never_dropped), CASE(a_forked_child_gets_errors_and_its_parent_goes_on),
		CASE(memory_that_faults_fails_the_access_alone),
	};
	return run(cases, sizeof cases / sizeof *cases, argc, argv);
}
