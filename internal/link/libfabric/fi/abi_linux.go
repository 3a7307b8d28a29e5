//go:build amd64 || arm64

package fi

import "unsafe"

// The start of each of libfabric's structures, as far as it is used here. Releases
// have only ever added fields at the end, so a structure that Go allocates has room
// to spare, and the others are allocated by libfabric.

type info struct {
	next       *info
	caps, mode uint64
	addrFormat uint32
	srcLen, _  uintptr
	src        *byte
	_, _       uintptr
	tx         *txAttr
	rx         *rxAttr
	ep         *epAttr
	domain     *domainAttr
	fabric     *fabricAttr
}

type txAttr struct {
	_          [5]uint64
	injectSize uint64
}

type rxAttr struct {
	_    [6]uint64
	size uint64
}

type epAttr struct {
	kind, _, _             uint32
	maxMsgSize, prefixSize uint64
}

type domainAttr struct {
	_                                    uintptr
	name                                 *byte
	threading, _, dataProgress           uint32
	resourceManagement, avType, regModes uint32
	keySize                              uint64
}

type fabricAttr struct {
	_              uintptr
	name, provider *byte
}

type cqAttr struct {
	size, _ uint64
	format  uint32
	_       [15]uint32 // wait_obj is FI_WAIT_NONE
}

type avAttr struct {
	kind uint32
	_    [23]uint32
}

// entry is struct fi_cq_msg_entry, which every provider has. efa-direct lacks the longest.
type entry struct {
	context *context
	_       uint64
	length  uint64
}

type errorEntry struct {
	entry
	_                  [4]uint64
	code, providerCode int32
	data               uintptr
	_                  [8]uint64
}

// object is any struct fid_*. What follows its fid is tables of functions.
type object struct {
	_, _   uintptr
	tables [6]*[10]uintptr
}

func (o *object) address() uintptr { return uintptr(unsafe.Pointer(o)) }

// region is struct fid_mr.
type region struct {
	_          [3]uintptr
	descriptor uintptr
	key        uint64
}

// method is a place in an object's tables. Each table starts with its size.
type method struct {
	name        string
	table, slot int
}

func (o *object) function(m method) uintptr { return o.tables[m.table][m.slot] }

var (
	fiClose   = method{"fi_close", 0, 1}
	fiBind    = method{"fi_bind", 0, 2}
	fiControl = method{"fi_enable", 0, 3}

	fiDomain = method{"fi_domain", 1, 1}

	fiAVOpen   = method{"fi_av_open", 1, 1}
	fiCQOpen   = method{"fi_cq_open", 1, 2}
	fiEndpoint = method{"fi_endpoint", 1, 3}
	fiMRReg    = method{"fi_mr_reg", 2, 1}

	fiAVInsert = method{"fi_av_insert", 1, 1}
	fiAVRemove = method{"fi_av_remove", 1, 4}

	fiCQRead    = method{"fi_cq_read", 1, 1}
	fiCQReadErr = method{"fi_cq_readerr", 1, 3}

	fiCancel  = method{"fi_cancel", 1, 1}
	fiGetOpt  = method{"fi_getopt", 1, 2}
	fiSetName = method{"fi_setname", 2, 1}
	fiGetName = method{"fi_getname", 2, 2}
	fiRecv    = method{"fi_recv", 3, 1}
	fiSend    = method{"fi_send", 3, 4}
	fiRead    = method{"fi_read", 4, 1}
	fiTRecv   = method{"fi_trecv", 5, 1}
	fiTSend   = method{"fi_tsend", 5, 4}
)

const (
	capMsg        = 1 << 1
	capRMA        = 1 << 2
	capTagged     = 1 << 3
	capRead       = 1 << 8
	capRecv       = 1 << 10
	capSend       = 1 << 11
	capRemoteRead = 1 << 12

	modeContext2 = 1 << 52
	modeLocalMR  = 1 << 55 // how releases before 1.5 say regLocal
	modeRxCQData = 1 << 56
	modeAsyncIOV = 1 << 57
	modePrefix   = 1 << 58
	modeContext  = 1 << 59

	regLocal     = 1 << 2
	regRaw       = 1 << 3
	regVirtAddr  = 1 << 4
	regAllocated = 1 << 5
	regProvKey   = 1 << 6
	regMMUNotify = 1 << 7
	regEndpoint  = 1 << 9

	endpointRDM    = 3
	threadDomain   = 3
	progressManual = 2
	managed        = 2
	formatMessage  = 2
	commandEnable  = 6

	formatSockaddr    = 1
	formatSockaddrIn6 = 3
	formatString      = 9

	anyAddress = ^uintptr(0)
)

const (
	errAgain     Errno = 11
	errNoData    Errno = 61
	errAvailable Errno = 259
)
