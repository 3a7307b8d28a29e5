// Rules of libfabric's manual pages that none of the programs in the other files happens to need.
#include <stdbool.h>

#include "rig.h"

#define TAGGED_DIRECTED_RECV (1ULL << 45)
#define TAGGED_MULTI_RECV (1ULL << 46)
enum { PROGRESS_CONTROL_UNIFIED = 3 };

// tagged_flags returns the flags of a receive that a message leaves almost no room in.
static uint64_t tagged_flags(bool vector)
{
	static char got[8];
	OK(vector ? fi_trecvv(b.ep, &(struct iovec){got, 8}, NULL, 1, FI_ADDR_UNSPEC, 5, 0, CONTEXT(1))
		  : fi_trecv(b.ep, got, 8, NULL, FI_ADDR_UNSPEC, 5, 0, CONTEXT(1)));
	OK(fi_tinject(a.ep, "once", 4, b.addr, 5));
	DONE(b, 1);
	return entry.flags;
}

static void a_usual_multi_receive_flag_spares_tagged_receives(void)
{
	char got[8];
	hints->rx_attr->op_flags = FI_MULTI_RECV;
	open_pair(FI_EP_RDM, FI_MSG | FI_TAGGED | FI_MULTI_RECV);
	IS(tagged_flags(false), FI_TAGGED | FI_RECV);
	IS(tagged_flags(true), FI_TAGGED | FI_RECV);
	OK(fi_recv(b.ep, got, 8, NULL, FI_ADDR_UNSPEC, CONTEXT(2)) || fi_inject(a.ep, "many", 4, b.addr));
	DONE(b, 2);
	IS(entry.flags, FI_MSG | FI_RECV | FI_MULTI_RECV);

	close_end(&b);
	info->caps |= TAGGED_MULTI_RECV;
	open_end(&b, info);
	IS(tagged_flags(false), FI_TAGGED | FI_RECV | FI_MULTI_RECV);
	IS(tagged_flags(true), FI_TAGGED | FI_RECV | FI_MULTI_RECV);
}

static void directing_tagged_receives_leaves_the_others_open(void)
{
	open_pair(FI_EP_RDM, FI_MSG | FI_TAGGED | TAGGED_DIRECTED_RECV);
	IS((info->caps | info->rx_attr->caps) & FI_DIRECTED_RECV, 0);
	OK(fi_recvv(b.ep, NULL, NULL, 0, b.addr, CONTEXT(1)) || fi_inject(a.ep, NULL, 0, b.addr));
	DONE(b, 1);
	for (int i = 0; i < 2000; i++) { // long enough for short messages to pass in C
		OK(fi_recv(b.ep, NULL, 0, NULL, b.addr, CONTEXT(2)) || fi_inject(a.ep, NULL, 0, b.addr));
		if (fi_cq_read(b.cq, &entry, 1) != 1)
			DONE(b, 2);
	}
	OK(fi_trecv(b.ep, NULL, 0, NULL, b.addr, 5, 0, CONTEXT(3)) || fi_trecv(b.ep, NULL, 0, NULL, a.addr, 5, 0, CONTEXT(4)));
	OK(fi_tinject(a.ep, NULL, 0, b.addr, 5));
	DONE(b, 4);
}

static void a_tag_is_never_taken_for_a_key(void)
{
	uint64_t one = 1;
	open_pair(FI_EP_RDM, FI_TAGGED | FI_ATOMIC | FI_TRIGGER);
	struct fi_op_atomic op = {a.ep, {&(struct fi_ioc){&one, 1}, NULL, 1, b.addr, &(struct fi_rma_ioc){0, 1, 7}, 1, FI_UINT64, FI_SUM}, FI_TAGGED};
	IS(fi_query_atomic(domain, FI_UINT64, FI_SUM, &(struct fi_atomic_attr){0}, FI_TAGGED), -FI_EOPNOTSUPP);
	IS(fi_atomicmsg(a.ep, &op.msg, FI_TAGGED), -FI_EOPNOTSUPP);
	struct fi_deferred_work work = {.triggering_cntr = a.counter, .op_type = FI_OP_ATOMIC, .op.atomic = &op};
	IS(fi_control(&domain->fid, FI_QUEUE_WORK, &work), -FI_EOPNOTSUPP);
}

static void a_context_inherits_what_its_attributes_leave_zero(void)
{
	struct fid_ep *scalable, *context;
	struct fi_tx_attr attr = {.op_flags = FI_COMPLETION};
	hints->tx_attr->msg_order = FI_ORDER_RAW | FI_ORDER_SAW;
	hints->tx_attr->size = 100;
	open_pair(FI_EP_RDM, FI_MSG | FI_RMA);
	OK(fi_scalable_ep(domain, info, &scalable, NULL) || fi_tx_context(scalable, 0, &attr, &context, NULL));
	IS(attr.msg_order, FI_ORDER_RAW | FI_ORDER_SAW | FI_ORDER_SAS);
	IS(attr.size, 100);
	CLOSE(context);
	CLOSE(scalable);
}

static void *await_event(uint32_t want)
{
	static struct fi_eq_cm_entry event[4];
	uint32_t kind;
	IS(fi_eq_sread(eq, &kind, event, sizeof event, PATIENCE, 0) > 0, 1);
	IS(kind, want);
	return event->info;
}

static void open_disabled(struct end *e, struct fi_info *from)
{
	open_cq(e);
	OK(fi_endpoint(domain, from, &e->ep, NULL) || fi_ep_bind(e->ep, &e->cq->fid, FI_TRANSMIT | FI_RECV));
}

static void receives_may_come_before_the_call_that_enables(void)
{
	char name[128], got[2][4];
	struct fid_pep *pep;
	open_domain(FI_EP_MSG, FI_MSG);
	OK(fi_domain_bind(domain, &eq->fid, 0));
	OK(fi_passive_ep(fabric, info, &pep, NULL) || fi_pep_bind(pep, &eq->fid, 0) || fi_listen(pep));
	OK(fi_getname(&pep->fid, name, &(size_t){sizeof name}));
	open_disabled(&a, info);
	OK(fi_recv(a.ep, got[0], 4, NULL, 0, CONTEXT(1)) || fi_connect(a.ep, name, NULL, 0));
	struct fi_info *request = await_event(FI_CONNREQ);
	open_disabled(&b, request);
	fi_freeinfo(request);
	OK(fi_recvv(b.ep, &(struct iovec){got[1], 4}, NULL, 1, 0, CONTEXT(2)) || fi_accept(b.ep, NULL, 0));
	await_event(FI_CONNECTED);
	await_event(FI_CONNECTED);
	OK(fi_inject(b.ep, "to a", 4, 0) || fi_inject(a.ep, "to b", 4, 0));
	DONE(a, 1);
	DONE(b, 2);
	SAME(got, "to ato b");
	CLOSE(pep);
}

static void a_join_is_reported_to_the_domains_queue(void)
{
	struct fid_av_set *alone;
	struct fid_mc *group;
	open_domain(FI_EP_RDM, FI_TAGGED | FI_COLLECTIVE);
	OK(fi_domain_bind(domain, &eq->fid, 0));
	open_disabled(&a, info);
	OK(fi_ep_bind(a.ep, &av->fid, 0) || fi_enable(a.ep));
	insert(&a.ep->fid);
	OK(fi_av_set(av, &(struct fi_av_set_attr){.stride = 1}, &alone, NULL));
	OK(fi_join_collective(a.ep, FI_ADDR_NOTAVAIL, alone, 0, &group, NULL));
	await_event(FI_JOIN_COMPLETE);
	CLOSE(group);
	CLOSE(alone);
}

static void unified_progress_is_manual(void)
{
	volatile char got = 0;
	hints->domain_attr->data_progress = (int)PROGRESS_CONTROL_UNIFIED;
	open_pair(FI_EP_RDM, FI_MSG);
	OK(fi_recv(b.ep, NULL, 0, NULL, 0, CONTEXT(1)) || fi_inject(a.ep, NULL, 0, b.addr));
	DONE(b, 1);
	OK(fi_recv(b.ep, (void *)&got, 1, NULL, 0, CONTEXT(2)) || fi_inject(a.ep, "x", 1, b.addr));
	usleep(100000);
	IS(got, 0);
	DONE(b, 2);
	IS(got, 'x');
}

static void harmless_requests_are_granted(void)
{
	static const struct fi_cq_attr constant = {.format = FI_CQ_FORMAT_DATA};
	static char room[8], key[] = "the domain's key";
	struct fid_cq *cq;
	struct fid_mr *mr;
	hints->tx_attr->op_flags = FI_MULTICAST;
	hints->domain_attr->auth_key = (uint8_t *)strdup(key);
	hints->domain_attr->auth_key_size = 16;
	open_pair(FI_EP_RDM, FI_TAGGED | FI_RMA);
	OK(fi_control(&a.ep->fid, FI_SETOPSFLAG, &(uint64_t){FI_TRANSMIT | FI_MULTICAST}));
	OK(fi_cq_open(domain, (struct fi_cq_attr *)&constant, &cq, NULL));
	OK(fi_ep_bind(a.ep, &cq->fid, 0) || fi_ep_bind(a.ep, &cq->fid, FI_SELECTIVE_COMPLETION) || fi_ep_bind(a.ep, &b.counter->fid, 0));
	CLOSE(cq); // which those did not bind
	OK(fi_getopt(&a.ep->fid, FI_OPT_ENDPOINT, OPT_FIREWALL_ADDR, &(bool){0}, &(size_t){sizeof(bool)}));
	OK(fi_cntr_wait(a.counter, 0, 0));

	struct fi_mr_attr attr = {.mr_iov = &(struct iovec){room, 8}, .iov_count = 1, .access = FI_REMOTE_READ, .auth_key_size = 16, .auth_key = (uint8_t *)key};
	OK(fi_mr_regattr(domain, &attr, 0, &mr) || fi_ep_bind(a.ep, &mr->fid, FI_REMOTE_READ));
	CLOSE(mr);
	key[0]++;
	IS(fi_mr_regattr(domain, &attr, 0, &mr), -FI_EINVAL);

	struct fi_msg_tagged m = {.addr = FI_ADDR_UNSPEC, .tag = 5, .context = CONTEXT(2)};
	OK(fi_trecv(b.ep, NULL, 0, NULL, 0, 6, 0, CONTEXT(1)) || fi_tinject(a.ep, NULL, 0, b.addr, 5) || fi_tinject(a.ep, NULL, 0, b.addr, 6));
	DONE(b, 1);
	OK(fi_trecvmsg(b.ep, &m, FI_PEEK | FI_CLAIM | FI_DISCARD));
	DONE(b, 2);
	OK(fi_trecvmsg(b.ep, &m, FI_PEEK));
	FAILED(b, 2, FI_ENOMSG);
}

// Before version 1.5, an error's entry ended with err_data.
static void an_old_error_entry_is_not_overrun(void)
{
	struct fi_cq_err_entry old = {.err_data_size = 77};
	open_domain(FI_EP_RDM, FI_TAGGED);
	fabric->api_version = FI_VERSION(1, 4);
	open_end(&a, info);
	OK(fi_trecvmsg(a.ep, &(struct fi_msg_tagged){.addr = FI_ADDR_UNSPEC}, FI_PEEK));
	IS(fi_cq_readerr(a.cq, &old, 0), 1);
	IS(old.err, FI_ENOMSG);
	IS(old.err_data_size, 77);
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(a_usual_multi_receive_flag_spares_tagged_receives), CASE(directing_tagged_receives_leaves_the_others_open),
		CASE(a_tag_is_never_taken_for_a_key), CASE(a_context_inherits_what_its_attributes_leave_zero),
		CASE(receives_may_come_before_the_call_that_enables), CASE(a_join_is_reported_to_the_domains_queue),
		CASE(unified_progress_is_manual), CASE(harmless_requests_are_granted), CASE(an_old_error_entry_is_not_overrun),
	};
	return run(cases, sizeof cases / sizeof *cases, argc, argv);
}
