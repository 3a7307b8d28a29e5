// Package schedule turns a collective into one rank's list of sends, receives
// and reductions. It moves no data and knows no engine.
//
// Each algorithm is tested against a plain reference, on 1 to 33 ranks if it uses messages. On
// 1,024 simulated ranks, the rounds, messages and bytes of those must match their formulas. The
// default table of algorithms is one of the formats that peers share: ranks whose tables differ
// refuse to join.
package schedule
