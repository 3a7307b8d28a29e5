// Package xnet speaks the protocol of libfabric's tcp provider, to peers that
// are not Weft. docs/reference/interop.md says what it carries.
//
// It is a link that plays the far engine: it turns the engine's frames into
// libfabric's and back, and answers for credits and rendezvous itself. So these
// peers share the matcher, regions and completions, and cost the others nothing.
//
// Payloads over 16 KiB move straight between the socket and the user's buffer.
//
// # The protocol
//
// A connection opens with the control header that package admit describes. Its data is the
// application's for FI_EP_MSG. For FI_EP_RDM it is a version, a feature byte, the listening port
// and the process id. Weft gives version 0, which turns libfabric's rendezvous off. It refuses a
// request that crosses its own, and both sides try again.
//
// Each frame then starts with this header:
//
//	Offset  Size  A frame's header
//	0       1     3
//	1       1     operation: 0 message, 1 tagged message, 2 read, 3 response, 4 write
//	2       2     flags: 1 CQ data; 4 or 8, an acknowledgement is wanted
//	4       1     2 makes operation 0 an acknowledgement
//	5       1     segments of a read or write, at most 4
//	6       1     length of the header, at most 120
//	7       1     count of frames, modulo 256
//	8       8     length of the frame
//	16            CQ data, if flagged; the tag, or each segment's address, length and key
//
// Integers are in the hosts' order, or big-endian if that differs. An acknowledgement or a response
// is for the oldest request that awaits one. A fence is a read of no segments. A frame that breaks
// these rules drops the peer; FuzzFrames feeds the parser and the engine behind it.
package xnet
