// On arm64 Go saves a frame pointer just below the stack pointer, which is where the kernel
// starts a signal's frame. So here no handler may run on a goroutine's stack, however large.
#include <sys/mman.h>

#include "private.h"

enum { GUARD = 64 << 10, ROOM = 1 << 20 };

static pthread_key_t stack_key;

static void free_stack(void *memory)
{
	stack_t now;
	if (!sigaltstack(NULL, &now) && now.ss_sp == (char *)memory + GUARD)
		sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
	munmap(memory, GUARD + ROOM);
}

static void make_key(void) { pthread_key_create(&stack_key, free_stack); }

// give_stack gives the thread an alternate stack if it has none. If that fails, Go gives it one of 32 KiB.
static void give_stack(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	stack_t now;
	if (sigaltstack(NULL, &now) || !(now.ss_flags & SS_DISABLE))
		return;
	char *memory = mmap(NULL, GUARD + ROOM, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
	if (memory == MAP_FAILED)
		return;
	mprotect(memory, GUARD, PROT_NONE);
	sigaltstack(&(stack_t){.ss_sp = memory + GUARD, .ss_size = ROOM}, NULL);
	pthread_once(&once, make_key);
	pthread_setspecific(stack_key, memory);
}

void weft_move_handlers(void)
{
	give_stack();
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action;
		if (__real_sigaction(number, NULL, &action) || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN || action.sa_flags & SA_ONSTACK)
			continue;
		action.sa_flags |= SA_ONSTACK;
		__real_sigaction(number, &action, NULL);
	}
}
