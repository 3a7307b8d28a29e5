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
//   - fork_linux.c closes Weft's sockets in a child that is forked later.
//   - copies_linux.c finds an earlier copy of the library, whose runtime then serves both.
//   - [SyncEnvironment] shows Go what the program has set since.
//
// The runtime is not patched. The linker's --wrap sends its calls of pthread_create
// and sigaction to this package, and GODEBUG does the rest.
package cshared
