//go:build plugin

// Short messages and a lone fetch-and-add between processes on one host, with no call into Go. This is all
// that C knows of Weft's protocol. Each call does all of its work or none, and then passes to the general one.
#include <string.h>

#include "_cgo_export.h"

#define INLINE static inline __attribute__((always_inline))
#define LOAD(p) __atomic_load_n(p, __ATOMIC_RELAXED)
#define STORE(p, value) __atomic_store_n(p, value, __ATOMIC_RELAXED)
#define PUBLISH(p, value) __atomic_store_n(p, value, __ATOMIC_RELEASE)

// take gets the shard's lock if Go has left it open. A thread that is not attached may be in
// the child of a fork, whose rings are its parent's.
INLINE bool take(struct bypass_state *b)
{
	if (!weft_attached || __atomic_load_n(&b->lock, __ATOMIC_ACQUIRE) != BYPASS_OPEN)
		return false;
	return !LOAD(&b->shared) || __atomic_compare_exchange_n(&b->lock, &(uint32_t){BYPASS_OPEN}, BYPASS_BUSY, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

INLINE void release(struct bypass_state *b) { PUBLISH(&b->lock, BYPASS_OPEN); }

INLINE struct bypass_link *find_link(struct bypass_state *b, fi_addr_t addr)
{
	for (struct bypass_link *l = b->links; l < b->links + b->link_count && addr != FI_ADDR_NOTAVAIL; l++)
		if (l->addr == addr)
			return l;
	return NULL;
}

INLINE uint64_t space_flag(unsigned form) { return form & WEFT_TAGGED ? FI_TAGGED : FI_MSG; }
INLINE size_t head_words(unsigned form) { return MESSAGE_WORDS + (form & WEFT_DATA ? 1 : 0); }

// copy is memcpy, with no call for what fits a slot.
INLINE void copy(void *to, const void *from, size_t len)
{
	if (len > 48) {
		memcpy(to, from, len);
	} else if (len >= 16) {
		memcpy(to, from, 16);
		if (len > 32)
			memcpy(to + 16, from + 16, 16);
		memcpy(to + len - 16, from + len - 16, 16);
	} else if (len >= 8) {
		memcpy(to, from, 8);
		memcpy(to + len - 8, from + len - 8, 8);
	} else if (len >= 4) {
		memcpy(to, from, 4);
		memcpy(to + len - 4, from + len - 4, 4);
	} else if (len) {
		memcpy(to, from, 1);
		memcpy(to + len / 2, from + len / 2, 1);
		memcpy(to + len - 1, from + len - 1, 1);
	}
}

// claim wins back the lines of free slots from their reader, several at a time.
// internal/link/shm/claim_linux.go has the reasons.
enum { CLAIM_STRIDE = 8, CLAIM_BURST = 32, CLAIM_BYTES = 16 << 10 };

INLINE void claim(struct bypass_link *l, uint64_t from, uint64_t end)
{
	end = end < l->limit ? end : l->limit;
	for (uint64_t i = l->claimed > from ? l->claimed : from; i < end; i++)
		STORE(l->out[i % RING_SLOTS].body, 0);
	l->claimed = end;
}

// claim_at_rest prepares for as much as was written since the last rest.
static __attribute__((noinline)) void claim_at_rest(struct bypass_link *l)
{
	uint64_t slots = l->written - l->rested_at, bytes = l->data_at - l->data_rested_at;
	l->rested_at = l->written;
	l->data_rested_at = l->data_at;
	claim(l, l->written + 1, l->written + (slots < CLAIM_BURST ? slots : CLAIM_BURST));
	for (uint64_t at = 0; at < bytes && at < CLAIM_BYTES && l->data_at + at < l->data_limit; at += RING_LINE)
		STORE(l->out_data + l->data_at + at, 0);
}

static __attribute__((noinline)) ssize_t wake_peer(struct object *o, ssize_t result)
{
	weftSettleBypass(o->self);
	return result;
}

// What sending has done.
enum { NOTHING, SENT, SENT_TO_SLEEPER };

// end_sending follows the publishing of a frame, and releases the lock.
INLINE int end_sending(struct bypass_state *b, const struct bypass_link *l)
{
	if (LOAD(&b->lingers))
		STORE(&b->lingers, 0);
	bool asleep = LOAD(l->peer_state) >= RING_ASLEEP;
	release(b);
	return asleep ? SENT_TO_SLEEPER : SENT;
}

INLINE bool has_room_to_complete(const struct bypass_state *b) { return b->sent_tail - b->sent_head < b->sent_room; }

INLINE int send_short(struct object *ep, unsigned form, const void *buf, size_t len, fi_addr_t peer, uint64_t tag, uint64_t data, void *context)
{
	struct bypass_state *b = ep->bypass;
	if (len > RING_LONGEST || !take(b))
		return NOTHING;
	struct bypass_link *l = b->context == ep->id && len < b->send_below[form] ? find_link(b, peer) : NULL;
	int64_t cost = len + MESSAGE_OVERHEAD;
	bool completes = !(form & WEFT_INJECT);
	uint64_t size = 8 * head_words(form) + len;
	bool apart = size > RING_BODY;
	if (!l || l->written == l->limit || (apart && l->data_at + size > l->data_limit) || l->credit < cost ||
	    (completes && !has_room_to_complete(b))) {
		release(b);
		return NOTHING;
	}
	uint64_t number = ++l->written;
	struct slot *s = &l->out[(number - 1) % RING_SLOTS];
	l->credit -= cost;
	uint64_t *frame = apart ? (uint64_t *)(l->out_data + l->data_at) : s->body;
	copy(frame + head_words(form), buf, len);
	frame[0] = b->heads[form & ~WEFT_INJECT];
	frame[1] = tag;
	if (form & WEFT_DATA)
		frame[2] = data;
	if (apart) {
		s->body[0] = l->data_at;
		l->data_at += (size + RING_LINE - 1) & -RING_LINE;
	}
	PUBLISH(&s->header, (uint32_t)number | (size + (apart ? RING_APART : 0)) << 32);

	if (!apart && l->claimed <= number + CLAIM_STRIDE && number - l->rested_at > CLAIM_STRIDE / 2)
		claim(l, number + CLAIM_STRIDE, number + 2 * CLAIM_STRIDE);
	if (completes)
		b->sent[b->sent_tail++ % BYPASS_DEPTH] = (struct bypass_send){(uintptr_t)context, space_flag(form) | FI_SEND};
	return end_sending(b, l);
}

bool weft_add_in_bypass(struct object *ep, uint64_t delta, uint64_t *result, fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	struct bypass_state *b = ep->bypass;
	if (!b || !take(b))
		return false;
	struct bypass_link *l = b->context == ep->id && b->may_add && !b->add.result ? find_link(b, peer) : NULL;
	if (!l || !l->may_add || l->written == l->limit || !has_room_to_complete(b)) {
		release(b);
		return false;
	}
	uint64_t number = ++l->written;
	struct slot *s = &l->out[(number - 1) % RING_SLOTS];
	memcpy(s->body, (uint64_t[]){b->add_head, key, address, sizeof delta, 0, delta}, ADD_SIZE);
	PUBLISH(&s->header, (uint32_t)number | (uint64_t)ADD_SIZE << 32);
	l->adds++;
	b->add = (struct bypass_add){result, l - b->links, number + l->seq_offset, address, key, (uintptr_t)context};
	if (end_sending(b, l) == SENT_TO_SLEEPER)
		wake_peer(ep, 0);
	return true;
}

INLINE bool note_receive(struct object *ep, unsigned form, void *buf, size_t len, fi_addr_t peer, uint64_t tag, uint64_t ignore, void *context)
{
	struct bypass_state *b = ep->bypass;
	if (len >> 40 || !take(b)) // Go checks that so long a buffer can exist
		return false;
	bool directed = peer != FI_ADDR_UNSPEC && b->directed;
	struct bypass_link *from = directed ? find_link(b, peer) : NULL;
	bool noted = b->context == ep->id && len < b->receive_below[form] && b->receive_tail - b->receive_head < b->receive_room && (from || !directed);
	if (noted)
		b->receives[b->receive_tail++ % BYPASS_DEPTH] = (struct bypass_receive){buf, len, tag, ignore, (uintptr_t)context, form, from ? from - b->links : -1};
	release(b);
	return noted;
}

// Each format of a completion is the start of the next.
INLINE void put(struct fi_cq_tagged_entry *e, size_t size, uint64_t context, uint64_t flags, size_t len, uint64_t data, uint64_t tag)
{
	e->op_context = (void *)context;
	if (size >= sizeof(struct fi_cq_msg_entry))
		e->flags = flags, e->len = len;
	if (size >= sizeof(struct fi_cq_data_entry))
		e->buf = NULL, e->data = data;
	if (size >= sizeof(struct fi_cq_tagged_entry))
		e->tag = tag;
}

INLINE const struct slot *next_slot(const struct bypass_link *l) { return &l->in[l->read % RING_SLOTS]; }
INLINE bool has_arrival(const struct bypass_link *l) { return (uint32_t)__atomic_load_n(&next_slot(l)->header, __ATOMIC_ACQUIRE) == (uint32_t)(l->read + 1); }

// next_frame returns the frame that has arrived, or NULL if only Go can read it. The peer can
// change its memory at any time, so each word is read once and checked.
INLINE const uint64_t *next_frame(const struct bypass_link *l, uint64_t *size)
{
	const struct slot *s = next_slot(l);
	*size = LOAD(&s->header) >> 32;
	if (*size <= RING_BODY)
		return s->body;
	uint64_t at = LOAD(&s->body[0]);
	*size -= RING_APART;
	bool readable = *size > RING_BODY && *size <= RING_LONGEST + 8 * head_words(WEFT_DATA) && at <= RING_DATA - *size && at % RING_LINE == 0;
	return readable ? (const uint64_t *)(l->in_data + at) : NULL;
}

// deliver gives the frame that has arrived to the oldest receive, if it is a message that the
// receive accepts and has room for.
INLINE bool deliver(struct bypass_state *b, struct bypass_link *l, void *entry, size_t entry_size)
{
	uint64_t size;
	const uint64_t *frame = next_frame(l, &size);
	if (!frame)
		return false;
	const struct bypass_receive *r = &b->receives[b->receive_head % BYPASS_DEPTH];
	uint64_t head = LOAD(&frame[0]), tag = LOAD(&frame[1]);
	unsigned form = r->form | (head == b->heads[r->form] ? 0 : WEFT_DATA);
	size_t len = size - 8 * head_words(form);
	int64_t cost = len + MESSAGE_OVERHEAD;
	if (head != b->heads[form] || len > size || len > r->len || !b->matches[r->form] ||
	    (r->tag ^ tag) & ~r->ignore || (r->from >= 0 && b->links + r->from != l) || l->allowance < cost)
		return false;
	copy(r->buf, frame + head_words(form), len);
	bool has_data = form & WEFT_DATA;
	put(entry, entry_size, r->context, space_flag(form) | FI_RECV | (has_data ? FI_REMOTE_CQ_DATA : 0), len, has_data ? frame[2] : 0, tag);
	l->allowance -= cost;
	l->read++;
	b->receive_head++;
	return true;
}

// answer ends the fetch-and-add, if the frame that has arrived says that it has succeeded.
INLINE bool answer(struct bypass_state *b, struct bypass_link *l, void *entry, size_t entry_size)
{
	const struct slot *s = next_slot(l);
	if (b->links + b->add.link != l || LOAD(&s->header) >> 32 != REPLY_SIZE || LOAD(&s->body[0]) != b->reply_head || LOAD(&s->body[1]) != b->add.seq)
		return false;
	*b->add.result = LOAD(&s->body[2]);
	put(entry, entry_size, b->add.context, FI_ATOMIC | FI_READ, 0, 0, 0);
	b->add.result = NULL;
	l->acked = b->add.seq;
	l->answered++;
	l->read++;
	return true;
}

// read_link takes what it can from a link on which a frame has arrived, and releases the lock.
static __attribute__((noinline)) ssize_t read_link(struct object *cq, struct bypass_link *l, void *entries, size_t count)
{
	struct bypass_state *b = cq->bypass;
	size_t n = b->add.result && cq->id == b->transmit_cq && answer(b, l, entries, cq->entry_size);
	size_t most = b->receive_tail - b->receive_head;
	most = cq->id != b->receive_cq ? 0 : count < most ? count : most;

	// Once the receives are used up, a look at the next slot would only wait for its line.
	while (n < most && has_arrival(l) && deliver(b, l, entries + n * cq->entry_size, cq->entry_size))
		n++;
	if (n == 0) {
		uint64_t size;
		const uint64_t *frame = next_frame(l, &size);
		if (!frame || (uint8_t)LOAD(frame) != (uint8_t)b->heads[0]) // it is no short message
			STORE(&b->lingers, 1);
		release(b);
		return weft_cq_ops.read(&cq->as.cq, entries, count);
	}
	PUBLISH(l->shown_read, l->read);
	bool asleep = LOAD(l->peer_state) > RING_ASLEEP;
	release(b);
	return asleep ? wake_peer(cq, n) : (ssize_t)n;
}

static __attribute__((noinline)) ssize_t read_sent(struct object *cq, void *entries, size_t count)
{
	struct bypass_state *b = cq->bypass;
	size_t n = 0;
	for (; n < count && b->sent_head != b->sent_tail; n++) {
		const struct bypass_send *s = &b->sent[b->sent_head++ % BYPASS_DEPTH];
		put(entries + n * cq->entry_size, cq->entry_size, s->context, s->flags, 0, 0, 0);
	}
	release(b);
	return n;
}

// look returns a link on which a frame has arrived, or NULL. The links take turns to be first.
INLINE struct bypass_link *look(struct bypass_state *b)
{
	for (uint32_t left = b->link_count, i = b->turn; left > 0; left--) {
		i = i + 1 < b->link_count ? i + 1 : 0;
		struct bypass_link *l = &b->links[i];
		if (has_arrival(l)) {
			b->turn = i;
			return l;
		}
		if (l->rested_at != l->written)
			claim_at_rest(l);
	}
	return NULL;
}

// may_answer counts a read that C answers for Go.
INLINE bool may_answer(struct bypass_state *b, const struct object *cq)
{
	if (b->looks <= 0 || LOAD(b->signal) || (cq->id != b->transmit_cq && cq->id != b->receive_cq))
		return false;
	b->looks--;
	return true;
}

INLINE bool has_sent(const struct bypass_state *b, const struct object *cq) { return b->sent_head != b->sent_tail && cq->id == b->transmit_cq; }
INLINE bool sees_all(const struct bypass_state *b) { return b->idle && !LOAD(&b->lingers); }

static ssize_t cq_read(struct fid_cq *fid, void *entries, size_t count)
{
	struct object *cq = (struct object *)fid;
	struct bypass_state *b = cq->bypass;
	if (!count || !USABLE(entries) || !take(b))
		return weft_cq_ops.read(fid, entries, count);
	bool empty = false;
	if (may_answer(b, cq)) {
		if (has_sent(b, cq))
			return read_sent(cq, entries, count);
		struct bypass_link *l = look(b);
		if (l)
			return read_link(cq, l, entries, count);
		empty = sees_all(b);
	}
	release(b);
	return empty ? -FI_EAGAIN : weft_cq_ops.read(fid, entries, count);
}

// Only Go knows what to call a sender.
static ssize_t cq_readfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources)
{
	struct object *cq = (struct object *)fid;
	struct bypass_state *b = cq->bypass;
	bool empty = false;
	if (count && USABLE(entries) && take(b)) {
		empty = may_answer(b, cq) && !has_sent(b, cq) && !look(b) && sees_all(b);
		release(b);
	}
	return empty ? -FI_EAGAIN : weft_cq_ops.readfrom(fid, entries, count, sources);
}

#define EP ((struct object *)ep)
#define PLAIN(desc) (!(desc) && !EP->own_flags && !EP->finds_devices && ROOM(buf, len))
#define SEND(general, form, desc, tag, data, context) { \
	int done = PLAIN(desc) ? send_short(EP, form, buf, len, peer, tag, data, context) : NOTHING; \
	return done == SENT ? 0 : done == NOTHING ? general : wake_peer(EP, 0); \
}
#define SOURCE(form) (!(form) && EP->directs_only_tagged ? FI_ADDR_UNSPEC : peer)
#define RECEIVE(general, form, tag, ignore) { return PLAIN(desc) && note_receive(EP, form, buf, len, SOURCE(form), tag, ignore, context) ? 0 : general; }
#define OUT struct fid_ep *ep, const void *buf, size_t len

static ssize_t msg_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t peer, void *context)
	RECEIVE(weft_msg_ops.recv(ep, buf, len, desc, peer, context), 0, 0, 0)
static ssize_t msg_send(OUT, void *desc, fi_addr_t peer, void *context)
	SEND(weft_msg_ops.send(ep, buf, len, desc, peer, context), 0, desc, 0, 0, context)
static ssize_t msg_senddata(OUT, void *desc, uint64_t data, fi_addr_t peer, void *context)
	SEND(weft_msg_ops.senddata(ep, buf, len, desc, data, peer, context), WEFT_DATA, desc, 0, data, context)
static ssize_t msg_inject(OUT, fi_addr_t peer)
	SEND(weft_msg_ops.inject(ep, buf, len, peer), WEFT_INJECT, NULL, 0, 0, NULL)
static ssize_t msg_injectdata(OUT, uint64_t data, fi_addr_t peer)
	SEND(weft_msg_ops.injectdata(ep, buf, len, data, peer), WEFT_INJECT | WEFT_DATA, NULL, 0, data, NULL)

static ssize_t tag_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t peer, uint64_t tag, uint64_t ignore, void *context)
	RECEIVE(weft_tagged_ops.recv(ep, buf, len, desc, peer, tag, ignore, context), WEFT_TAGGED, tag, ignore)
static ssize_t tag_send(OUT, void *desc, fi_addr_t peer, uint64_t tag, void *context)
	SEND(weft_tagged_ops.send(ep, buf, len, desc, peer, tag, context), WEFT_TAGGED, desc, tag, 0, context)
static ssize_t tag_senddata(OUT, void *desc, uint64_t data, fi_addr_t peer, uint64_t tag, void *context)
	SEND(weft_tagged_ops.senddata(ep, buf, len, desc, data, peer, tag, context), WEFT_TAGGED | WEFT_DATA, desc, tag, data, context)
static ssize_t tag_inject(OUT, fi_addr_t peer, uint64_t tag)
	SEND(weft_tagged_ops.inject(ep, buf, len, peer, tag), WEFT_TAGGED | WEFT_INJECT, NULL, tag, 0, NULL)
static ssize_t tag_injectdata(OUT, uint64_t data, fi_addr_t peer, uint64_t tag)
	SEND(weft_tagged_ops.injectdata(ep, buf, len, data, peer, tag), WEFT_TAGGED | WEFT_INJECT | WEFT_DATA, NULL, tag, data, NULL)

static struct fi_ops_msg msg_ops;
static struct fi_ops_tagged tagged_ops;
static struct fi_ops_cq cq_ops;

__attribute__((constructor)) static void make_tables(void)
{
	msg_ops = weft_msg_ops;
	msg_ops.recv = msg_recv;
	msg_ops.send = msg_send, msg_ops.senddata = msg_senddata;
	msg_ops.inject = msg_inject, msg_ops.injectdata = msg_injectdata;
	tagged_ops = weft_tagged_ops;
	tagged_ops.recv = tag_recv;
	tagged_ops.send = tag_send, tagged_ops.senddata = tag_senddata;
	tagged_ops.inject = tag_inject, tagged_ops.injectdata = tag_injectdata;
	cq_ops = weft_cq_ops;
	cq_ops.read = cq_read, cq_ops.readfrom = cq_readfrom;
}

void weft_join_bypass(struct object *o, struct bypass_state *b, uintptr_t id)
{
	o->bypass = b;
	o->id = id;
	if (o->as.fid.fclass == FI_CLASS_CQ)
		o->as.cq.ops = &cq_ops;
	else
		o->as.ep.msg = &msg_ops, o->as.ep.tagged = &tagged_ops;
}
