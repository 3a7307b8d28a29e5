// Package mux carries any number of byte streams in one peer's messages, each with
// a window of its own, so that one that nobody reads holds up no other. It is the
// protocol beneath weftnet. Like the engine it never blocks, and is called under a
// shard's lock.
//
// # Frames
//
// In space 3, weftnet's, a tag is a number that the dialler chose, then a bit that is set in the
// dialler's frames, then 3 bits of kind. These messages are always eager. Frames for an unknown
// connection are dropped.
//
//   - 0 Data: The next bytes, within what was granted.
//   - 1 Open: A new connection, which grants 256 KiB.
//   - 2 Grant: A 32-bit count of further bytes. The first answers an Open.
//   - 3 Finish: No more data follows.
//   - 4 Close: No more data follows, and no more is read.
//   - 5 Refuse, 6 Full: There is no listener, or no room in its backlog.
//   - 7 Want: The sender has used up its grants. On tcp, a Grant goes only in answer to this, or
//     with data.
package mux
