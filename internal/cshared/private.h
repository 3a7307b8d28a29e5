// What the C files of this package share.
#pragma once

#include <pthread.h>
#include <signal.h>

#include "cshared.h"

#pragma GCC visibility push(hidden)

// The phases of the library. In an executable, such as a test, Go starts as usual and
// the phase goes from LOADING to ORDINARY.
extern enum weft_phase { LOADING, ORDINARY, DORMANT, STARTED, FORKED } weft_phase;

// weft_take_signals installs our handlers, once Go has said which are its own.
void weft_take_signals(void);

// weft_correct_mask is for one of Go's threads to call while it blocks every signal. When
// Go next sets the thread's mask, the program's signals stay blocked.
void weft_correct_mask(void);

// weft_close_sockets closes Weft's sockets in the child of a fork.
void weft_close_sockets(void);

#pragma GCC visibility pop

// The linker sends this library's own calls of these functions to __wrap_NAME.
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __real_sigaction(int, const struct sigaction *, struct sigaction *);
