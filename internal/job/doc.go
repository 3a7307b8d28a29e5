// Package job connects the processes of a job to each other. It is a client of core.
//
//  1. A rank learns its number, the size of its job, the job's identity and the way to
//     rank 0: from a list, from its launcher's variables, or over PMI or PMIx (start.go).
//  2. It opens its endpoint and dials rank 0. Rank 0's status tells it whether that is
//     its own job, and is forming (root.go).
//  3. A round of the bootstrap gives every rank the address of every other, and connects
//     it to its neighbours (bootstrap.go).
//
// To take back a rank, the survivors do steps 2 and 3 again with the endpoints that they
// have, while the replacement does all three.
//
// The messages that form a job are untagged, in space 1. They are JSON, whose unknown keys are
// ignored, apart from the table of addresses. status.go, message.go and table.go have the layouts.
//
// # Which address a rank is reached at
//
// A rank's peers first try the address from which it reached rank 0. For a rank on rank 0's host,
// they try the one at which they reached that. They then try up to 12 of its others, those on a
// network of their own first, each 100 ms after the last. Link-local addresses count. A connection
// is kept only if the right process answers.
//
// Two ranks share a host if they have the same kernel, network namespace and first address, and
// reached rank 0 from the same one. That tells apart machines that were cloned from one snapshot.
package job
