//go:build amd64 || arm64

package rdma

// Only the fields that are used have names. A test holds their offsets against
// rdma-core's headers.

type ibvDevice struct {
	_         [20]byte
	transport int32
	name      [64]byte
}

const transportIWARP = 1

// ibvContext starts with the provider's entry points. The data path has no symbols.
type ibvContext struct {
	device      *ibvDevice
	_           [7]uintptr
	allocMW     uintptr
	_           uintptr
	deallocMW   uintptr
	_           uintptr
	pollCQ      uintptr
	reqNotifyCQ uintptr
	_           [7]uintptr
	postSRQRecv uintptr
	_           [4]uintptr
	postSend    uintptr
	postRecv    uintptr
	_           [5]uintptr
	_, asyncFd  int32
}

type ibvDeviceAttr struct {
	_            [96]byte
	vendor       uint32
	_            [16]byte
	capFlags     uint32
	_            [24]byte
	maxResponder int32
	_            [8]byte
	maxInitiator int32
	_            [52]byte
	maxSRQ       int32
	maxSRQWR     int32
	_            [12]byte
}

const capWindows = 1<<23 | 1<<24 // of type 2A or 2B

const vendorSoftRoCE = 0xffffff

type ibvAsyncEvent struct {
	element uintptr // a queue pair, or in its low half a port's number
	kind    int32
}

const (
	eventDeviceFatal = 8
	eventPortActive  = 9
	eventPortError   = 10
	eventLastReceive = 16
)

type ibvPortAttr struct {
	state     int32
	_         int32
	activeMTU int32
	_         [52]byte // more than the structure has today
}

const portActive = 4

type ibvMR struct {
	_          [36]byte
	lkey, rkey uint32
}

type ibvMW struct {
	_    [2]uintptr
	rkey uint32
}

type ibvQP struct {
	_      [52]byte
	number uint32
}

type ibvCompChannel struct {
	_  uintptr
	fd int32
}

type ibvSRQInitAttr struct {
	_             uintptr
	maxWR, maxSGE uint32
	_             uint32
}

type ibvQPInitAttr struct {
	_                   uintptr
	sendCQ, recvCQ, srq uintptr
	sends, receives     uint32
	sendSGE, recvSGE    uint32
	inline, kind, _     uint32
}

const (
	qpReliable = 2
	qpDatagram = 4
)

type ibvQPAttr struct {
	state       uint32
	_           [124]byte
	minRNRTimer uint8
	_           [15]byte
}

const (
	attrState       = 1 << 0
	attrMinRNRTimer = 1 << 15
	stateError      = 6
)

type ibvAHAttr [4]uint64

// Span is a struct ibv_sge: registered bytes.
type Span struct {
	Address uintptr
	Len     uint32
	Key     uint32
}

type ibvSendWR struct {
	id, next, spans uintptr
	count           int32
	opcode          uint32
	flags           Flags
	invalidate      uint32
	remote          uintptr // an address, or a datagram's address handle
	key             uint32  // a remote key, or a datagram's queue pair
	qkey            uint32
	_               [3]uint64
	window          uintptr
	windowKey       uint32
	mr              uintptr
	address, length uintptr
	access          Access
}

const (
	opWrite      = 0
	opSend       = 2
	opRead       = 4
	opInvalidate = 7
	opBind       = 8
)

// Flags modify a request.
type Flags uint32

// The flags.
const (
	Signaled Flags = 1 << 1 // it gets a Completion even if it succeeds
	Inline   Flags = 1 << 3 // its bytes are copied as it is posted
)

// Access is what may be done to registered memory, beside reading it locally.
type Access uint32

// The rights.
const (
	LocalWrite  Access = 1 << 0
	RemoteWrite Access = 1 << 1
	RemoteRead  Access = 1 << 2
	Bindable    Access = 1 << 4 // windows may open it
	// Relaxed lets the adapter's stores pass each other on the bus. A completion still
	// comes after them all, and an adapter that cannot do it takes no notice.
	Relaxed Access = 1 << 20
)

type ibvRecvWR struct {
	id, next, spans uintptr
	count           int32
}

// Completion is a struct ibv_wc. After a failure only ID and Status are valid.
type Completion struct {
	ID     uint64
	Status Status
	_      [2]uint32
	Len    uint32
	_      [2]uint32
	Source uint32 // a datagram's queue pair
	_      [3]uint32
}

type cmChannel struct{ fd int32 }

// sockaddr is a struct sockaddr_storage.
type sockaddr [128]byte

type cmID struct {
	verbs *ibvContext
	_     [2]uintptr
	qp    *ibvQP
	local sockaddr
	_     [188]byte
	port  uint8
}

type cmConnParam struct {
	data                 *byte
	dataLen              uint8
	responder, initiator uint8
	_                    uint8
	retries, rnrRetries  uint8
	_                    [6]byte
}

type cmEvent struct {
	id      *cmID
	_       uintptr
	kind    EventKind
	status  int32
	data    *byte
	dataLen uint8
	// These two are a connection's, and the rest a datagram service's.
	responder, initiator uint8
	route                ibvAHAttr
	qp                   uint32
}

const (
	spaceReliable      = 0x106
	spaceDatagram      = 0x111
	optionTrafficClass = 0
	optionAckTimeout   = 3
	datagramKey        = 0x01234567
)
