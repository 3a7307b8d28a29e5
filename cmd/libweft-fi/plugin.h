// What the C and Go halves of the plug-in share. It compiles against the headers
// of libfabric 1.17 and of 2.x, and links to neither.
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>

#include "../../internal/cshared/cshared.h"
#include "bypass.h"

enum { WEFT_VERSION = FI_VERSION(0, 2), WEFT_ALIAS_VERSION = FI_VERSION(9999, 1) };

#pragma GCC visibility push(hidden)

// An object is any of libfabric's, followed by the Go value behind it.
struct object {
	union {
		struct fid fid;
		struct fid_fabric fabric;
		struct fid_domain domain;
		struct fid_av av;
		struct fid_av_set av_set;
		struct fid_mr mr;
		struct fid_cq cq;
		struct fid_eq eq;
		struct fid_cntr cntr;
		struct fid_wait wait;
		struct fid_poll poll;
		struct fid_ep ep;
		struct fid_mc mc;
	} as;
	void *self;     // pinned while the object is open
	bool own_flags; // it is an endpoint whose usual flags are not those of package ofi
	bool finds_devices; // it is an endpoint to which a buffer with no descriptor may be a device's
	bool directs_only_tagged; // it is an endpoint whose untagged receives alone ignore their source

	// For an endpoint or a completion queue that bypass.c may serve.
	struct bypass_state *bypass; // pinned while the domain is open
	uintptr_t id;
	size_t entry_size;
};

struct object *weft_new_object(size_t fclass, uintptr_t context);

// weft_join_bypass gives an endpoint or a completion queue the tables of bypass.c.
void weft_join_bypass(struct object *o, struct bypass_state *b, uintptr_t id);

// weft_add_in_bypass sends a plain fetch-and-add with no call into Go, and says whether it could.
bool weft_add_in_bypass(struct object *ep, uint64_t delta, uint64_t *result, fi_addr_t peer, uint64_t address, uint64_t key, void *context);

extern struct fi_ops_cq weft_cq_ops;
extern struct fi_ops_msg weft_msg_ops;
extern struct fi_ops_tagged weft_tagged_ops;
extern struct fi_ops_rma weft_rma_ops;
extern struct fi_ops_atomic weft_atomic_ops;
extern struct fi_ops_collective weft_collective_ops;

// These allocate as fi_freeinfo frees.
struct fi_info *weft_new_info(void);
struct fid_nic *weft_new_nic(void);

// Later headers put this field in a union, where Go cannot name it.
enum fi_progress *weft_data_progress(struct fi_domain_attr *attr);

// What follows tclass in libfabric 2.6.
struct later_domain_attr { size_t max_ep_auth_key; uint32_t max_group_id; uint64_t max_cntr_value, max_err_cntr_value; };
struct later_domain_attr *weft_later_domain_attr(struct fi_domain_attr *attr);

// With FI_MR_DMABUF, which came in libfabric 1.20, mr_iov points to these.
struct dmabuf { int fd; uint64_t offset; size_t len; uintptr_t base_addr; };

bool weft_cuda_is_loaded(void);

// An alias is a name of libfabric's that the plug-in answers to.
struct alias {
	const char *name;
	const char *core; // its first part
	bool layered;     // it ends in ofi_rxm
};
struct fi_provider;
void weft_take_alias(struct fi_provider *provider);
const struct alias *weft_alias(void); // NULL if there is none
bool weft_alias_fits(const struct fi_info *hints);

// The forms of the calls that transfer, as bits.
enum {
	WEFT_TAGGED = 1,
	WEFT_DATA = 2,   // it carries data for the peer's completion
	WEFT_INJECT = 4, // it leaves no completion
	WEFT_USUAL = 8,  // it takes no flags, so the endpoint's apply
};

// The changes to a set of addresses.
enum { WEFT_INSERT, WEFT_REMOVE, WEFT_UNION, WEFT_INTERSECT, WEFT_DIFF };

// weft_is_chosen says whether a query with these hints should be answered.
bool weft_is_chosen(const struct fi_info *hints);

#pragma GCC visibility pop

// GO calls into Go, unless this is the child of a fork.
#define GO(call) (weft_enter() ? (call) : -FI_EOPBADSTATE)

// ENTRY defines a function of libfabric's tables as one call into Go.
#define ENTRY(type, name, call, ...) static type name(__VA_ARGS__) { return GO(call); }

// Go's runtime dies if it finds a pointer into the first page on a stack, and so does a null
// pointer that it follows. USABLE is false for both, and for the top of the address space.
#define USABLE(p) ((uintptr_t)(p) >= 4096 && (uintptr_t)(p) < -(uintptr_t)4096)
#define OPTIONAL(p) (USABLE(p) ? (void *)(p) : NULL)
#define ROOM(p, len) (USABLE(p) || !(len))

// IF makes a call if its arguments meet a condition, and otherwise logs that and fails.
#define IF(condition, call) ((condition) ? (call) : weftBadArgument((char *)__func__, (char *)#condition))

#define SELF(fid) (((struct object *)(fid))->self)
