"""PyTorch's collectives, as those of a weft.Group."""

# The signatures are those of PyTorch's C++ class, without the overloads that only its Python binding has.
# mypy: disable-error-code="override, assignment"

import atexit
import contextlib
import threading
import time
import weakref
from collections.abc import Sequence
from datetime import timedelta
from typing import Protocol, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from .._endpoint import Status
from .._errors import Error, ForkedError, InvalidError, PeerLostError, TimedOutError
from .._group import Op, join
from .._request import Request, wait_any
from ._short_forms import overloaded
from ._store import Store
from ._work import Barrier, Completer, Done, Staging, Work

T = TypeVar("T")

_OPS = {  # by number, since to hash and compare the names takes a microsecond
    dist.ReduceOp.SUM.value: Op.SUM,
    dist.ReduceOp.PRODUCT.value: Op.PROD,
    dist.ReduceOp.MIN.value: Op.MIN,
    dist.ReduceOp.MAX.value: Op.MAX,
    dist.ReduceOp.AVG.value: Op.AVG,
    dist.ReduceOp.BAND.value: Op.AND,
    dist.ReduceOp.BOR.value: Op.OR,
    dist.ReduceOp.BXOR.value: Op.XOR,
}
_LOGICAL_OPS = {Op.SUM: Op.OR, Op.MAX: Op.OR, Op.PROD: Op.AND, Op.MIN: Op.AND}  # as Gloo combines bools
_REDUCED_ON_DEVICE = (torch.float32, torch.bfloat16, torch.float16)

# A message's tag has its sender's rank above PyTorch's 32 bits, so a receive from anyone can tell who sent it.
_TAG_BITS = 32
_TAG_MASK = (1 << _TAG_BITS) - 1
_CHECK_EVERY = 0.1  # seconds between the looks at the group of a send or a receive that waits


class _Options(Protocol):
    @property
    def asyncOp(self) -> bool: ...

    @property
    def timeout(self) -> timedelta: ...


def _op(reduce_op: dist.ReduceOp, tensor: Tensor) -> Op:
    kind = reduce_op.op  # type: ignore[attr-defined]
    op = _OPS.get(kind.value)
    if op is None:
        raise InvalidError(f"the back end weft has no {kind}")
    if op is not Op.SUM and op is not Op.AVG and tensor.is_complex():
        raise InvalidError(f"{kind} does not apply to complex tensors")
    return _LOGICAL_OPS.get(op, op) if tensor.dtype is torch.bool else op


def _only(items: Sequence[T]) -> T:
    if len(items) != 1:
        raise InvalidError(f"the back end weft takes one tensor or list from each rank, and was given {len(items)}")
    return items[0]


class ProcessGroup(dist.ProcessGroup):
    """Each has an endpoint of its own, since the ranks that are not in a new group take no part in making it."""

    def __init__(self, options: c10d._DistributedBackendOptions) -> None:
        rank, size = options.group_rank, options.group_size
        super().__init__(rank, size)  # type: ignore[call-arg, arg-type]
        self._name: str = options.group_id
        self._description = "undefined"
        self._global_ranks = options.global_ranks_in_group or list(range(size))
        self._timeout = options.timeout.total_seconds()
        self._store = options.store
        store = Store(options.store, rank, size, self._timeout)
        self._group = join(store=store, rank=rank, job_id=f"PyTorch's group {self._name}", timeout=self._timeout)
        self._lock = threading.RLock()  # a future's callback may make a collective beside the main thread
        self._completer = Completer()
        self._done = Done()
        self._staged: weakref.WeakSet[Work] = weakref.WeakSet()  # whose results may have yet to be copied back
        atexit.register(self._exit)

    # ---- What PyTorch asks of any group ----

    def getBackendName(self) -> str:
        return "weft"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> c10d.Store:
        return self._store

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds()

    def _exit(self) -> None:
        """Stops the thread of the futures, which must not be inside PyTorch when the interpreter ends."""
        with contextlib.suppress(ForkedError):
            self.shutdown()

    def shutdown(self) -> None:
        atexit.unregister(self._exit)
        try:
            self._group.close()
        finally:
            self._completer.close()

    def abort(self) -> None:
        self.shutdown()

    # ---- Running and starting ----

    def _explain(self, error: Error) -> None:
        """Weft numbers the ranks within this group, and a supervisor needs their numbers in the job."""
        if error.rank is not None and self._global_ranks[error.rank] != error.rank:
            within, error.rank = error.rank, self._global_ranks[error.rank]
            error.args = (f"rank {error.rank} of the job, which is rank {within} of this group: {error}",)

    def _timeout_of(self, opts: _Options) -> float:
        seconds = opts.timeout.total_seconds()
        return seconds if seconds > 0 else self._timeout

    def _work(
        self, requests: Sequence[Request[object]], tensors: list[Tensor], staging: Staging, opts: _Options
    ) -> Work:
        work = Work(requests, tensors, staging, self._timeout_of(opts), self._explain, self._completer.submit)
        if not staging.is_finished():
            self._staged.add(work)
            work.get_future()  # which copies the results back even if the program drops the work
        return work

    def _run(
        self,
        name: str,
        calls: Sequence[tuple[object, ...]],
        results: list[Tensor],
        staging: Staging,
        opts: _Options,
        **keywords: object,
    ) -> dist.Work:
        """Makes or starts the Group's collective of that name, once for each tuple of arguments."""
        with self._lock:
            if opts.asyncOp and not staging.on_device:
                start = getattr(self._group, "start_" + name)
                return self._work([start(*arguments, **keywords) for arguments in calls], results, staging, opts)
            try:
                for arguments in calls:
                    getattr(self._group, name)(*arguments, **keywords, timeout=self._timeout_of(opts))
            except Error as error:
                self._explain(error)
                raise
        staging.finish()
        return self._work([], results, staging, opts) if opts.asyncOp else self._done

    # ---- Collectives ----

    @overloaded
    def allreduce(self, tensors: list[Tensor], opts: c10d.AllreduceOptions | None = None) -> dist.Work:
        tensor, opts = _only(tensors), opts or c10d.AllreduceOptions()
        if tensor.is_sparse:
            return self._allreduce_sparse(tensor, opts)
        plain = type(tensor) is Tensor and tensor.is_cpu and tensor.is_contiguous()
        if opts.asyncOp or not plain or tensor.is_complex() or tensor.is_neg():
            return self.allreduce_coalesced(tensors, opts)
        try:  # the general way takes half as long again for a small tensor
            with self._lock:
                self._group.allreduce(tensor, op=_op(opts.reduceOp, tensor), timeout=self._timeout)
        except Error as error:
            self._explain(error)
            raise
        return self._done

    def allreduce_coalesced(self, tensors: list[Tensor], opts: c10d.AllreduceOptions | None = None) -> dist.Work:
        opts = opts or c10d.AllreduceOptions()
        op = _op(opts.reduceOp, tensors[0])
        staging = Staging(tensors[0].is_cuda and tensors[0].dtype in _REDUCED_ON_DEVICE and op <= Op.AVG)
        return self._run("allreduce", [(staging.output(t),) for t in tensors], tensors, staging, opts, op=op)

    def _allreduce_sparse(self, tensor: Tensor, opts: c10d.AllreduceOptions) -> dist.Work:
        """Every rank gathers all the entries, and adds them up in the same order."""
        if _op(opts.reduceOp, tensor) is not Op.SUM:
            raise InvalidError("sparse tensors can only be summed")
        blocking = c10d.AllgatherOptions()
        blocking.asyncOp = False

        def gathered(rows: Tensor, counts: list[int]) -> Tensor:
            whole = rows.new_empty(sum(counts), *rows.shape[1:])
            self.allgather([list(whole.split(counts))], [rows], blocking)
            return whole

        own = tensor.coalesce()
        counts = gathered(torch.tensor([len(own.values())]), [1] * self.size()).tolist()
        indices, values = gathered(own.indices().T, counts).T, gathered(own.values(), counts)
        with torch.no_grad():
            tensor.copy_(torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=True).coalesce())
        return self._work([], [tensor], Staging(False), opts)

    @overloaded
    def reduce(self, tensors: list[Tensor], opts: c10d.ReduceOptions) -> dist.Work:
        staging, tensor = Staging(False), _only(tensors)
        op = _op(opts.reduceOp, tensor)
        return self._run("reduce", [(staging.output(tensor),)], tensors, staging, opts, root=opts.rootRank, op=op)

    @overloaded
    def broadcast(self, tensors: list[Tensor], opts: c10d.BroadcastOptions | None = None) -> dist.Work:
        opts = opts or c10d.BroadcastOptions()
        staging = Staging(_only(tensors).is_cuda)
        stage = staging.input if opts.rootRank == self._group.rank else staging.output
        return self._run("broadcast", [(stage(tensors[0]), opts.rootRank)], tensors, staging, opts)

    @overloaded
    def allgather(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: c10d.AllgatherOptions | None = None
    ) -> dist.Work:
        staging = Staging(False)
        call = (staging.input(_only(inputs)), [staging.output(t) for t in _only(outputs)])
        return self._run("allgatherv", [call], outputs[0], staging, opts or c10d.AllgatherOptions())

    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: c10d.AllgatherOptions | None = None
    ) -> dist.Work:
        staging = Staging(False)
        calls = [(staging.input(t), [staging.output(of_rank[i]) for of_rank in outputs]) for i, t in enumerate(inputs)]
        results = [t for of_rank in outputs for t in of_rank]
        return self._run("allgatherv", calls, results, staging, opts or c10d.AllgatherOptions())

    def all_gather_single(self, output: Tensor, input: Tensor, opts: c10d.AllgatherOptions | None = None) -> dist.Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: c10d.AllgatherOptions | None = None
    ) -> dist.Work:
        staging = Staging(inputs[0].is_cuda)
        calls = [(staging.input(i), staging.output(o)) for i, o in zip(inputs, outputs, strict=True)]
        return self._run("allgather", calls, outputs, staging, opts or c10d.AllgatherOptions())

    @overloaded
    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: c10d.GatherOptions) -> dist.Work:
        staging, results = Staging(False), _only(outputs) if outputs else []
        call = (staging.input(_only(inputs)), [staging.output(t) for t in results], opts.rootRank)
        return self._run("gatherv", [call], results, staging, opts)

    @overloaded
    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: c10d.ScatterOptions) -> dist.Work:
        staging = Staging(False)
        blocks = [staging.input(t) for t in (_only(inputs) if inputs else [])]
        return self._run("scatterv", [(blocks, staging.output(_only(outputs)), opts.rootRank)], outputs, staging, opts)

    @overloaded
    def reduce_scatter(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: c10d.ReduceScatterOptions | None = None
    ) -> dist.Work:
        staging, opts = Staging(False), opts or c10d.ReduceScatterOptions()
        call = ([staging.input(t) for t in _only(inputs)], staging.output(_only(outputs)))
        return self._run("reduce_scatterv", [call], outputs, staging, opts, op=_op(opts.reduceOp, outputs[0]))

    def reduce_scatter_single(
        self, output: Tensor, input: Tensor, opts: c10d.ReduceScatterOptions | None = None
    ) -> dist.Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: c10d.ReduceScatterOptions | None = None
    ) -> dist.Work:
        opts = opts or c10d.ReduceScatterOptions()
        op = _op(opts.reduceOp, inputs[0])
        staging = Staging(inputs[0].is_cuda and inputs[0].dtype in _REDUCED_ON_DEVICE and op <= Op.AVG)
        calls = [(staging.input(i), staging.output(o)) for i, o in zip(inputs, outputs, strict=True)]
        return self._run("reduce_scatter", calls, outputs, staging, opts, op=op)

    def alltoall(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: c10d.AllToAllOptions | None = None
    ) -> dist.Work:
        staging = Staging(False)
        call = ([staging.input(t) for t in inputs], [staging.output(t) for t in outputs])
        return self._run("alltoallv", [call], outputs, staging, opts or c10d.AllToAllOptions())

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_sizes: list[int],
        input_sizes: list[int],
        opts: c10d.AllToAllOptions | None = None,
    ) -> dist.Work:
        """One rank may give sizes and another none, so this is always the collective that has a block for each."""

        def blocks(tensor: Tensor, sizes: list[int]) -> Sequence[Tensor]:
            if not sizes and len(tensor) % self._group.size:
                raise InvalidError(f"{self._group.size} ranks cannot share {len(tensor)} rows equally")
            return torch.split_with_sizes(tensor, sizes or [len(tensor) // self._group.size] * self._group.size)

        staging = Staging(False)
        call = (blocks(staging.input(input), input_sizes), blocks(staging.output(output), output_sizes))
        return self._run("alltoallv", [call], [output], staging, opts or c10d.AllToAllOptions())

    @overloaded
    def barrier(self, opts: c10d.BarrierOptions | None = None) -> dist.Work:
        opts = opts or c10d.BarrierOptions()
        with self._lock:
            request, earlier = self._group.start_barrier(), list(self._staged)
        work = Barrier([request], [], Staging(False), self._timeout_of(opts), self._explain, self._completer.submit)
        work.earlier = earlier
        return work

    # The names that these have had.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    # ---- Messages ----

    def send(self, tensors: list[Tensor], dstRank: int, tag: int) -> dist.Work:
        staging = Staging(True)
        data = staging.input(_only(tensors))
        request = self._group.peer(dstRank).start_send(self._group.rank << _TAG_BITS | tag & _TAG_MASK, data)
        return _Message(self, request, tensors, staging, dstRank)

    def recv(self, tensors: list[Tensor], srcRank: int, tag: int) -> dist.Work:
        staging = Staging(True)
        buffer = staging.output(_only(tensors))
        request = self._group.peer(srcRank).start_recv(srcRank << _TAG_BITS | tag & _TAG_MASK, buffer)
        return _Message(self, request, tensors, staging, srcRank)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> dist.Work:
        staging = Staging(True)
        buffer = staging.output(_only(tensors))
        request = self._group.endpoint.start_recv(tag & _TAG_MASK, buffer, ignore=_TAG_MASK << _TAG_BITS)
        return _Message(self, request, tensors, staging, None)


class _Message(Work):
    """A send or a receive."""

    def __init__(
        self, owner: ProcessGroup, request: Request[object], tensors: list[Tensor], staging: Staging, rank: int | None
    ) -> None:
        super().__init__([request], tensors, staging, owner._timeout, owner._explain, owner._completer.submit_apart)
        self._group = owner._group
        self._rank = rank

    def _await(self, timeout: float) -> None:
        request = self._requests[0]
        try:
            self._watch_group(time.monotonic() + timeout)
        except BaseException as error:
            if request.cancel() or not isinstance(error, Error):
                raise
        try:
            request.wait(0)
        except (PeerLostError, TimedOutError) as error:
            if self._rank is not None:
                error.rank, error.args = self._rank, (f"rank {self._rank}: {error}",)
            raise

    def _watch_group(self, deadline: float) -> None:
        """Waits for the request, and raises if any rank dies meanwhile: the peer may be waiting for that one."""
        while not self._requests[0].test() and time.monotonic() < deadline:
            try:
                wait_any(self._requests, min(_CHECK_EVERY, deadline - time.monotonic()))
            except TimedOutError:
                self._group.check()

    def _source_rank(self) -> int:
        if self._rank is not None:
            return self._rank
        self.wait()
        status = self._requests[0].wait()
        assert isinstance(status, Status)
        return status.tag >> _TAG_BITS

    source_rank = _source_rank
