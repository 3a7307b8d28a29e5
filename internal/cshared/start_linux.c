// Starts the Go runtime at the first call that needs it.
//
// Go's constructor sets signal actions, and then makes a thread that starts the runtime
// from the arguments and environment that the constructor was given. While the library
// loads, both steps are made to do nothing. The first call runs the constructor again.
#include <errno.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "_cgo_export.h"
#include "private.h"

enum weft_phase weft_phase;
__thread bool weft_attached;

static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static uintptr_t held_back; // the function of the thread that was not made
static bool has_threads;    // Go has made one

static void die(const char *why)
{
	fprintf(stderr, "weft: cannot start the Go runtime: %s\n", why);
	abort(); // as Go does
}

static void *need(void *allocated)
{
	if (!allocated)
		die("out of memory");
	return allocated;
}

struct thread { void *(*run)(void *), *argument; bool first; };

static void *run_thread(void *p)
{
	struct thread t = *(struct thread *)p;
	free(p);
	if (t.first) { // Go gives this one's mask to all the others, which need SIGURG
		sigset_t urgent;
		sigemptyset(&urgent);
		sigaddset(&urgent, SIGURG);
		pthread_sigmask(SIG_UNBLOCK, &urgent, NULL);
	}
	weft_correct_mask(t.first ? SIGPROF : SIGURG);
	return t.run(t.argument);
}

__attribute__((visibility("hidden")))
int __wrap_pthread_create(pthread_t *id, const pthread_attr_t *attr, void *(*run)(void *), void *argument)
{
	if (weft_phase == LOADING) {
		held_back = (uintptr_t)run;
		return 0;
	}
	if (weft_phase == ORDINARY)
		return __real_pthread_create(id, attr, run, argument);
	struct thread *t = need(malloc(sizeof *t));
	*t = (struct thread){run, argument, !__atomic_exchange_n(&has_threads, true, __ATOMIC_RELAXED)};
	if (t->first) { // Go has now said which handler is its own
		const int taken[] = {SIGSEGV, SIGBUS, SIGPIPE, SIGURG, SIGRTMIN};
		for (size_t i = 0; i < sizeof taken / sizeof *taken; i++)
			weft_take_signal(taken[i]);
	}
	int failure = __real_pthread_create(id, attr, run_thread, t);
	if (failure)
		free(t);
	return failure;
}

// Go repeats in C each change to its copy of the environment, so SyncEnvironment would
// rewrite the program's entries, and one from putenv would no longer follow its buffer.
__attribute__((visibility("hidden")))
int __wrap_setenv(const char *name, const char *value, int overwrite)
{
	const char *now = getenv(name);
	return now && !strcmp(now, value) ? 0 : __real_setenv(name, value, overwrite);
}

static void before_fork(void) { pthread_mutex_lock(&starting); }
static void in_parent(void) { pthread_mutex_unlock(&starting); }

static void in_child(void)
{
	if (weft_phase == STARTED) {
		weft_phase = FORKED;
		weft_attached = false;
		weft_close_sockets();
	}
	pthread_mutex_unlock(&starting);
}

// This runs after Go's constructor, whose object file is the first to be linked.
__attribute__((constructor)) static void loaded(void)
{
	weft_phase = held_back ? DORMANT : ORDINARY;
	pthread_atfork(before_fork, in_parent, in_child);
}

typedef void constructor(int argc, char **argv);

// Go's constructor has no symbol that C can name. Of the library's few constructors, it
// is the one that lies among the runtime's assembly, as its thread's function does.
static constructor *go_constructor(void)
{
	extern const char __ehdr_start[] __attribute__((visibility("hidden")));
	const uintptr_t *list = NULL;
	size_t count = 0;
	for (const ElfW(Dyn) *d = _DYNAMIC; d->d_tag != DT_NULL; d++) {
		if (d->d_tag == DT_INIT_ARRAY)
			list = (const uintptr_t *)(__ehdr_start + d->d_un.d_ptr);
		if (d->d_tag == DT_INIT_ARRAYSZ)
			count = d->d_un.d_val / sizeof *list;
	}
	uintptr_t nearest = 0;
	for (size_t i = 0; i < count; i++)
		if (labs((long)(list[i] - held_back)) < labs((long)(nearest - held_back)))
			nearest = list[i];
	return (constructor *)nearest;
}

// go_arguments lays out what the kernel gives a new program: arguments, environment and
// auxiliary vector. The runtime keeps it.
static char **go_arguments(void)
{
	static const unsigned long auxiliary[] = {AT_PAGESZ, AT_SYSINFO_EHDR, AT_HWCAP, AT_HWCAP2, AT_SECURE};
	enum { AUXILIARY = sizeof auxiliary / sizeof *auxiliary };
	size_t variables = 0;
	while (environ && environ[variables])
		variables++;
	char **block = need(calloc(4 + variables + 2 * (AUXILIARY + 1), sizeof *block)), **next = block;
	*next++ = need(strdup(program_invocation_name));
	*next++ = NULL;

	// Preemption by signal would end the program's sleeps with EINTR, and a stack that
	// shrank would undo weftGrowStack. The first GODEBUG counts, and its last settings.
	const char *theirs = getenv("GODEBUG");
	if (asprintf(next++, "GODEBUG=%s,asyncpreemptoff=1,gcshrinkstackoff=1", theirs ? theirs : "") < 0)
		need(NULL);
	for (size_t i = 0; i < variables; i++)
		*next++ = need(strdup(environ[i]));
	*next++ = NULL;

	for (size_t i = 0; i < AUXILIARY; i++) {
		*next++ = (char *)auxiliary[i];
		*next++ = (char *)getauxval(auxiliary[i]);
	}
	return block;
}

bool weft_started(void) { return __atomic_load_n(&weft_phase, __ATOMIC_RELAXED) != DORMANT; }

// meet_go makes the thread's first call, for which it blocks every signal.
static void meet_go(void)
{
	weft_correct_mask(SIGPROF);
	weftGrowStack();

	// On a thread that it already had, Go has set no mask, and the signal is still pending.
	sigset_t mask;
	pthread_sigmask(SIG_SETMASK, NULL, &mask);
	if (sigismember(&mask, SIGSEGV)) {
		sigemptyset(&mask);
		sigaddset(&mask, SIGPROF);
		sigtimedwait(&mask, NULL, &(struct timespec){0});
	}
}

bool weft_attach(void)
{
	if (weft_phase == FORKED)
		return false;
	if (weft_phase == ORDINARY)
		return weft_attached = true;
	int was_errno = errno;
	sigset_t all, was;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &was);

	pthread_mutex_lock(&starting);
	weft_move_handlers();
	weft_take_signal(SIGPROF);
	if (weft_phase == DORMANT) {
		weft_phase = STARTED;
		go_constructor()(1, go_arguments());
		if (!__atomic_load_n(&has_threads, __ATOMIC_RELAXED))
			die("its constructor was not found");
	}
	meet_go();
	weft_return_signal(SIGPROF);
	pthread_mutex_unlock(&starting);

	// A fault that is blocked ends the process, and Go must survive a peer's access to memory that has gone.
	sigdelset(&was, SIGSEGV);
	sigdelset(&was, SIGBUS);
	weft_attached = true;
	pthread_sigmask(SIG_SETMASK, &was, NULL);
	errno = was_errno;
	return true;
}
