// Keeps Go and the program out of each other's signals.
//
// Go never sets an action itself. It needs only the faults of its own code, which it
// turns into panics, and to survive its own writes to a closed socket. One handler here
// tells those from the program's, which it passes on. Being C, it also lets a crash
// handler's backtrace reach the code that crashed.
#include <errno.h>
#include <stdint.h>
#include <ucontext.h>
#include <unistd.h>

#include "private.h"

typedef void handler(int, siginfo_t *, void *);

static handler pass_on, *go_handler;
static struct sigaction programs[NSIG]; // the actions that ours replaced

__attribute__((visibility("hidden")))
int __wrap_sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
	bool dying = weft_phase == STARTED && action && action->sa_handler == SIG_DFL; // after a fatal error
	if (weft_phase == ORDINARY || dying)
		return __real_sigaction(number, action, old);
	if (action && number == SIGSEGV && !go_handler)
		go_handler = action->sa_sigaction;
	if (old) // Go calls this one for a fault of the library's C code
		*old = (struct sigaction){.sa_sigaction = pass_on, .sa_flags = SA_SIGINFO | SA_ONSTACK};
	return 0;
}

static bool in_this_library(const ucontext_t *context)
{
	extern const char __ehdr_start[] __attribute__((visibility("hidden"))), __etext[] __attribute__((visibility("hidden")));
#if defined __x86_64__
	uintptr_t pc = context->uc_mcontext.gregs[REG_RIP];
#elif defined __aarch64__
	uintptr_t pc = context->uc_mcontext.pc;
#elif defined __powerpc64__
	uintptr_t pc = context->uc_mcontext.gp_regs[32];
#else
#error "on this processor Go sets signal actions by itself, where the linker cannot intercept that"
#endif
	return pc >= (uintptr_t)__ehdr_start && pc < (uintptr_t)__etext;
}

// pass_on does what the kernel would have done with the program's action.
static void pass_on(int number, siginfo_t *info, void *p)
{
	ucontext_t *context = p;
	struct sigaction action = programs[number];
	bool fault = (number == SIGSEGV || number == SIGBUS) && info->si_code > 0;
	if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
		if (fault || (action.sa_handler == SIG_DFL && number != SIGURG)) {
			__real_sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
			if (!fault) // which comes again by itself
				raise(number);
		}
		return;
	}
	if (action.sa_flags & SA_RESETHAND)
		programs[number].sa_handler = SIG_DFL;
	sigset_t mask = action.sa_mask;
	for (int other = 1; other < NSIG; other++)
		if (sigismember(&context->uc_sigmask, other) == 1 || (other == number && !(action.sa_flags & SA_NODEFER)))
			sigaddset(&mask, other);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	if (action.sa_flags & SA_SIGINFO)
		action.sa_sigaction(number, info, context);
	else
		action.sa_handler(number);
}

// Whatever mask a thread has, Go unblocks SIGCHLD, SIGPROF and SIGRTMIN as it takes the thread on,
// and would so take them from a program that waits with sigwait or signalfd. So the thread first
// sends itself a signal, which stays pending. That arrives the moment Go sets the mask, ahead of
// any signal for the whole process, and its handler corrects the mask.
//
// The threads that Go makes use SIGURG. The first thread and the program's own keep their masks
// but for those three, so they borrow SIGPROF. A debugger stops at neither.
//
// A signal whose default is death acts as it is sent, so one could strike just before the
// correction. Timers send SIGRTMIN often enough for that, so it gets a handler if it has none.
enum { NEW_THREAD = 0x77656674 };

void weft_correct_mask(int number)
{
	pthread_sigqueue(pthread_self(), number, (union sigval){.sival_int = NEW_THREAD});
}

static bool corrects_mask(int number, const siginfo_t *info)
{
	bool lost = info->si_code == SI_USER && info->si_pid == 0; // RLIMIT_SIGPENDING left no room for the value
	return (number == SIGURG || number == SIGPROF) && (lost || (info->si_code == SI_QUEUE && info->si_value.sival_int == NEW_THREAD));
}

static void on_signal(int number, siginfo_t *info, void *p)
{
	ucontext_t *context = p;
	if (corrects_mask(number, info)) {
		const int blocked[] = {SIGCHLD, SIGPROF, SIGRTMIN, SIGSTKFLT, SIGURG};
		for (size_t i = 0; i < sizeof blocked / sizeof *blocked; i++)
			sigaddset(&context->uc_sigmask, blocked[i]);
	} else if ((number != SIGSEGV && number != SIGBUS && number != SIGPIPE) || !in_this_library(context)) {
		pass_on(number, info, context);
	} else if (number != SIGPIPE && info->si_code > 0) {
		go_handler(number, info, context);
	} else if (number != SIGPIPE || info->si_pid != getpid()) {
		pass_on(number, info, context);
	}
}

void weft_take_signal(int number)
{
	struct sigaction theirs, ours = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
	__real_sigaction(number, NULL, &theirs);
	if (theirs.sa_sigaction == on_signal || (number == SIGRTMIN && theirs.sa_handler != SIG_DFL))
		return;
	if (number == SIGPIPE && theirs.sa_handler == SIG_IGN)
		return; // and the programs that it runs inherit that
	programs[number] = theirs;
	bool handled = theirs.sa_handler != SIG_DFL && theirs.sa_handler != SIG_IGN;
	ours.sa_flags |= handled ? theirs.sa_flags & (SA_RESTART | SA_ONSTACK) : SA_RESTART | SA_ONSTACK;
	if (number != SIGPROF) // which is only borrowed, so a profiler keeps its stack
		ours.sa_flags |= SA_ONSTACK;
	sigfillset(&ours.sa_mask);
	__real_sigaction(number, &ours, NULL);
}

void weft_return_signal(int number)
{
	struct sigaction now;
	__real_sigaction(number, NULL, &now);
	if (now.sa_sigaction == on_signal)
		__real_sigaction(number, &programs[number], NULL);
}
