// Package shm is the link between processes on one host: a ring for each
// direction in one sealed memfd, and a Unix socket that serves as the doorbell,
// carries descriptors, and tells of the peer's death.
//
// The peer can write anything to the shared memory at any time. So each value is
// read from it once and checked, and nothing read there is used as a pointer.
//
// # Why it is built as it is
//
// The memfd is passed over an abstract Unix socket, so nothing is put in /dev/shm, and a killed
// process leaves nothing behind.
//
//   - A message of up to 40 bytes shares its cache line with the word that the reader polls.
//     Winning a line back from the reader takes as long as the reader's fetching it, so the writer
//     does that early, with a store to a free byte.
//   - A writer uses 256 KiB of its data area, or 2 MiB on the 16 links of a process that first
//     carry that much, which doubles the bandwidth. An area that has lain unused for a second is
//     given back to the kernel.
//   - Where two cores share no cache, ordinary stores into the ring are slow. The writer times its
//     copies, and on amd64 then uses non-temporal stores.
//   - A doorbell needs a fence on both sides, and one for each message would halve the rate. So a
//     side fences once, as it wakes. One that arms while its peer is awake looks again after 4 ms,
//     then ever more rarely.
//   - The receiver of a large message times both the ring and process_vm_readv, and uses the
//     faster. Each such read also fetches a random word, which proves that the process is the right
//     one, and then checks that the sender has not cancelled. No peer writes into private memory.
//
// # The layout
//
// After admission the dialler sends the byte 'f' with a sealed memfd, and the acceptor answers 'b'
// once it has mapped it. From then on 'b' is the doorbell, and 'f' passes a region's memfd. Each
// memfd starts with one page whose first 32-bit word is the revoked flag. The offsets after that
// page are these, where side is 0 for the dialler and 1 for the acceptor:
//
//   - 384 × side: Its state, which is 0 awake, 1 rung, 2 armed, 3 armed for room too.
//   - 384 × side + 128: How many of the peer's slots this side has consumed.
//   - 384 × side + 256: Four words: its count of retractions; the address of its cookie; the
//     cookie; a count that is odd while it pulls from device memory.
//   - 4,096 + 16,384 × side: Its 256 slots of 64 bytes.
//   - 36,864 + 4,194,304 × side: Its data area, of 4 MiB.
//
// A slot's first word has the slot's number, from 1, in its low 32 bits; then 24 bits of length;
// then a kind. Kind 0 is a frame of up to 312 bytes, which starts in the slot's other 56 and runs
// on over the whole of the next slots, but never past the last. Those slots count too. If one then
// starts with the number that it will have on the next lap, the reader changes that before it gives
// the slot back. The writer may store anything in free parts of its data area, and in free slots
// after their first word.
//
// For kind 1, a frame, and 2, a piece of a transfer, the second word is an offset in the data area
// and the third the transfer's id. A frame has at most 65,664 bytes.
//
// A remote key for host memory is two words: the message's address and the sender's count of
// retractions. One for device memory is that count; a byte for the kind of device; words for the
// process, the allocation's address, its size and the offset in it; and the driver's handle. A
// remote key is void once the count has changed.
//
// A byte 'c' on the socket comes with a packet socket that holds the descriptors of a device's
// chunks. Each packet is a name of 64 bytes, and a word for the size of each descriptor. A remote
// key gives that name in place of the driver's handle. A socket with no packet asks the peer to
// pass its chunks again.
package shm
