// What the C and Go halves of this package share.
#pragma once

#include <stdlib.h>

#include "weft.h"

// The library's thread-local storage comes from the little that the loader keeps spare, so this is small.
typedef struct {
	struct weft_error error;
	bool (*interrupted)(void *);
	void *argument;
} capi_thread;

// Go has no const, and keeps these names in the prototypes that it generates.
typedef const char capi_text;
typedef const struct weft_config capi_config;
typedef const struct weft_join_config capi_join_config;
typedef const struct weft_range capi_range;
typedef const struct weft_extent capi_extent;
typedef const struct weft_notice capi_notice;
typedef const struct weft_collective capi_collective;
typedef const weft_request capi_request;

#pragma GCC visibility push(hidden)
void capi_set_text(char *text);
bool capi_interrupted(void);
bool capi_put(const struct weft_store *store, const char *key, const char *value);
bool capi_get(const struct weft_store *store, const char *key, char *value, size_t size);
#pragma GCC visibility pop
