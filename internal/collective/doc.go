// Package collective runs schedules on the engine, for both public APIs. It
// checks that ranks agree, tells them all of a failure, and lets the survivors
// agree on who is left.
//
// Except for Prepare and the doing of Work, every call is made under the progress group's lock.
//
// # Messages
//
// In space 2 a tag is a group's 60-bit ID above a 4-bit channel. Channels 0 to 8 carry the messages
// of schedules, in order. Ranks that disagree must not exchange data, so the data word of each
// message is a hash of the call and of the channel's earlier calls, which the receiver compares
// with its own. Channel 15 carries control messages: a byte for the kind, then 64-bit words.
// Messages with different tags may pass each other.
//
//   - 0 Probe: The channel, the number of a call that has stood still, and its hash.
//   - 1 Stop: The calls that can succeed on each channel; the rank to blame; the reason (0
//     abandoned, 1 lost, 2 mismatch); flags (1 the sender has closed the group, 2 the only reason
//     is that some rank has); up to 200 bytes of text. A rank passes on one that lowers its limits.
//   - 2 Vote, 3 Decision: The coordinator that decided; 1 if it answers the receiver's vote; then a
//     bit for each rank that a shrink leaves out.
//   - 4 Loss: As Stop, for the first rank that was lost without a word. It stops nothing.
//   - 5 Introduction: Nothing. It tells a rank that is no neighbour to listen to the sender.
//   - 6 Roll call: The channel and the round; then for up to 16 absent ranks, twice the rank plus 1
//     if it was silent, and its finished calls.
//
// To join in ofi, each member sends all a hello under the tag 14: a random odd number and a hash of
// its host. The hash of the numbers in rank order is the ID. Each then sends all that ID, or 0
// after a failure, and a hash of its table of algorithms, under the receiver's number above the 4
// bits 13.
//
// # Large groups
//
// In a group of up to 16 ranks, each is connected to every other. In a larger one, a rank starts
// with its neighbours: those whose distance is a power of two. A rank that it connects to on first
// use is a contact. News of a failure spreads from neighbour to neighbour.
package collective
