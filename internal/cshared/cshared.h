// What a shared library's C functions do before they call Go. See doc.go.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#pragma GCC visibility push(hidden)

extern __thread bool weft_attached __attribute__((tls_model("initial-exec")));
bool weft_attach(void);

// weft_enter must come before each call into Go. It starts the runtime if nothing
// has, and prepares the calling thread. It returns false in a process that was forked
// after the runtime started, which has Go's memory and none of its threads.
static inline bool weft_enter(void) { return __builtin_expect(weft_attached, 1) || weft_attach(); }

// weft_started says whether this process, or one that it was forked from, has started
// the runtime.
bool weft_started(void);

// weft_first_copy is the distance to a copy of this very library that the process
// loaded earlier from another file, or 0.
extern ptrdiff_t weft_first_copy;

#pragma GCC visibility pop

// WEFT_DEFER, as the first statement of a public function that returns a value, passes
// the call to the first copy, so that only that one starts a runtime.
#define WEFT_DEFER(function, ...) \
	if (__builtin_expect(weft_first_copy != 0, 0)) \
		return ((__typeof__(&function))((char *)function + weft_first_copy))(__VA_ARGS__)
