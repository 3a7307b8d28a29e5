// What the C files of this package share.
#pragma once

#include <pthread.h>
#include <signal.h>

#include "cshared.h"

#pragma GCC visibility push(hidden)

// The phases of the library. In an executable, such as a test, Go starts as usual and
// the phase goes from LOADING to ORDINARY.
extern enum weft_phase { LOADING, ORDINARY, DORMANT, STARTED, FORKED } weft_phase;

// weft_take_signal puts our handler in front of the program's action, and
// weft_return_signal takes it away.
void weft_take_signal(int number);
void weft_return_signal(int number);

// weft_correct_mask is called with a signal that is taken, that the thread blocks and that
// Go is about to unblock. When Go does, the program's signals stay blocked.
void weft_correct_mask(int number);

// weft_move_handlers has the program's present handlers run on an alternate stack in the calling
// thread, on a processor where they must.
#ifdef __aarch64__
void weft_move_handlers(void);
#else
static inline void weft_move_handlers(void) {}
#endif

// weft_close_sockets closes Weft's sockets in the child of a fork.
void weft_close_sockets(void);

#pragma GCC visibility pop

// The linker sends this library's own calls of these functions to __wrap_NAME.
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __real_pthread_getattr_np(pthread_t, pthread_attr_t *);
int __real_sigaction(int, const struct sigaction *, struct sigaction *);
int __real_setenv(const char *, const char *, int);
