// A user-level thread, such as one of Argobots under Mochi or DAOS, runs on a stack of its own. At
// each call from there, Go asks again where the thread's stack is. For the main thread the C library
// reads /proc/self/maps to answer, which takes hundreds of times as long as the call.
#include "private.h"

static __thread struct { void *low; size_t size; } stack;

__attribute__((visibility("hidden")))
int __wrap_pthread_getattr_np(pthread_t thread, pthread_attr_t *attr)
{
	bool own = pthread_equal(thread, pthread_self());
	if (own && stack.size) { // Go looks at no other attribute
		pthread_attr_init(attr);
		return pthread_attr_setstack(attr, stack.low, stack.size);
	}
	int failure = __real_pthread_getattr_np(thread, attr);
	if (own && !failure)
		pthread_attr_getstack(attr, &stack.low, &stack.size);
	return failure;
}
