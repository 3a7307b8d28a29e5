package ofi

import (
	"bytes"

	"github.com/weft/weft/hmem"
	"github.com/weft/weft/internal/atomics"
	"github.com/weft/weft/internal/core"
)

// atomicForm is which family of calls an atomic came by.
type atomicForm uint8

const (
	plainAtomic atomicForm = iota
	fetchAtomic
	compareAtomic
)

// AtomicMsg describes an atomic in full, on values of any datatype (struct
// fi_msg_atomic). It and its lists may be used again once the call returns.
type AtomicMsg struct {
	Op           AtomicOp
	Datatype     Datatype
	IOV          [][]byte    // the operands
	Compare      [][]byte    // for CompareAtomicMsg
	Result       [][]byte    // for that and FetchAtomicMsg: the old values
	DeviceResult hmem.Buffer // in place of Result, with CapHMEM
	Addr         Addr        // the peer
	Remote       []RMAIOV
	Data         uint64 // with FlagRemoteCQData
	Context      uint64
	Trigger      Trigger // with FlagTrigger
}

func (m *AtomicMsg) request(form atomicForm, flags Flags) request {
	r := accessRequest(core.Atomic, nil, m.Addr, 0, 0, m.Context)
	r.Flags, r.Ranges, r.Data, r.trigger = core.Flags(flags), rangesOf(m.Remote), m.Data, m.Trigger
	r.setAtomic(form, m.Op, m.Datatype)
	if m.Op != AtomicRead {
		r.setBuffers(m.IOV, hmem.Buffer{})
	}
	a := &r.Atomic
	if form == compareAtomic && len(m.Compare) == 1 {
		a.Compare = m.Compare[0]
	} else if form == compareAtomic && core.VectorLen(m.Compare) <= core.MaxAtomic {
		a.Compare = bytes.Join(m.Compare, nil)
	}
	if a.Fetch && m.DeviceResult.Len() > 0 {
		a.Into = new(readyBuffer(m.DeviceResult))
	} else if a.Fetch && len(m.Result) == 1 {
		a.Result = m.Result[0]
	} else if a.Fetch {
		a.Results = m.Result
	}
	return r
}

func (r *request) setAtomic(form atomicForm, op AtomicOp, t Datatype) {
	r.form, r.op, r.datatype = form, op, t
	r.Atomic.Op, r.Atomic.Type, r.Atomic.Fetch = op.inner(), t.inner(), form != plainAtomic
}

// whyInvalid says why a family of calls cannot do op on t, or returns "".
func whyInvalid(form atomicForm, op AtomicOp, t Datatype) string {
	switch {
	case !atomics.Valid(op.inner(), t.inner()):
		return op.String() + " is not defined on " + t.String()
	case op.inner().Compares() && form != compareAtomic:
		return op.String() + " needs a call that compares"
	case !op.inner().Compares() && form == compareAtomic:
		return op.String() + " does not compare"
	case op == AtomicRead && form == plainAtomic:
		return op.String() + " needs a call that fetches"
	}
	return ""
}

func (r *request) checkAtomic() error {
	a, n := &r.Atomic, r.Len()
	if why := whyInvalid(r.form, r.op, r.datatype); why != "" {
		return r.errorf(EOPNOTSUPP, "%s", why)
	}
	switch {
	case n > core.MaxAtomic:
		return r.errorf(EMSGSIZE, "an atomic acts on at most %d bytes, not %d", core.MaxAtomic, n)
	case n%int64(r.datatype.Size()) != 0:
		return r.errorf(EINVAL, "%d bytes are no whole number of %v", n, r.datatype)
	case r.form != plainAtomic && a.ResultLen() != n:
		return r.errorf(EINVAL, "the operands have %d bytes, and the results %d", n, a.ResultLen())
	case r.form == compareAtomic && int64(len(a.Compare)) != n:
		return r.errorf(EINVAL, "the operands have %d bytes, and the comparands do not", n)
	}
	return nil
}

func atomicRequest[T Number](form atomicForm, op AtomicOp, operands, compares, results []T, dest Addr, addr, key, context uint64) request {
	if op == AtomicRead {
		operands = nil
	}
	r := accessRequest(core.Atomic, BytesOf(operands), dest, addr, key, context)
	r.setAtomic(form, op, DatatypeOf[T]())
	r.Atomic.Compare, r.Atomic.Result = BytesOf(compares), BytesOf(results)
	return r
}

// Atomic applies op to each value at addr in a peer's region, with its operand
// (fi_atomic). Each value changes atomically, also against the owner's use of
// sync/atomic, apart from a complex128. A misaligned target completes with [EINVAL].
func Atomic[T Number](ep *Endpoint, op AtomicOp, operands []T, dest Addr, addr, key, context uint64) error {
	r := atomicRequest(plainAtomic, op, operands, nil, nil, dest, addr, key, context)
	return ep.postWithDefaults(&r)
}

// InjectAtomic is to [Atomic] as [Endpoint.Inject] is to Send (fi_inject_atomic).
func InjectAtomic[T Number](ep *Endpoint, op AtomicOp, operands []T, dest Addr, addr, key uint64) error {
	r := atomicRequest(plainAtomic, op, operands, nil, nil, dest, addr, key, 0)
	return ep.postInjected(&r)
}

// FetchAtomic is [Atomic] that puts the old values in results (fi_fetch_atomic).
func FetchAtomic[T Number](ep *Endpoint, op AtomicOp, operands, results []T, dest Addr, addr, key, context uint64) error {
	if op == AtomicSum && len(operands) == 1 && len(results) == 1 && isWord[T]() &&
		ep.core.TryFetchAdd(*wordOf(&operands[0]), wordOf(&results[0]), core.Addr(dest), addr, key, context) {
		return nil
	}
	return postFetch(ep, op, operands, results, dest, addr, key, context)
}

// postFetch is apart so that a request does not swell the frame of FetchAtomic.
func postFetch[T Number](ep *Endpoint, op AtomicOp, operands, results []T, dest Addr, addr, key, context uint64) error {
	if op == AtomicSum && len(operands) == 1 && len(results) == 1 && isWord[T]() &&
		ep.core.PostFetchAdd(BytesOf(operands), BytesOf(results), core.Addr(dest), addr, key, context) {
		return nil
	}
	r := atomicRequest(fetchAtomic, op, operands, nil, results, dest, addr, key, context)
	return ep.postWithDefaults(&r)
}

// CompareAtomic is [FetchAtomic] for the operations that compare (fi_compare_atomic).
func CompareAtomic[T Number](ep *Endpoint, op AtomicOp, operands, compares, results []T, dest Addr, addr, key, context uint64) error {
	r := atomicRequest(compareAtomic, op, operands, compares, results, dest, addr, key, context)
	return ep.postWithDefaults(&r)
}

func (ep *Endpoint) postAtomic(form atomicForm, m *AtomicMsg, flags Flags) error {
	if m == nil {
		return nilError("atomic", "AtomicMsg")
	}
	r := m.request(form, flags)
	return ep.post(&r)
}

// AtomicMsg is [Atomic] on vectors, with flags in place of the endpoint's
// (fi_atomicmsg, fi_atomicv).
func (ep *Endpoint) AtomicMsg(m *AtomicMsg, flags Flags) error {
	return ep.postAtomic(plainAtomic, m, flags)
}

// InjectAtomicMsg is the same for [InjectAtomic].
func (ep *Endpoint) InjectAtomicMsg(m *AtomicMsg) error {
	if m == nil {
		return nilError("atomic", "AtomicMsg")
	}
	r := m.request(plainAtomic, 0)
	return ep.postInjected(&r)
}

// FetchAtomicMsg is the same for [FetchAtomic] (fi_fetch_atomicmsg, fi_fetch_atomicv).
func (ep *Endpoint) FetchAtomicMsg(m *AtomicMsg, flags Flags) error {
	return ep.postAtomic(fetchAtomic, m, flags)
}

// CompareAtomicMsg is the same for [CompareAtomic] (fi_compare_atomicmsg, fi_compare_atomicv).
func (ep *Endpoint) CompareAtomicMsg(m *AtomicMsg, flags Flags) error {
	return ep.postAtomic(compareAtomic, m, flags)
}

// QueryAtomic returns how many values one atomic can act on, or fails with
// [EOPNOTSUPP] (fi_query_atomic, and fi_atomicvalid and its kin). flags is zero,
// FlagFetchAtomic or FlagCompareAtomic.
func (d *Domain) QueryAtomic(t Datatype, op AtomicOp, flags Flags) (count int, err error) {
	const name = "query_atomic"
	form, ok := map[Flags]atomicForm{0: plainAtomic, FlagFetchAtomic: fetchAtomic, FlagCompareAtomic: compareAtomic}[flags]
	if !ok {
		return 0, errorf(name, EBADFLAGS, "the flags must be none, FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC")
	}
	if why := whyInvalid(form, op, t); why != "" {
		return 0, errorf(name, EOPNOTSUPP, "%s", why)
	}
	return core.MaxAtomic / t.Size(), nil
}
