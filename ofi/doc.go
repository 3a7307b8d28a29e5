// Package ofi is the OpenFabrics Interfaces, the API of libfabric, in Go. It
// follows libfabric's manual pages in meaning, and each doc comment names the
// call that it stands for.
//
// [GetInfo] describes the ways to communicate. From one of them come a [Fabric],
// a [Domain], and in that an [Endpoint], which is bound to an [AV] of peers and
// to a [CQ], and then enabled. Operations are posted to the endpoint and end,
// each exactly once, in the queue.
//
// No mode bit is required, and local buffers need no registration. An
// operation's context is any uint64, and an address is a string such as
// "10.0.0.1:4000". A buffer belongs to its operation until that completes.
//
// [EAGAIN] and [EAVAIL] are returned bare, so they may be compared with == and
// cost nothing. Every other error is an [*Error], which says why, and whose code
// [errors.Is] finds.
//
// Every call is safe from any goroutine, unless the domain was opened with
// [ThreadDomain]. Even then [CQ.Signal], [Counter.Add] and the methods of an
// [EQ] are.
//
// # Discovery
//
// There is an entry for each provider, type of endpoint, and address of an interface that is up.
// shm has one for each type. Within a provider the order is FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM, and
// then the interface that another host is most likely to reach: IPv4 before IPv6, and link-local
// addresses, container bridges such as docker0, and loopback last.
//
// Where more than one provider is allowed, the first entries name them together, as "shm,tcp". Such
// an endpoint reaches each peer by the fastest one that can.
//
// Fabric.ProvName is the provider. Fabric.Name and Domain.Name are the subnet and the interface,
// and both are "shm" for that provider. SrcAddr and DestAddr are ip:port on every provider, and an
// endpoint listens on its entry's SrcAddr, where port 0 takes a free one. NIC has the address, MTU
// and state, and on Linux also the driver, PCI address, IDs and speed.
//
// GetInfo's node, its service or both name the peer. Only the interface on the route to it is
// listed, unless the hints or FI_TCP_IFACE name another. A service alone is this host. With
// [FlagSource] they name the address to listen on, and a service alone is every interface. With
// neither, SrcAddr and DestAddr in the hints count.
//
// A node is a host name, an IP address (with its zone if it is link-local), host:port, or
// fi_sockaddr_in://host:port. FlagNumericHost refuses to look a name up. A service is a port or a
// name such as http.
//
// # Hints
//
// A zero field asks for nothing.
//
//   - Primary capabilities: only those asked for are granted; with none, all but FI_HMEM and FI_AV_USER_ID.
//     With no modifier such as FI_SEND, all that apply are implied.
//   - Secondary capabilities: granted when asked for, or when Caps is zero. FI_SOURCE_ERR is
//     granted only when asked for.
//   - Modes, MRMode: any are accepted and none is required. FI_MR_BASIC and FI_MR_SCALABLE are
//     granted as asked.
//   - Message order: FI_ORDER_SAS always. The others are granted when asked for, since they can
//     hold an operation back.
//   - Completion order: none is offered.
//   - Threading, progress, AVType: as asked. The defaults are FI_THREAD_SAFE and FI_PROGRESS_AUTO.
//   - Sizes and counts: the entry has at least as much. A queue is as deep as asked, and 65,536 by
//     default.
//   - NIC: each field that is set must be equal; MTU and Speed are lower bounds.
//   - TClass: as asked. On verbs, a DSCP ([TClassDSCP]) takes the place of WEFT_TRAFFIC_CLASS, and
//     the endpoint's comes before the domain's. Labels, and other providers, leave the class alone.
//
// The reliable providers inject 4,096 bytes, carry 8 bytes of completion data, take vectors of
// 1,024 entries and messages of up to 2^63-1 bytes, and give a scalable endpoint up to 256
// contexts.
//
// Constants have libfabric's values. For those in an Info, String gives its names, and
// UnmarshalText reads them in any case and with or without their prefix: "FI_MSG|FI_RMA" and "msg,
// rma" are the same.
//
// # Types of endpoint
//
//   - [EPRDM] connects on first use. An address leads to whoever holds it now, so a restarted peer
//     is reached.
//   - [EPMsg] carries up to 256 bytes of private data. When a connection ends, posted receives
//     fail, with ECANCELED after a shutdown and otherwise with ECONNRESET. Binding an event queue
//     brings the domain's lock back.
//   - [EPDgram] on a reliable provider is as reliable as EPRDM, with all its features.
//   - A scalable endpoint is EPRDM or EPDgram. Each index has its own lock and connections, unless
//     the domain has ThreadDomain. A directed receive accepts all the transmit contexts of a peer
//     that was inserted by its Name, and fails when the connection to the context that it names is
//     lost. A send to a context that does not exist fails with ECONNREFUSED.
//   - A receive on a shared receive context completes at the endpoint where its message arrived. It
//     takes a source only while that context serves one endpoint.
//
// # Plain datagrams
//
// On the provider "udp", a message is one datagram with no header, tag, completion data or AuthKey.
// It holds 1,472 bytes, as in libfabric. Hints may ask for a MaxMsgSize of up to 65,507, and IP
// then fragments what the path cannot carry.
//
// A send completes when the kernel has it, and a burst shares one system call. A receive takes the
// next datagram from anyone, and a long one gives ETRUNC. Multi-receive buffers, vectors, counters
// and Cancel work. While no receive is posted, datagrams wait in the socket's buffer, and the
// kernel drops what does not fit. With FI_SOURCE a completion has the sender's number, and with
// FI_SOURCE_ERR a stranger's datagram arrives as an error that has its address.
//
// [Endpoint.JoinMulticast] joins a group on the interface that has the endpoint's address, or on
// the group's zone. Its datagrams, the endpoint's own among them, go to ordinary receives, and do
// not cross a router. Several endpoints on a host can join one group, unless one of them listens on
// the group's port on every interface.
//
// # Which peer an address stands for
//
// The address that a peer states is only its word: two containers behind different NATs can both be
// 172.17.0.2:7000. But an address vector's numbers stand for addresses. So before an endpoint takes
// a connection that came in, it asks at the stated address who listens there. That costs one more
// TCP connection and one round trip.
//
//   - If that peer answers, it is known by the address. An earlier holder's connection ends, which
//     is how a restarted peer is reached.
//   - If another endpoint answers, the peer is known by its instance name.
//   - If no connection is made within 1 s, or a quarter of PeerTimeout, the peer gets the address
//     only if that is in the vector and no connected peer has it. If an earlier instance had it,
//     the peer's connection must also come from that host. Otherwise it is known by its instance
//     name.
//
// An instance name is nolisten/ and 24 hexadecimal digits. FI_SOURCE_ERR reports it, and a vector
// takes it like any address. It leads to that instance alone, over the connection that it opened,
// and without one a send fails with ECONNRESET. In the plug-in it is a sockaddr_in whose port is
// zero and whose other 12 bytes are the name, so pass it on whole.
//
// No peer can aim an endpoint at a third host, because it asks only at an address that is in the
// vector or on the peer's own host. A peer that was not asked, or gave no answer, gets its address
// later if the application uses that address and the peer answers there, or if nobody does and no
// other peer has stated it. Until then its messages have no source.
//
//   - An address at which nobody answers is taken on the word of the first peer that states it. If
//     clients behind NAT may share an address, answer the source of a completion, with
//     FI_SOURCE_ERR, and not an address in the message. The endpoint logs a warning when two peers
//     state one.
//   - A client that restarts behind NAT gets its address back only if the application has removed
//     that from the vector first.
//   - A client whose firewall drops connections to its own port waits that second, once or twice,
//     when it first connects.
//   - An endpoint of libfabric's own is not asked. It is known by the host that it came from and
//     the port that it states, unless a connected peer has that address.
package ofi
