// Package progress polls links, and decides who does the polling, how long it
// spins before it sleeps, and which writes share a system call.
//
// Waking a goroutine takes longer than a round trip through shared memory. So a
// caller that waits polls the links itself, and a progress goroutine polls only
// when no caller does. [State] says who has the duty at each moment.
//
// Polling every link would make idle peers cost time. So only a few busy sources
// are hot, and polled in every round. The rest are armed, and watched through one
// epoll descriptor.
//
// The package takes no lock. Package core calls it under a shard's lock, and
// runs the loops that release that lock.
//
// # The policies
//
//   - One waiter spins, for up to 100 µs after anything last moved, and the others park. After each
//     spin that ends in sleep anyway, twice as many waits skip it. A spinner yields its processor
//     when another process wants it, and then ends each round at its own completion.
//   - Up to 512 busy links of a shard are polled directly, two of them sockets. The rest are armed,
//     and watched by one epoll descriptor, which Go's netpoller watches in turn. An idle peer costs
//     no time.
//   - When no caller polls, the progress goroutine does. It takes over within 2 ms of the last
//     call, and at once if the caller leaves others parked and has not been coming straight back.
//   - A blocking call flushes before it waits, and goroutines that send at about the same time
//     share that write. Of posted operations, a lone one leaves at once, and those with FI_MORE or
//     in a burst share one write at the next poll, or within 2 ms.
package progress
