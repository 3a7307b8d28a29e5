// Package stripe spreads a link's bulk data over further TCP streams.
//
// One socket is served by one core, and a cloud may cap each flow at a fraction of its
// interface. So under load a link gets streams, which carry only the bytes of large
// transfers. Frames stay on the link, which keeps their order.
//
// To the engine this is a link.Direct, as an RDMA read is:
//
//  1. The sender opens a window on its buffer, and the remote key travels in a frame (serve.go).
//  2. The receiver cuts the transfer into pieces, and asks for each on the stream that
//     will finish it first (fetch.go).
//  3. On each side, a goroutine for each stream moves the bytes between the socket and the
//     program's memory. It runs the cipher too, and holds no lock.
//  4. The next Poll reports that the copy has ended.
//
// The window stays open until then, so the pieces of a broken stream are asked for again.
// If no stream is left, the copy fails and the engine sends the bytes on the link itself.
//
// A stream carries data one way. Whichever way that is, the side that dialled the link dials it.
//
// # How many streams
//
// A link gets up to 32 streams each way, for transfers of 64 KiB or more. The sender measures its
// rate with 0, 4, 8, 16 and 32 streams, and keeps the fewest that are fastest. They close after 2 s
// without work. Streams need 2 processors, or 4 between two ends on one host. A stream that is
// silent for 2 s counts as broken. Device memory and files always go on the link itself.
//
// # The protocol
//
// The dialler of a tcp link gives it a random name of 8 bytes, in its hello. It may later dial
// further connections through the same handshake, each with that name and one byte: 0 if the stream
// is to carry data to the acceptor, and 1 if from it. One that names no link of the same instance
// is closed.
//
// A remote key is a window's number, and a byte for how many streams the sender wants. It is also
// how an acceptor asks for streams. On a stream, the receiver sends requests of three words: the
// window, an offset, and a length of at most 512 KiB. The sender answers each in turn with a header
// of 64 bytes: the request again, a byte that is 0 if the bytes follow and 1 if the window has
// closed, and a byte for how many streams it now wants. Either side may close a stream at any
// point, and the receiver then asks again on another.
package stripe
