// Package wire holds the layouts of the engine's frames, and is the only place
// that parses them. The frames are the same on every link.
//
// A frame starts with its Kind, and integers are little-endian. A parser reads
// each field once, because a frame may lie in memory that the peer can change.
//
// After the handshake, a link carries frames, which arrive whole, and the bytes of numbered
// transfers, in one order. Unused bytes are sent as zero and ignored, as are unknown flags and any
// bytes after a frame that has no payload. An unknown kind or space, or a length that does not fit,
// drops the peer.
//
// # Requests
//
// Each request takes the next sequence number of its direction, from 1. The number is not sent.
// Byte 1 has the flags, and the 64-bit words start at byte 8.
//
//   - 1 Message, which is eager: byte 2 is the space. The words are the tag and, only with flag 1,
//     the data. The message follows.
//   - 2 RTS, a request to send: byte 2 is the space. The words are the tag, the data and the
//     length. The link's remote key follows, of up to 128 bytes.
//   - 3 Write: the words are the key, the address, the length and the data. The bytes follow,
//     unless they come as a transfer. With flag 8 a remote key follows instead.
//   - 4 Read: the words are the key, the address, the length and one that is unused.
//   - 5 Atomic: byte 2 is the operation, and byte 3 the datatype. The words are those of a Write.
//     The operands follow, and then the comparands.
//
// The flags are these:
//
//   - 1: The data is for the receiver's completion.
//   - 2: A Message wants an Ack.
//   - 4: An Atomic wants the old values. An RTS is deferred: its message would have been eager but
//     for throttling, so the receiver may fetch and keep it before a receive has matched it.
//   - 8: A Write can be pulled.
//   - 16: An access is a piece of a larger one, and the target does not count it.
//   - 32: An RTS is speculative: its bytes follow it.
//   - 64: The request is paid from a floor.
//   - 128: An access asks for a Map of its region, on shm. At most 16 such may be ahead of the
//     latest request that a Reply or an Ack has covered.
//
// Some flags mean something else on other kinds.
//
//   - On a Write or a Read, 32 says that the payload starts with a list of 1 to 512 ranges, each an
//     address and a length, which take the place of the address and must add up to the length. The
//     target checks every range before a byte moves. A listed Write's bytes follow as a transfer;
//     with flag 8 its remote key follows the list, and data is that key's length. Flag 2 says that
//     it is part of a job of 32 MiB or more.
//   - On a Message, 8 says that its bytes lie in a shared buffer. Its payload is then two words:
//     the buffer's number and the length.
//
// An Atomic acts on at most 4 KiB, and one that only reads has no operands. Spaces: 0 tagged, 1
// untagged, 2 collective, 3 stream. Operations and datatypes have libfabric's numbers.
//
// # Control frames
//
// Byte 1 is a code, and the words start at byte 8. These frames cost no credit and are never
// refused. The words of each are in parentheses.
//
//   - 6 Reply (sequence). Ends a Write, Read or Atomic. Up to 4 KiB that was read or fetched
//     follows. Code: status.
//   - 7 CTS (sequence, number, length). Clear to send: stream that much of an RTS's message. Length
//     0 stops it; a new CTS starts again. For a Write with flag 8: stream all of it. Code: 1 if the
//     message was expected.
//   - 8 FIN (sequence). Finish: an RTS's message was received or discarded.
//   - 9 Withdraw (sequence). An RTS, or a streamed Write or Read, is cancelled.
//   - 10 Ack (sequence). All requests up to this one were taken in.
//   - 11 Sync. Asks for an Ack, even of no request. It also asks a stalled sender for a sign of
//     life.
//   - 12 Credit (bytes). Grants credit. While throttled, messages over 384 bytes go by rendezvous,
//     unless injected. Code: 1 if throttled.
//   - 13 CreditRequest (bytes). The sender cannot afford a request of this cost.
//   - 14 CreditRecall. Asks for unused credit back.
//   - 15 CreditReturn (bytes). Gives unused credit back.
//   - 16 Map (key, base, length). The link has passed a region's descriptor, or on verbs the
//     payload is a remote key for the region. The code has the rights: 1 to read, and 2 to write.
//   - 17 Unmap (key). That region is closed.
//   - 18 Welcome (number). The connection is the one to use. Up to 256 bytes of the application's
//     follow.
//   - 19 Refuse. The connection is not to be used. The code is 1 for a duplicate, 2 if rejected and
//     3 if full. The application's bytes follow, as in a Welcome.
//   - 20 Goodbye (sequence). The last frame. It names the last request that came.
//   - 21 Offer (sequence). The bytes of a Read can be pulled. A remote key follows.
//   - 22 Pulled (sequence). The offered bytes were pulled, or with code 1 are to be streamed
//     instead. The Reply comes after that.
//   - 23 Refill (bytes). Gives back what was spent from a floor. Code: class.
//   - 24 Query (tag). Asks whether such a message would be consumed on arrival. Code: space.
//   - 25 Ready (tag, sequence). Answers a Query: the message would be consumed, once the requests
//     up to that one had been taken in. Code: space.
//   - 26 Attached. The sender's engine holds the connection, and will take a Welcome.
//   - 27 Vacated. The sender no longer listens at its address.
//
// Statuses: 0 done, 1 no such region, 2 no right, 3 out of bounds, 4 misaligned, 5 unsupported, 6
// withdrawn, 7 device failed, 8 the memory faulted, 9 the file is short, 10 its disk is full, 11 it
// failed in another way. Status 5 also refuses a list past the 128th. The bytes of a Read that
// fails mean nothing. Every Write, Read and Atomic gets one Reply, and at most 1,024 may await
// theirs.
//
// A Reply also acknowledges the requests up to its own.
//
// A Map or an Unmap with code 128 is about a shared buffer, whose number, from 0 to 63, is in place
// of the key. The receiver counts in the 64-bit word at byte 64 of the buffer's header page: 1 once
// it has mapped it, and 1 more each time that it gives it back. The buffer may be sent, or
// unmapped, only while that count is one more than its sends, or unmapped if it has had none.
//
// A transfer's id is four times its number plus its kind: 0 for a message, numbered by its CTS; 1
// for a Write and 2 for a Read of over 4 KiB, numbered as the request; 3 for a speculative message,
// numbered as its RTS. Bytes for an unknown id are dropped.
//
// # Rendezvous
//
// A large message is an RTS, a CTS once a receive has matched it, the transfer, and a FIN. The
// bytes stay with the sender until the FIN.
//
// A speculative message saves the round trip: it needs no CTS if a receive is waiting with room for
// it all. Otherwise its bytes are dropped, and a later CTS asks for them again; any CTS stops the
// first stream. Either way it ends with FIN. The code of a CTS is only a hint of whether
// speculation will pay.
//
// # Pulling
//
// A remote key lets the side that is to get some bytes copy them from the other's memory. Only the
// link reads it. Its holder may always ask for a stream instead, and must if the pull fails. The
// stream starts from the first byte.
//
//   - A message has the remote key in its RTS. The receiver sends FIN after a pull, or CTS to ask
//     for a stream.
//   - A write from device memory, or on a link with streams or an adapter, has it in the Write,
//     with flag 8. The target sends Reply after a pull, or CTS to ask for a stream.
//   - A read of that kind has it in an Offer. The reader sends Pulled after a pull, or Pulled with
//     the code for declined to ask for a stream.
//
// # Opening and closing
//
// Of two endpoints, the one with the lower instance, then context, decides. The other speaks first,
// with Attached. The decider answers with Welcome on their first connection and Refuse on any
// other, so dialling each other at once leaves one connection. Nothing else is sent before that, so
// a connection that ends sooner has carried nothing, and its dialler tries again. An endpoint that
// has MaxPeers peers sends Refuse as its first frame, in either role. Of FI_EP_MSG endpoints the
// one that accepts decides, and there is no Attached.
//
// A side that closes sends what had completed, then Goodbye. It goes on reading until its link says
// that all has arrived, since a TCP socket closed with unread input resets. If it sent the Welcome
// and its endpoint stays open, it also waits for a frame or a hang-up from the peer, so that its
// next connection cannot overtake this one.
//
// A Welcome on a second connection says that the first is over. Its receiver takes in what the
// first had brought, and then drops it. An endpoint numbers its Welcomes in rising order, and one
// that is read after a later one drops only its own connection.
//
// # Credit
//
// A Message costs its length plus 384. An RTS, and a Write or Atomic with data, cost 384. A sender
// starts with a pool of 8 KiB, and is dropped if it overspends. How much more to grant is the
// receiver's own choice.
//
// Bytes that reach a TCP socket whose process has exited make its kernel throw away what it had yet
// to deliver. So on tcp, Credit and Refill go only with other frames, or to a peer that has asked
// or is throttled. While such an answer may be on its way, Messages ask for an Ack, and complete on
// it.
//
// # Floors
//
// One kind of traffic can empty the pool, so each class also has a floor of 4,608 bytes. The
// classes are 0 for tagged and untagged messages, which keep one order; 1 for collectives, 2 for
// streams, 3 for writes and 4 for atomics. Reads cost nothing. A sender spends from a floor only
// while it is throttled and the pool cannot pay. The receiver sends Refill as it lets go of what
// was paid for.
//
//   - A message, a write or an atomic that is paid from its floor is like any other.
//   - Before each message of a collective that is to use the floor, the sender sends a Query for
//     its tag. It waits for a Ready whose sequence number covers all requests before the Query. The
//     receiver drops such a message if it finds no receive, since its call has failed.
//   - Streams need one Query and its Ready, after which their floor has no limit. Their messages
//     are consumed on arrival, and get no Refill.
//
// So groups that the receiver does not know take none of its memory, and hold up no other. A
// receiver that cannot answer a Query keeps no tag. It sends Ready for each collective receive that
// it posts from then on, and for streams once it consumes them. A Credit that is not throttled ends
// that, and voids all Queries.
package wire
