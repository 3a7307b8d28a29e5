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
#elif defined __riscv
	uintptr_t pc = context->uc_mcontext.__gregs[REG_PC];
#elif defined __s390x__
	uintptr_t pc = context->uc_mcontext.psw.addr;
#else
#error "where this processor's signal context has the program counter is not known"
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

// Go's threads inherit a mask of every signal, but each then unblocks SIGCHLD and
// SIGPROF, and would take them from a program that waits with sigwait or signalfd. So a
// thread starts with a SIGURG pending. That arrives the moment Go sets the mask, ahead
// of any signal for the whole process, and its handler corrects the mask.
enum { NEW_THREAD = 0x77656674 };

void weft_correct_mask(void)
{
	pthread_sigqueue(pthread_self(), SIGURG, (union sigval){.sival_int = NEW_THREAD});
}

static void on_signal(int number, siginfo_t *info, void *p)
{
	ucontext_t *context = p;
	if (number == SIGURG && info->si_code == SI_QUEUE && info->si_value.sival_int == NEW_THREAD) {
		sigaddset(&context->uc_sigmask, SIGCHLD);
		sigaddset(&context->uc_sigmask, SIGPROF);
		sigaddset(&context->uc_sigmask, SIGURG);
	} else if (number == SIGURG || !in_this_library(context)) {
		pass_on(number, info, context);
	} else if (number != SIGPIPE && info->si_code > 0) {
		go_handler(number, info, context);
	} else if (number != SIGPIPE || info->si_pid != getpid()) {
		pass_on(number, info, context);
	}
}

void weft_take_signals(void)
{
	static const int taken[] = {SIGSEGV, SIGBUS, SIGPIPE, SIGURG};
	for (size_t i = 0; i < sizeof taken / sizeof *taken; i++) {
		struct sigaction *theirs = &programs[taken[i]], ours = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
		__real_sigaction(taken[i], NULL, theirs);
		if (taken[i] == SIGPIPE && theirs->sa_handler == SIG_IGN)
			continue; // and the programs that it runs inherit that
		ours.sa_flags |= theirs->sa_handler == SIG_DFL || theirs->sa_handler == SIG_IGN ? SA_RESTART : theirs->sa_flags & SA_RESTART;
		sigfillset(&ours.sa_mask);
		__real_sigaction(taken[i], &ours, NULL);
	}
}
