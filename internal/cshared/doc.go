// Package cshared makes a Go runtime fit to live in a C process. Both libweft.so and
// the plug-in for libfabric import it, and call weft_enter (cshared.h) before Go.
//
// Left alone, a library built with -buildmode=c-shared starts its runtime as it is
// loaded. That runtime takes signals that the program has blocked, interrupts it with
// SIGURG, overflows a goroutine's stack if one of the program's handlers runs there,
// and sees the environment as it was at exec. Here:
//
//   - start_linux.c holds the runtime back until the first call that needs it, so loading
//     starts nothing and a child forked before that call can start its own.
//   - signals_linux.c keeps every asynchronous signal off Go's threads, and leaves the
//     program's handlers as they are.
//   - onstack_linux_arm64.c adds SA_ONSTACK to those handlers, which that processor needs.
//   - fork_linux.c closes Weft's sockets in a child that is forked later.
//   - stack_linux.c keeps calls from a user-level thread's stack quick.
//   - copies_linux.c finds an earlier copy of the library, whose runtime then serves both.
//   - [SyncEnvironment] shows Go what the program has set since.
//
// The runtime is not patched. The linker's --wrap sends its calls of pthread_create,
// pthread_getattr_np, sigaction and setenv to this package, and GODEBUG does the rest. That depends
// on how Go's constructor works, so a new release of Go needs the plug-in's tests.
//
// # What is left
//
//   - A thread's first call unblocks SIGSEGV and SIGBUS there for good, and for its duration
//     puts a handler in front of the program's action for SIGPROF.
//   - On arm64, a handler that is set after a thread's first call needs SA_ONSTACK.
//   - A SIGURG that the program blocks is delivered if it is pending while the runtime starts.
//   - Each of Go's threads corrects its mask by a SIGURG to itself. If the program has since set
//     an action for that signal, the action gets it, and that thread may take SIGCHLD,
//     SIGPROF and SIGRTMIN.
//   - For the microsecond before a correction, a SIGPROF or SIGCHLD that has no handler counts as
//     unblocked: the first would end the process, and the second may be lost.
//   - A child that is forked between the making of a socket and its marking keeps that socket.
package cshared
