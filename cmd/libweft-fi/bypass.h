// What C may do by itself while it has a shard's lock. internal/core/bypass.go explains the
// scheme and each field, and a test checks that the two agree.
#pragma once

#include <stdint.h>

enum { BYPASS_LINKS = 16, BYPASS_DEPTH = 256 };
enum { BYPASS_CLOSED, BYPASS_OPEN, BYPASS_BUSY };
enum { RING_SLOTS = 256, RING_BODY = 56, RING_APART = 1 << 24, RING_DATA = 4 << 20, RING_LINE = 64, RING_LONGEST = 4 << 10, RING_ASLEEP = 2 };
enum { MESSAGE_WORDS = 2, MESSAGE_OVERHEAD = 384 };

// A fetch-and-add's frame is its first word, key, address and length, a word that is unused, and the
// operand. Its reply is a first word, the request's sequence number, and the old value.
enum { ADD_SIZE = 48, REPLY_SIZE = 24 };

// A message's frame is its first word, its tag, its data if it has any, and its bytes.
struct slot { uint64_t header, body[RING_BODY / 8]; };

struct bypass_link {
	uint64_t addr;
	struct slot *out, *in;
	uint64_t written, limit, read;
	char *out_data, *in_data;
	uint64_t data_at, data_limit;
	uint64_t claimed, rested_at, data_rested_at;
	uint64_t *shown_read, *peer_state;
	int64_t credit, allowance;
	uint64_t may_add, seq_offset, adds, answered, acked;
};

struct bypass_send { uint64_t context, flags; };

struct bypass_receive {
	void *buf;
	uintptr_t len;
	uint64_t tag, ignore, context;
	uint32_t form;
	int32_t from;
};

struct bypass_add {
	uint64_t *result;
	uint64_t link, seq, address, key, context;
};

struct bypass_state {
	uint32_t lock, shared, lingers, idle;
	uintptr_t context, transmit_cq, receive_cq;
	uint32_t *signal;
	int64_t looks;
	uint64_t send_below[8], receive_below[2], directed;
	uint32_t matches[2];
	uint64_t heads[4];
	uint64_t add_head, reply_head, may_add;
	struct bypass_add add;
	uint32_t link_count, turn;
	uint32_t sent_head, sent_tail, sent_room;
	uint32_t receive_head, receive_tail, receive_room;
	struct bypass_link links[BYPASS_LINKS];
	struct bypass_send sent[BYPASS_DEPTH];
	struct bypass_receive receives[BYPASS_DEPTH];
};
