// Checks that the calls which bypass.c answers keep the rules of those that Go does. With no
// argument it lists its cases, and with one it runs that case.
#include <poll.h>
#include <pthread.h>
#include <sched.h>

#include "../plugin.h"
#include "rig.h"

// A side has a domain to itself, as a rank does.
static struct side {
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_ep *ep;
	struct fid_cq *tx, *rx;
} sides[3], *const x = &sides[0], *const y = &sides[1], *const z = &sides[2];

enum { X, Y, Z }; // their addresses

static struct { bool safe, selective, two_queues; size_t cq_size; enum fi_cq_format format; } style = {.format = FI_CQ_FORMAT_TAGGED};

static struct bypass_state *state_of(struct side *s) { return ((struct object *)s->ep)->bypass; }

static void open_sides(void)
{
	hints->caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE | FI_ATOMIC | FI_FENCE;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = style.safe ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
	hints->tx_attr->op_flags = hints->rx_attr->op_flags = style.selective ? FI_COMPLETION : 0;
	OK(fi_getinfo(fi_version(), "127.0.0.1", NULL, FI_SOURCE, hints, &info));
	OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	struct fi_cq_attr attr = {.size = style.cq_size, .format = style.format, .wait_obj = FI_WAIT_FD};
	uint64_t selective = style.selective ? FI_SELECTIVE_COMPLETION : 0;
	for (struct side *s = x; s <= z; s++) {
		OK(fi_domain(fabric, info, &s->domain, NULL) || fi_av_open(s->domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &s->av, NULL));
		OK(fi_endpoint(s->domain, info, &s->ep, NULL) || fi_cq_open(s->domain, &attr, &s->tx, NULL));
		s->rx = s->tx;
		OK(style.two_queues && fi_cq_open(s->domain, &attr, &s->rx, NULL));
		OK(fi_ep_bind(s->ep, &s->tx->fid, FI_TRANSMIT | selective) || fi_ep_bind(s->ep, &s->rx->fid, FI_RECV | selective));
		OK(fi_ep_bind(s->ep, &s->av->fid, 0) || fi_enable(s->ep));
	}
	for (struct side *named = x; named <= z; named++) {
		char name[128];
		OK(fi_getname(&named->ep->fid, name, &(size_t){sizeof name}));
		for (struct side *s = x; s <= z; s++)
			IS(fi_av_insert(s->av, name, 1, NULL, 0, NULL), 1);
	}
}

static void close_sides(void)
{
	for (struct side *s = x; s <= z && s->domain; s++) {
		if (s->ep)
			CLOSE(s->ep);
		if (s->rx != s->tx)
			CLOSE(s->rx);
		CLOSE(s->tx);
		CLOSE(s->av);
		CLOSE(s->domain);
	}
	if (x->domain)
		CLOSE(fabric);
}

// next polls until s has a completion or a failure, while its peer makes progress too.
static ssize_t next(struct side *s, struct side *peer)
{
	ssize_t n;
	while ((n = fi_cq_read(s->rx, &entry, 1)) == -FI_EAGAIN)
		if (peer)
			fi_cq_read(peer->tx, NULL, 0);
	return n;
}

static void pass(struct side *from, struct side *to)
{
	OK(fi_trecv(to->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 99, 0, CONTEXT(99)) || fi_tinject(from->ep, NULL, 0, to - sides, 99));
	IS(next(to, from), 1);
	IS(entry.op_context, 99);
}

static bool is_open(struct side *s) { return state_of(s)->lock == BYPASS_OPEN && state_of(s)->looks > 100; }

// warm leaves both bypasses open.
static void warm(void)
{
	do {
		pass(x, y);
		pass(y, x);
		for (struct side *s = x; s <= y; s++)
			for (int polls = 0; polls < 100 && !is_open(s); polls++)
				IS(fi_cq_read(s->rx, &entry, 1), -FI_EAGAIN);
	} while (!is_open(x) || !is_open(y));
}

static struct { struct fi_cq_err_entry e; fi_addr_t src_addr; } room; // which libfabric 1.17 lacks

static void expect_failure(struct side *s, uintptr_t context, int code)
{
	IS(next(s, NULL), -FI_EAVAIL);
	memset(&room, 0, sizeof room);
	IS(fi_cq_readerr(s->rx, &room.e, 0), 1);
	IS(room.e.op_context, context);
	IS(room.e.err, code);
}

// With one sender, which message each receive gets does not depend on timing. So a plain
// list says what must happen to any mixture of calls, whichever of them C answers.
enum { ROUND = 24, LONGEST = 70000 };
static struct transfer {
	bool tagged, has_data, paired, done;
	uint64_t tag, ignore, data;
	size_t len;
	struct transfer *message;
	unsigned char bytes[LONGEST + 1];
} sends[ROUND], receives[ROUND];
static long outstanding, sent_in_c, received_in_c;

static size_t any_size(void)
{
	static const size_t most[] = {9, 41, 41, 41, 60, 300, 300, 4200};
	return rand() % 200 ? rand() % most[rand() % 8] : rand() % 2 ? LONGEST : 4096;
}

static void check(const struct fi_cq_tagged_entry *e, size_t overflow)
{
	struct transfer *t = e->op_context, *m = t->message;
	IS(t->done, false);
	t->done = true;
	outstanding--;
	IS(e->flags, (t->tagged ? FI_TAGGED : FI_MSG) | (m ? FI_RECV : FI_SEND) | (m && m->has_data ? FI_REMOTE_CQ_DATA : 0));
	if (!m)
		return;
	IS(e->len, m->len < t->len ? m->len : t->len);
	IS(e->len + overflow, m->len);
	IS(e->tag, m->tag);
	IS(e->data, m->data);
	OK(memcmp(t->bytes, m->bytes, e->len));
	IS(t->bytes[e->len], 0xee);
}

static void poll_queue(struct side *s, struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entries[8];
	fi_addr_t sources[8];
	struct bypass_state *b = state_of(s);
	int64_t looks = b->looks;
	bool from = rand() % 16 == 0;
	ssize_t n = from ? fi_cq_readfrom(cq, entries, 1 + rand() % 8, sources) : fi_cq_read(cq, entries, 1 + rand() % 8);
	if (s == y && n > 0 && b->looks == looks - 1)
		received_in_c += n;
	if (n == -FI_EAVAIL) {
		memset(&room, 0, sizeof room);
		IS(fi_cq_readerr(cq, &room.e, 0), 1);
		IS(room.e.err, FI_ETRUNC);
		check((struct fi_cq_tagged_entry *)&room.e, room.e.olen);
	} else if (n != -FI_EAGAIN) {
		IS(n > 0, true);
	}
	for (ssize_t i = 0; i < n; i++) {
		check(&entries[i], 0);
		if (from)
			IS(sources[i], s == y ? X : FI_ADDR_NOTAVAIL);
	}
}

static void post_send(struct transfer *t)
{
	bool inject = t->len <= info->tx_attr->inject_size && rand() % 2;
	int form = t->tagged + 2 * t->has_data + 4 * inject;
	struct fid_ep *ep = x->ep;
	struct iovec iov = {t->bytes, t->len};
	uint32_t before = state_of(x)->sent_tail;
	OK(form == 0   ? fi_send(ep, t->bytes, t->len, NULL, Y, t)
	   : form == 1 ? (rand() % 8 ? fi_tsend(ep, t->bytes, t->len, NULL, Y, t->tag, t) : fi_tsendv(ep, &iov, NULL, 1, Y, t->tag, t))
	   : form == 2 ? fi_senddata(ep, t->bytes, t->len, NULL, t->data, Y, t)
	   : form == 3 ? fi_tsenddata(ep, t->bytes, t->len, NULL, t->data, Y, t->tag, t)
	   : form == 4 ? fi_inject(ep, t->bytes, t->len, Y)
	   : form == 5 ? fi_tinject(ep, t->bytes, t->len, Y, t->tag)
	   : form == 6 ? fi_injectdata(ep, t->bytes, t->len, t->data, Y)
		       : fi_tinjectdata(ep, t->bytes, t->len, t->data, Y, t->tag));
	sent_in_c += state_of(x)->sent_tail - before;
	outstanding += !inject;
}

static void post_receive(struct transfer *t)
{
	fi_addr_t from = rand() % 2 ? X : FI_ADDR_UNSPEC;
	struct iovec iov = {t->bytes, t->len};
	OK(!t->tagged	  ? fi_recv(y->ep, t->bytes, t->len, NULL, from, t)
	   : rand() % 64 ? fi_trecv(y->ep, t->bytes, t->len, NULL, from, t->tag, t->ignore, t)
			 : fi_trecvv(y->ep, &iov, NULL, 1, from, t->tag, t->ignore, t));
	outstanding++;
}

// plan makes n messages, and a receive for each. Most rounds take them in order.
static void plan(int n)
{
	for (struct transfer *m = sends; m < sends + n; m++) {
		m->tagged = rand() % 4, m->has_data = rand() % 2, m->paired = m->done = false;
		m->tag = m->tagged ? (uint64_t)(rand() % 4) << 40 : 0;
		m->data = m->has_data ? (uint64_t)rand() << 20 : 0;
		m->len = any_size();
		for (size_t i = 0, seed = rand(); i < m->len; i++)
			m->bytes[i] = seed + i + (i >> 8);
	}
	bool shuffled = rand() % 8 == 0;
	for (struct transfer *r = receives; r < receives + n; r++) {
		struct transfer *m = shuffled ? &sends[rand() % n] : &sends[r - receives];
		while (m->paired)
			m = &sends[rand() % n];
		r->tagged = m->tagged, r->done = false;
		r->ignore = m->tagged && rand() % 4 == 0 ? 1ULL << 40 : 0;
		r->tag = m->tag ^ r->ignore;
		for (m = sends; m->paired || m->tagged != r->tagged || (m->tag ^ r->tag) & ~r->ignore;)
			m++;
		m->paired = true;
		r->message = m;
		r->len = rand() % 100 == 0 ? m->len / 2 : m->len < LONGEST ? m->len + rand() % 3 : m->len;
		memset(r->bytes, 0xee, r->len + 1);
	}
}

static void mix_calls(void)
{
	open_sides();
	warm();
	for (int round = 0; round < 3000 || sent_in_c < 1000 || received_in_c < 1000; round++) {
		int n = 1 + rand() % ROUND, sent = 0, posted = 0, early = rand() % 4 ? n : 0;
		plan(n);
		while (posted < early)
			post_receive(&receives[posted++]);
		while (sent < n || posted < n || outstanding > 0) {
			int step = rand() % 6;
			if (step < 2 && sent < n)
				post_send(&sends[sent++]);
			else if (step == 2 && posted < n)
				post_receive(&receives[posted++]);
			else if (step == 3)
				poll_queue(x, rand() % 2 ? x->tx : x->rx);
			else
				poll_queue(y, rand() % 8 ? y->rx : y->tx);
		}
	}
}

static void any_mixture_of_calls_matches_in_order(void) { mix_calls(); }

static void so_it_does_with_locks(void)
{
	style.safe = true;
	mix_calls();
}

static void so_it_does_with_selective_completion_and_two_queues(void)
{
	style.selective = style.two_queues = true;
	mix_calls();
}

static void a_short_format_gets_only_its_fields(void)
{
	style.format = FI_CQ_FORMAT_MSG;
	open_sides();
	warm();
	struct fi_cq_msg_entry entries[3] = {[2].len = 77};
	char got[2][4];
	for (int i = 0; i < 2; i++)
		OK(fi_recv(y->ep, got[i], 4, NULL, X, CONTEXT(i)) || fi_inject(x->ep, "abc", 2 + i, Y));
	for (ssize_t n = 0; n < 2;) {
		ssize_t more = fi_cq_read(y->rx, entries + n, 2 - n);
		n += more > 0 ? more : 0;
	}
	IS(entries[0].len * 100 + entries[1].len * 10 + (uintptr_t)entries[1].op_context, 231);
	IS(entries[2].op_context || entries[2].flags || entries[2].len != 77, false);
}

static void full_queues_refuse_at_the_same_count(void)
{
	style.cq_size = hints->rx_attr->size = 16;
	open_sides();
	warm();
	for (int i = 0; i < 16; i++)
		OK(fi_tsend(x->ep, NULL, 0, NULL, Y, 1, CONTEXT(i)) || fi_trecv(y->ep, NULL, 0, NULL, X, 2, 0, NULL));
	IS(fi_tsend(x->ep, NULL, 0, NULL, Y, 1, NULL), -FI_EAGAIN);
	IS(fi_trecv(x->ep, NULL, 0, NULL, Y, 2, 0, NULL), -FI_EAGAIN);
	IS(fi_trecv(y->ep, NULL, 0, NULL, X, 2, 0, NULL), -FI_EAGAIN);
	for (int i = 0; i < 16; i++) {
		IS(fi_cq_read(x->tx, &entry, 1), 1);
		IS(entry.op_context, i);
	}
}

static void other_calls_see_what_c_has_done(void)
{
	open_sides();
	warm();
	OK(fi_trecv(y->ep, NULL, 0, NULL, X, 1, 0, CONTEXT(1)) || fi_cancel(&y->ep->fid, CONTEXT(1)));
	expect_failure(y, 1, FI_ECANCELED);

	warm();
	OK(fi_tsend(x->ep, NULL, 0, NULL, Y, 2, CONTEXT(2)) || fi_trecv(y->ep, NULL, 0, NULL, X, 2, 0, CONTEXT(3)));
	IS(fi_trywait(fabric, &(struct fid *){&x->tx->fid}, 1), -FI_EAGAIN);
	IS(fi_cq_sread(x->tx, &entry, 1, NULL, 0), 1);
	IS(entry.op_context, 2);
	IS(fi_cq_sread(y->rx, &entry, 1, NULL, PATIENCE), 1);
	IS(entry.op_context, 3);

	warm();
	struct fid_cntr *sent;
	OK(fi_cntr_open(x->domain, &(struct fi_cntr_attr){0}, &sent, NULL) || fi_ep_bind(x->ep, &sent->fid, FI_SEND));
	for (int i = 0; i < 50; i++)
		pass(x, y);
	IS(fi_cntr_read(sent), 50);

	warm();
	OK(fi_av_remove(y->av, &(fi_addr_t){X}, 1, 0));
	IS(fi_cq_read(y->rx, &entry, 1), -FI_EAGAIN);
	IS(fi_tinject(y->ep, NULL, 0, X, 1) < 0 && fi_tinject(y->ep, NULL, 0, FI_ADDR_NOTAVAIL, 1) < 0, true);
	IS(fi_tinject(x->ep, NULL, 8, Y, 1), -FI_EINVAL);
	CLOSE(x->ep);
	CLOSE(sent);
	x->ep = NULL;
}

static void a_directed_receive_takes_only_its_senders_message(void)
{
	open_sides();
	pass(z, y);
	for (int i = 0; i < 200; i++) {
		char got[2] = "";
		OK(fi_trecv(y->ep, got, 1, NULL, Z, 1, 0, CONTEXT(Z)) || fi_trecv(y->ep, got + 1, 1, NULL, X, 1, 0, CONTEXT(X)));
		for (int turn = 0; turn < 2; turn++) {
			struct side *from = (turn + i / 3) % 2 ? x : z;
			OK(fi_tinject(from->ep, from == x ? "x" : "z", 1, Y, 1));
			IS(next(y, from), 1);
			IS(entry.op_context, from - sides);
		}
		SAME(got, "zx");
	}
}

static void polling_in_c_notices_a_new_peer_and_a_lost_one(void)
{
	open_sides();
	warm();
	pass(z, y);
	warm();
	OK(fi_trecv(y->ep, NULL, 0, NULL, X, 1, 0, CONTEXT(1)));
	CLOSE(x->ep);
	x->ep = NULL;
	IS(next(y, NULL), -FI_EAVAIL);
}

static void an_inject_wakes_a_peer_with_no_further_call(void)
{
	open_sides();
	int fd;
	OK(fi_control(&y->rx->fid, FI_GETWAIT, &fd));
	for (int i = 0; i < 3; i++) {
		warm();
		OK(fi_trecv(y->ep, NULL, 0, NULL, X, 1, 0, CONTEXT(1)));
		while (fi_trywait(fabric, &(struct fid *){&y->rx->fid}, 1))
			IS(fi_cq_read(y->rx, &entry, 1), -FI_EAGAIN);
		const uint64_t *peer_state = state_of(x)->links[0].peer_state;
		while (__atomic_load_n(peer_state, __ATOMIC_RELAXED) < RING_ASLEEP)
			sched_yield();
		OK(fi_tinject(x->ep, NULL, 0, Y, 1));
		IS(poll(&(struct pollfd){fd, POLLIN}, 1, PATIENCE), 1);
		IS(next(y, NULL), 1);
	}
}

static void a_forked_child_leaves_the_rings_alone(void)
{
	open_sides();
	warm();
	pid_t child = fork();
	if (child == 0)
		_exit(fi_tinject(x->ep, NULL, 0, Y, 99) != -FI_EOPBADSTATE || fi_cq_read(y->rx, &entry, 1) != -FI_EOPBADSTATE);
	int status;
	IS(waitpid(child, &status, 0), child);
	OK(status);
	warm();
}

// misstate publishes a slot of x's with that length and offset, around a message that y's receive accepts.
static void misstate(uint64_t length, uint64_t offset)
{
	static unsigned char got[2 * RING_DATA];
	open_sides();
	warm();
	got[0] = 0xee;
	OK(fi_trecv(y->ep, got, sizeof got, NULL, X, 0, ~0ULL, CONTEXT(1)));
	struct bypass_link *l = state_of(x)->links;
	struct slot *s = &l->out[l->written % RING_SLOTS];
	s->body[0] = offset;
	if (length <= RING_BODY || offset < RING_DATA)
		*(length <= RING_BODY ? s->body : (uint64_t *)(l->out_data + offset)) = state_of(x)->heads[WEFT_TAGGED];
	__atomic_store_n(&s->header, (uint32_t)(l->written + 1) | length << 32, __ATOMIC_RELEASE);
	IS(next(y, NULL), -FI_EAVAIL);
	IS(got[0], 0xee);
}

static void a_frame_shorter_than_its_head_drops_the_peer(void) { misstate(15, 0); }
static void so_does_one_that_runs_past_the_data_area(void) { misstate(RING_APART + 128, RING_DATA - 64); }
static void so_does_one_whose_offset_wraps(void) { misstate(RING_APART + 128, -64); }
static void so_does_one_longer_than_any_frame(void) { misstate(RING_APART + RING_DATA, 0); }

enum { THREADS = 3, EACH = 20000 };
static struct { uint64_t got; bool done; } lanes[THREADS];

// Each thread sends itself numbers through the same two endpoints, and may read another's completion.
static void *send_and_receive(void *p)
{
	uintptr_t me = (uintptr_t)p;
	for (uint64_t i = 0; i < EACH; i++) {
		OK(fi_trecv(y->ep, &lanes[me].got, 8, NULL, X, me, 0, p) || fi_tinject(x->ep, &i, 8, Y, me));
		for (int polls = 1; !__atomic_exchange_n(&lanes[me].done, false, __ATOMIC_ACQUIRE); polls++) {
			struct fi_cq_tagged_entry e;
			fi_cq_read(x->tx, &e, 1);
			if (fi_cq_read(y->rx, &e, 1) == 1)
				IS(__atomic_exchange_n(&lanes[(uintptr_t)e.op_context].done, true, __ATOMIC_RELEASE), false);
			else if (polls % 8 == 0)
				sched_yield();
		}
		IS(lanes[me].got, i);
	}
	return NULL;
}

static void threads_share_an_endpoint(void)
{
	style.safe = true;
	open_sides();
	pthread_t threads[THREADS];
	for (uintptr_t i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, send_and_receive, CONTEXT(i)));
	for (int i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
}

static void a_failure_names_its_source_where_there_is_room(void)
{
	open_sides();
	pass(z, y);
	OK(fi_trecv(y->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, CONTEXT(1)) || fi_tinject(z->ep, "z", 1, Y, 1));
	fi_addr_t *source = (fi_addr_t *)(&room.e.err_data_size + 1);
	bool has_room = fi_version() >= FI_VERSION(1, 20);
	expect_failure(y, 1, FI_ETRUNC);
	IS(*source, has_room ? Z : 0);
	OK(fi_trecv(y->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, CONTEXT(2)) || fi_cancel(&y->ep->fid, CONTEXT(2)));
	expect_failure(y, 2, FI_ECANCELED);
	IS(*source, has_room ? FI_ADDR_NOTAVAIL : 0);
}

// This call has a way of its own into Go, and another at the target.
static void a_fetch_and_add_acts_or_says_why_not(void)
{
	open_pair(FI_EP_RDM, FI_ATOMIC);
	int64_t *words = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), delta = -3, old;
	struct fid_mr *mr;
	OK(fi_mr_reg(domain, words, 24, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 5, 0, &mr, NULL));
#define ADD(address, key) OK(fi_fetch_atomic(a.ep, &delta, 1, NULL, &old, NULL, b.addr, address, key, FI_INT64, FI_SUM, CONTEXT(1)))
	for (int i = 0; i < 4; i++) {
		ADD(8, 5);
		DONE(a, 1);
		IS(entry.flags, FI_ATOMIC | FI_READ);
		IS(old, -3 * i);
	}
	ADD(24, 5);
	FAILED(a, 1, FI_EACCES);
	ADD(8, 6);
	FAILED(a, 1, FI_EACCES);
	ADD(4, 5);
	FAILED(a, 1, FI_EINVAL);
	OK(mprotect(words, 4096, PROT_READ));
	ADD(8, 5);
	FAILED(a, 1, FI_EACCES);
	IS(words[0] || words[1] != -12 || words[2] || words[3], false);
	CLOSE(mr);
}

enum { KEY = 5 };
static uint64_t total, old[4];

static struct fid_mr *expose_total(void)
{
	struct fid_mr *mr;
	open_sides();
	OK(fi_mr_reg(y->domain, &total, sizeof total, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &mr, NULL));
	return mr;
}

// add has x add 3 to y's total, and says whether C did the sending.
static bool add(uint64_t key, uint64_t *result)
{
	static const uint64_t delta = 3;
	bool had_none = !state_of(x)->add.result;
	*result = 1;
	OK(fi_fetch_atomic(x->ep, &delta, 1, NULL, result, NULL, Y, 0, key, FI_UINT64, FI_SUM, result));
	return had_none && state_of(x)->add.result;
}

static void add_in_c(uint64_t key)
{
	warm();
	IS(add(key, old), true);
}

// Go must take over an addition at any point, and go on numbering its requests from there.
static void mix_additions(void)
{
	struct fid_mr *mr = expose_total();
	warm();
	uint64_t expected = 0;
	for (int round = 0, answered_in_c = 0; round < 2000 || answered_in_c < 200; round++) {
		int n = rand() % 4 ? 1 : 1 + rand() % 4, left = n, messages = 0;
		for (int i = 0; i < n; i++) {
			add(KEY, &old[i]);
			if (rand() % 4)
				continue;
			OK(fi_trecv(y->ep, NULL, 0, NULL, X, 1, 0, NULL));
			OK(rand() % 4 ? fi_tsend(x->ep, NULL, 0, NULL, Y, 1, NULL) : fi_tsendmsg(x->ep, &(struct fi_msg_tagged){.addr = Y, .tag = 1}, FI_FENCE | FI_COMPLETION));
			left++, messages++;
		}
		while (left + messages > 0) {
			messages -= fi_cq_read(y->rx, &entry, 1) == 1;
			if (x->rx != x->tx && rand() % 4 == 0)
				IS(fi_cq_read(x->rx, &entry, 1), -FI_EAGAIN);
			bool in_c = state_of(x)->add.result;
			int64_t looks = state_of(x)->looks;
			if (fi_cq_read(x->tx, &entry, 1) != 1)
				continue;
			left--;
			IS(entry.flags, entry.op_context ? FI_ATOMIC | FI_READ : FI_TAGGED | FI_SEND);
			if (entry.op_context) {
				IS(*(uint64_t *)entry.op_context, expected);
				expected += 3;
				answered_in_c += in_c && state_of(x)->looks == looks - 1;
			}
		}
		IS(total, expected);
	}
	CLOSE(mr);
}

static void each_addition_acts_once_among_other_calls(void) { mix_additions(); }

static void so_it_does_with_locks_and_two_queues(void)
{
	style.safe = style.selective = style.two_queues = true;
	mix_additions();
}

static void an_endpoint_that_only_adds_comes_to_do_so_in_c(void)
{
	struct fid_mr *mr = expose_total();
	for (bool in_c = false; !in_c;) {
		in_c = add(KEY, old);
		IS(next(x, y), 1);
		IS(old[0] + 3, total);
	}
	CLOSE(mr);
}

static void expect_failed_addition(struct side *peer, int code)
{
	IS(next(x, peer), -FI_EAVAIL);
	expect_failure(x, (uintptr_t)old, code);
	IS(old[0], 1);
}

static void an_addition_from_c_fails_as_any_other_does(void)
{
	struct fid_mr *mr = expose_total();
	add_in_c(KEY + 1);
	expect_failed_addition(y, FI_EACCES);

	// y answers a request that x never made.
	add_in_c(KEY);
	struct bypass_link *l = state_of(y)->links;
	struct slot *s = &l->out[l->written % RING_SLOTS];
	memcpy(s->body, (uint64_t[]){state_of(y)->reply_head, state_of(x)->add.seq + 1, 77}, REPLY_SIZE);
	__atomic_store_n(&s->header, (uint32_t)(l->written + 1) | (uint64_t)REPLY_SIZE << 32, __ATOMIC_RELEASE);
	expect_failed_addition(NULL, FI_EREMOTEIO);
	CLOSE(mr);
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(any_mixture_of_calls_matches_in_order), CASE(so_it_does_with_locks), CASE(so_it_does_with_selective_completion_and_two_queues),
		CASE(a_short_format_gets_only_its_fields), CASE(full_queues_refuse_at_the_same_count), CASE(other_calls_see_what_c_has_done),
		CASE(a_directed_receive_takes_only_its_senders_message), CASE(polling_in_c_notices_a_new_peer_and_a_lost_one),
		CASE(an_inject_wakes_a_peer_with_no_further_call), CASE(a_forked_child_leaves_the_rings_alone), CASE(threads_share_an_endpoint),
		CASE(a_failure_names_its_source_where_there_is_room), CASE(a_fetch_and_add_acts_or_says_why_not),
		CASE(each_addition_acts_once_among_other_calls), CASE(so_it_does_with_locks_and_two_queues),
		CASE(an_endpoint_that_only_adds_comes_to_do_so_in_c), CASE(an_addition_from_c_fails_as_any_other_does),
		CASE(a_frame_shorter_than_its_head_drops_the_peer), CASE(so_does_one_that_runs_past_the_data_area),
		CASE(so_does_one_whose_offset_wraps), CASE(so_does_one_longer_than_any_frame),
	};
	int status = run(cases, sizeof cases / sizeof *cases, argc, argv);
	close_sides();
	return status;
}
