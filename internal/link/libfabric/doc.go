// Package libfabric makes links of a libfabric endpoint. Package provider/libfabric says what a
// user sees.
//
// # Packets and control messages
//
// A process has one libfabric endpoint for each device, under one lock, since adapters have few
// contexts. Peers are admitted on Weft's TCP port, so they also need an IP route. They swap their
// names on the fabric there, with a random 64-bit token that each packet must carry.
//
// A packet's header is four little-endian 64-bit words: the receiver's token, the packet's number,
// how many packets its sender has read, and how often that has abandoned reads. A sender stays
// within 32 packets of what its peer has read, or 256 if they hold 4 KiB or less, and the
// receiver puts them in order.
//
// The TCP connection stays open as the control channel. The body of a message is three such
// counts, of packets sent, arrived and read, unless it is given here.
//
//   - 1, hello: The token (8 bytes), the packet size (4), the length of the name on the fabric (2),
//     that name, and the provider's.
//   - 2, asleep: I have stopped polling. Ring with your next packet.
//   - 3, ring: Packets are on their way.
//   - 4, ping, and 5, pong: What has arrived? A sender asks before it closes, and while packets are
//     unconfirmed.
//   - 6, heard: Your first packet has crossed the fabric.
//   - 7, RMA: The number of my RMA endpoint (8 bytes) and its name, or 0 once it has closed. 0 and
//     one more byte say that one is being opened.
//   - 8, process: On shm, before the hello. shm_linux.go has its body, and says why each link to
//     another process has an endpoint of its own there.
//
// A peer that goes on answering but gets no packets is lost within PeerTimeout, with an error that
// names the provider.
//
// # Large transfers
//
// The side that is to get the bytes of a large message, write or read takes them straight from the
// other's buffer, by fi_read. A read cannot be cancelled, so reads have a second endpoint, which is
// closed when one must be stopped. rma_linux.go has the argument, target_linux.go the remote key,
// and fi.Reads the differences among providers.
//
// # What providers require
//
// The provider in internal/testing/fitest demands all of these at once, and aborts if one is not
// met. It also gives no order and no wait object, and needs manual progress and FI_THREAD_DOMAIN.
//
//   - FI_CONTEXT, FI_CONTEXT2, FI_MSG_PREFIX: Each buffer has room for both before it.
//   - FI_MR_LOCAL, FI_MR_ALLOCATED: The link's own buffers are registered 16 at a time, and a
//     buffer that is read for that transfer.
//   - FI_MR_ENDPOINT: Each registration is bound, enabled, and closed before the endpoint.
//   - FI_MR_VIRT_ADDR, FI_MR_PROV_KEY: The remote key has the provider's address and key. With
//     FI_MR_RAW nothing is read.
//   - FI_RX_CQ_DATA; no tagged format of completion: The link uses no completion data, and
//     FI_CQ_FORMAT_MSG.
//   - A small max_msg_size: Packets hold that much, from 256 bytes to 64 KiB.
//   - Tagged messages alone: Every packet has the tag 0.
//
// The sockets provider stalls for good if TCP's window closes inside one of its headers, so it is
// given one packet of 32 KiB at a time.
package libfabric
