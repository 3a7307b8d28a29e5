"""Jobs, their groups, and collectives."""

import enum
from collections.abc import Sequence
from typing import Any, Protocol, Self, Unpack

from . import _native
from ._endpoint import Config, Endpoint, Peer, fields_of, joined
from ._memory import Buffer
from ._request import Request, nothing


class Op(enum.IntEnum):
    """How a reduction combines elements. AVG takes floats, and the last three take integers and bools."""

    SUM = 0
    PROD = 1
    MIN = 2
    MAX = 3
    AVG = 4
    AND = 5
    OR = 6
    XOR = 7


# weft.h's enum weft_kind
_BARRIER, _BROADCAST, _REDUCE, _ALLREDUCE, _REDUCE_SCATTER, _SCAN, _EXSCAN, _GATHER = range(8)
_SCATTER, _ALLGATHER, _ALLTOALL, _REDUCE_SCATTERV, _GATHERV, _SCATTERV, _ALLGATHERV, _ALLTOALLV = range(8, 16)


class Store(Protocol):
    """A key-value store that every rank reaches, and that has no keys of an earlier job. It carries no secret."""

    @property
    def size(self) -> int:
        """The number of ranks."""

    def put(self, key: str, value: str, /) -> None: ...

    def get(self, key: str, /) -> str:
        """Waits until some rank has put the key."""


class Group:
    """Processes, numbered by `rank` from 0 to `size` - 1, that make the same collectives in the same order.

    The collectives have MPI's meaning, and the type of element of their buffers. Where `out` is optional, the
    default is to work in place. One thread at a time may call or start one, and any number may be outstanding.

    One that has begun and then fails, times out or is cancelled breaks the group: that and all later ones raise on
    every rank, with the `rank` that was the cause. `shrink` or `grow` then gives a group that works.
    """

    def __init__(self, id: int, endpoint: Endpoint | None = None) -> None:
        self._id = id
        self.rank, self.size, endpoint_id = _native.describe_group(id)
        self.endpoint = endpoint or Endpoint(endpoint_id)
        self.endpoint._groups.add(self)

    def __reduce__(self) -> Any:
        raise TypeError("a Group means nothing to another process")

    def peer(self, rank: int) -> Peer:
        """Returns another rank's Peer, for messages and remote memory."""
        return Peer(_native.group_peer(self._id, rank))

    def check(self) -> None:
        """Raises once the group is known to be broken. A wait for a live rank's message does not end by itself."""
        _native.check(self._id)

    def split(self, color: int, key: int = 0, *, timeout: float | None = None) -> "Group | None":
        """A collective that makes a group for each color, ordered by key and rank. A negative color gets None."""
        part = _native.split(self._id, color, key, timeout)
        return Group(part, self.endpoint) if part else None

    def shrink(self, *, timeout: float | None = None) -> "Group":
        """Returns a group of the ranks that are left, in their old order. This one must still be closed."""
        return Group(_native.shrink(self._id, timeout), self.endpoint)

    def grow(self, *, timeout: float | None = None) -> "Group":
        """Returns a group of all the job's ranks, once a new process has joined in the place of each lost one."""
        return Group(_native.grow(self._id, timeout), self.endpoint)

    def replaced(self) -> list[int]:
        """Returns the ranks that are such new processes, and so have none of the job's state."""
        return [rank for rank in range(self.size) if _native.replaced(self._id, rank)]

    def close(self) -> None:
        """Leaves the group, without waiting for the others. The last group of a `join` closes its endpoint."""
        if self.endpoint._groups == {self}:
            self.endpoint.close()
        else:
            self.endpoint._groups.discard(self)
            _native.close(self._id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def barrier(self, *, timeout: float | None = None) -> None:
        """Returns once every rank has called it."""
        _native.collective(self._id, _BARRIER, None, None, 0, 0, timeout)

    def start_barrier(self) -> Request[None]:
        return Request(_native.collective(self._id, _BARRIER, None, None, 0, 0, ...), nothing)

    def broadcast(self, buffer: Buffer, root: int, *, timeout: float | None = None) -> None:
        """Copies the root's buffer to every other rank's."""
        data, out = (buffer, None) if root == self.rank else (None, buffer)
        _native.collective(self._id, _BROADCAST, data, out, 0, root, timeout)

    def start_broadcast(self, buffer: Buffer, root: int) -> Request[None]:
        data, out = (buffer, None) if root == self.rank else (None, buffer)
        return Request(_native.collective(self._id, _BROADCAST, data, out, 0, root, ...), nothing)

    def reduce(
        self, data: Buffer, out: Buffer | None = None, *, root: int, op: Op = Op.SUM, timeout: float | None = None
    ) -> None:
        """Combines all ranks' data, element by element, into the root's `out`."""
        out = data if out is None and root == self.rank else out
        _native.collective(self._id, _REDUCE, data, out, op, root, timeout)

    def start_reduce(self, data: Buffer, out: Buffer | None = None, *, root: int, op: Op = Op.SUM) -> Request[None]:
        out = data if out is None and root == self.rank else out
        return Request(_native.collective(self._id, _REDUCE, data, out, op, root, ...), nothing)

    def allreduce(
        self, data: Buffer, out: Buffer | None = None, *, op: Op = Op.SUM, timeout: float | None = None
    ) -> None:
        """Combines all ranks' data into every rank's `out`. All get the same bits."""
        _native.collective(self._id, _ALLREDUCE, data, data if out is None else out, op, 0, timeout)

    def start_allreduce(self, data: Buffer, out: Buffer | None = None, *, op: Op = Op.SUM) -> Request[None]:
        return Request(
            _native.collective(self._id, _ALLREDUCE, data, data if out is None else out, op, 0, ...), nothing
        )

    def reduce_scatter(self, data: Buffer, out: Buffer, *, op: Op = Op.SUM, timeout: float | None = None) -> None:
        """Combines all ranks' data, and gives rank i the i'th block of the result."""
        _native.collective(self._id, _REDUCE_SCATTER, data, out, op, 0, timeout)

    def start_reduce_scatter(self, data: Buffer, out: Buffer, *, op: Op = Op.SUM) -> Request[None]:
        return Request(_native.collective(self._id, _REDUCE_SCATTER, data, out, op, 0, ...), nothing)

    def reduce_scatterv(
        self, data: Sequence[Buffer], out: Buffer, *, op: Op = Op.SUM, timeout: float | None = None
    ) -> None:
        """Gives rank i the combination of all ranks' `data[i]`."""
        _native.collective(self._id, _REDUCE_SCATTERV, tuple(data), out, op, 0, timeout)

    def start_reduce_scatterv(self, data: Sequence[Buffer], out: Buffer, *, op: Op = Op.SUM) -> Request[None]:
        return Request(_native.collective(self._id, _REDUCE_SCATTERV, tuple(data), out, op, 0, ...), nothing)

    def scan(self, data: Buffer, out: Buffer | None = None, *, op: Op = Op.SUM, timeout: float | None = None) -> None:
        """Gives rank i the combination of the data of ranks 0 to i."""
        _native.collective(self._id, _SCAN, data, data if out is None else out, op, 0, timeout)

    def start_scan(self, data: Buffer, out: Buffer | None = None, *, op: Op = Op.SUM) -> Request[None]:
        return Request(_native.collective(self._id, _SCAN, data, data if out is None else out, op, 0, ...), nothing)

    def exscan(self, data: Buffer, out: Buffer | None = None, *, op: Op = Op.SUM, timeout: float | None = None) -> None:
        """Gives rank i the combination of the data of ranks 0 to i - 1, and leaves rank 0's `out` as it is."""
        _native.collective(self._id, _EXSCAN, data, data if out is None else out, op, 0, timeout)

    def start_exscan(self, data: Buffer, out: Buffer | None = None, *, op: Op = Op.SUM) -> Request[None]:
        return Request(_native.collective(self._id, _EXSCAN, data, data if out is None else out, op, 0, ...), nothing)

    def gather(self, data: Buffer, out: Buffer | None, root: int, *, timeout: float | None = None) -> None:
        """Puts all ranks' data, in rank order, in the root's `out`. The others may give None."""
        _native.collective(self._id, _GATHER, data, out, 0, root, timeout)

    def start_gather(self, data: Buffer, out: Buffer | None, root: int) -> Request[None]:
        return Request(_native.collective(self._id, _GATHER, data, out, 0, root, ...), nothing)

    def gatherv(self, data: Buffer, out: Sequence[Buffer], root: int, *, timeout: float | None = None) -> None:
        """Puts rank i's data in the root's `out[i]`. The others may give an empty list."""
        _native.collective(self._id, _GATHERV, data, tuple(out), 0, root, timeout)

    def start_gatherv(self, data: Buffer, out: Sequence[Buffer], root: int) -> Request[None]:
        return Request(_native.collective(self._id, _GATHERV, data, tuple(out), 0, root, ...), nothing)

    def scatter(self, data: Buffer | None, out: Buffer, root: int, *, timeout: float | None = None) -> None:
        """Puts the i'th block of the root's data in rank i's `out`. The others may give None."""
        _native.collective(self._id, _SCATTER, data, out, 0, root, timeout)

    def start_scatter(self, data: Buffer | None, out: Buffer, root: int) -> Request[None]:
        return Request(_native.collective(self._id, _SCATTER, data, out, 0, root, ...), nothing)

    def scatterv(self, data: Sequence[Buffer], out: Buffer, root: int, *, timeout: float | None = None) -> None:
        """Puts the root's `data[i]` in rank i's `out`. The others may give an empty list."""
        _native.collective(self._id, _SCATTERV, tuple(data), out, 0, root, timeout)

    def start_scatterv(self, data: Sequence[Buffer], out: Buffer, root: int) -> Request[None]:
        return Request(_native.collective(self._id, _SCATTERV, tuple(data), out, 0, root, ...), nothing)

    def allgather(self, data: Buffer, out: Buffer, *, timeout: float | None = None) -> None:
        """Puts all ranks' data, in rank order, in every rank's `out`."""
        _native.collective(self._id, _ALLGATHER, data, out, 0, 0, timeout)

    def start_allgather(self, data: Buffer, out: Buffer) -> Request[None]:
        return Request(_native.collective(self._id, _ALLGATHER, data, out, 0, 0, ...), nothing)

    def allgatherv(self, data: Buffer, out: Sequence[Buffer], *, timeout: float | None = None) -> None:
        """Puts rank i's data in every rank's `out[i]`."""
        _native.collective(self._id, _ALLGATHERV, data, tuple(out), 0, 0, timeout)

    def start_allgatherv(self, data: Buffer, out: Sequence[Buffer]) -> Request[None]:
        return Request(_native.collective(self._id, _ALLGATHERV, data, tuple(out), 0, 0, ...), nothing)

    def alltoall(self, data: Buffer, out: Buffer, *, timeout: float | None = None) -> None:
        """Puts block j of rank i's data in block i of rank j's `out`."""
        _native.collective(self._id, _ALLTOALL, data, out, 0, 0, timeout)

    def start_alltoall(self, data: Buffer, out: Buffer) -> Request[None]:
        return Request(_native.collective(self._id, _ALLTOALL, data, out, 0, 0, ...), nothing)

    def alltoallv(self, data: Sequence[Buffer], out: Sequence[Buffer], *, timeout: float | None = None) -> None:
        """Puts rank i's `data[j]` in rank j's `out[i]`."""
        _native.collective(self._id, _ALLTOALLV, tuple(data), tuple(out), 0, 0, timeout)

    def start_alltoallv(self, data: Sequence[Buffer], out: Sequence[Buffer]) -> Request[None]:
        return Request(_native.collective(self._id, _ALLTOALLV, tuple(data), tuple(out), 0, 0, ...), nothing)


def join(
    *,
    addrs: Sequence[str] = (),
    store: Store | None = None,
    rank: int = 0,
    launcher: str | None = None,
    job_id: str | None = None,
    timeout: float | None = None,
    **config: Unpack[Config],
) -> Group:
    """Opens an endpoint, and returns the group of all the job's ranks. With no timeout it waits ten minutes for them.

    It finds them as `weft run`, torchrun, MPI's launchers, Slurm or Kubernetes say. Either `addrs`, which is every
    rank's host:port, or a `store` takes the place of a launcher, and then `rank` is this process's.
    """
    size = 0 if store is None else store.size
    return Group(_native.join(fields_of(config), joined("addrs", addrs), store, rank, size, launcher, job_id, timeout))
