// Package admit is the handshake that opens every connection, and the rule for who gets in.
//
//  1. The opening shows that both sides speak the same protocol.
//  2. Each side asks its kernel who the other is, and makes an offer. The two offers
//     give the terms, or a refusal. rule.go has the rule.
//  3. TLS starts, if the terms have it, and each side proves its secret.
//  4. Each side says who it is, and the listener's application may still refuse.
//
// The handshake runs over TCP or, for shm, over a Unix socket. docs/reference/security.md says what
// it does and does not prove. Integers are little-endian unless this says otherwise.
//
//	dialler                            listener
//	   request ---------------------->
//	           <---------------------- accept with its offer, or reject
//	   offer ------------------------>
//	           <-- TLS, if in use --->
//	   proof ------------------------>                    with a secret or the user's key
//	           <---------------------- proof, or a refusal
//	   hello, signature ------------->
//	           <---------------------- hello, signature; or a refusal
//
// That is two round trips, one more for the proofs, and one more for TLS. Neither side reads past
// the last byte of the handshake.
//
// # The opening
//
// The request and its answer are the 32-byte control header of libfabric's tcp provider. libfabric
// ignores bytes 4 to 23 and sends zeros there, so each side can tell from the magic number which
// protocol the other speaks. A dialler that would also talk to libfabric adds the data that
// libfabric expects, which Weft ignores.
//
//	Offset  Size    Field
//	0       1       3
//	1       1       0 request, 1 accept, 6 reject, 128 inquiry
//	2       2       length of the data that follows, big-endian, at most 256
//	4       8       WEFT\r\n\x1a\n
//	12, 13  1 each  the sender's protocol: 3
//	24      8       1, in the sender's byte order; 0 in a reject
//
// One number covers every format that peers share. Peers whose numbers differ refuse each other,
// with an error that names both. The data of an accept is the listener's offer, and that of a
// reject is a refusal.
//
// An ofi endpoint checks the address that a dialler states with an inquiry, in place of a request.
// The listener answers anybody's inquiry with an accept whose data is its incarnation, and hangs
// up.
//
// # Messages
//
// A message is a kind (1 byte), a length (2 bytes, at most 4096) and a body.
//
//   - 1 offer: flags (1), a nonce (32) and, from a listener that offers a direct connection over
//     TCP, the dialler's address and its own as text.
//   - 2 proof: up to 8 values of 32 bytes.
//   - 3 hello: the incarnation (16), the kind of endpoint (1: reliable 0, connected 1, datagram 2),
//     the dialler's context (2), the context that it wants (2), the host (8: a hash of the kernel's
//     boot id, or 0), and four fields, each after a 2-byte length.
//   - 4 signature: an Ed25519 public key (32) and its signature (64); left out on a direct
//     connection.
//   - 5 refusal: a code (0 refused, 1 authentication, 2 protocol, 3 provider not served) and the
//     reason as text, in at most 1024 bytes.
//
// Each side works out the terms from the flags of the two offers, so a refusal at this step needs
// no message.
//
//   - 1: the sender has TLS. Both must, or neither. On a Unix socket the listener decides.
//   - 2: the sender has a secret. Both must, or neither.
//   - 4: the sender has no secret, and admits this peer. Without a secret, each side must set this
//     flag or the next.
//   - 8: the sender cannot learn whose the peer is. If either sets it, both prove the user's key.
//   - 16: the sender has Cleartext. If both set it, a secret does not start TLS.
//   - 32: the sender takes the connection to be direct: the peer is its own user's and, for a
//     dialler, sees the same addresses. If both set it, neither a secret nor the user's key starts
//     TLS.
//
// The four fields of a hello are the endpoint's name (printable ASCII, at most 1024 bytes), the
// application's connection data (256), the provider that the connection is for (64) and that
// provider's own data (255). The listener fills in only its incarnation and name. An incarnation is
// the first 16 bytes of the SHA-256 of the public key.
//
// The transcript is both openings, the dialler's offer, 32 bytes from the TLS exporter
// "EXPORTER-weft-admission" if TLS is in use, and every later message so far. Proofs and signatures
// are over "weft dialler" or "weft listener", a zero byte, and the transcript. A proof is
// HMAC-SHA256, keyed with a secret. The dialler proves each secret that it holds, and the listener
// the first of its own that matched. The exporter's next 32 bytes are the key of providers that
// seal their packets.
//
// # What the proofs give
//
// The secret is never sent, and the nonces keep a recording from being replayed. The dialler proves
// first, so connecting to a port yields nothing to guess against. It says nothing more until the
// listener has proved too. With a secret the cipher is TLS 1.3, with a certificate that nobody
// checks. The proofs are bound to that session, so a go-between cannot pass them on.
//
// Peers are told apart by their incarnation, which is the hash of the key that signs the handshake.
// So a peer cannot take another's place by stating its incarnation. The further streams of a tcp
// peer pass the rule too, and prove that they are that peer's, so the application is not asked
// about them.
//
// # Whose process the peer is
//
// With no secret, only the user's own processes get in. On a Unix socket, SO_PEERCRED names the
// user. For TCP on Linux, sock_diag gives the owner of the other end. A socket that no process
// holds, such as one in TIME_WAIT, has none. In a user namespace, all the users that have no number
// there appear as one, so that number is never trusted.
//
// Where the kernel cannot tell, both sides prove a random key in weft/user-key-HOST under
// os.UserCacheDir, which is made on first use for the user alone.
package admit
