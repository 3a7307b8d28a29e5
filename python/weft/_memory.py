"""Buffers, and the memory that peers reach by a key."""

import enum
import itertools
from array import array
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeAlias

from . import _native
from ._errors import InvalidError


class _DLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> object: ...


class _BufferProtocol(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


Buffer: TypeAlias = _BufferProtocol | _DLPack
"""Any contiguous object with the buffer protocol or DLPack, in the CPU's memory or CUDA's. It is never copied."""

Table: TypeAlias = Buffer | Sequence[Sequence[int]]

if TYPE_CHECKING:
    from ._endpoint import Endpoint


def _table(rows: Table, columns: int) -> Buffer:
    if not isinstance(rows, list | tuple):
        return rows  # type: ignore[return-value]  # the extension module refuses any other sequence
    if any(len(row) != columns for row in rows):
        raise InvalidError(f"each row must have {columns} integers")
    return array("q", itertools.chain.from_iterable(rows))


def unshare(buffer: Buffer, /, *, timeout: float | None = None) -> None:
    """Has the processes on this host unmap the whole allocation that a GPU's buffer lies in.

    Call it between the last operation and whatever gives the memory back to CUDA, such as `torch.cuda.empty_cache`.
    It returns at once for memory that no peer was offered, and waits for a peer that is stopped.
    """
    _native.unshare(buffer, timeout)


class Access(enum.IntFlag):
    """What peers may do to a region. Atomics need both rights."""

    REMOTE_READ = 1
    REMOTE_WRITE = 2


class Notice(NamedTuple):
    """A message that is sent to a batch's target once the whole batch has succeeded. Any receive takes it."""

    tag: int
    data: Buffer = b""


class Region:
    """Memory that peers may reach by `key`. It stays open until it or its endpoint is closed."""

    def __init__(self, endpoint: "Endpoint", handle: _native.Handle, allocated: memoryview | None) -> None:
        self._endpoint = endpoint
        self._handle = handle
        self._allocated = allocated
        self._grants: set[Grant] = set()
        self.key = _native.key(handle)
        endpoint._regions.add(self)

    @property
    def memory(self) -> memoryview:
        """The memory of an `Endpoint.alloc`. A view of it outlives the region, but is no longer shared."""
        if self._allocated is None:
            raise InvalidError("only an open region that came from alloc has memory of its own")
        return self._allocated[:]

    def grant(self, offset: int, length: int, access: Access) -> "Grant":
        """Opens part of the region, under a key of its own. Peers name its first byte as offset 0."""
        return self.grant_ranges([(offset, length)], access)

    def grant_ranges(self, ranges: Table, access: Access) -> "Grant":
        """Is `grant` for rows of (offset, length) in bytes. Peers see them as one run, in that order."""
        return Grant(self, _native.grant_ranges(self._handle, _table(ranges, 2), access))

    def close(self) -> None:
        """Revokes its grants and its own key. Once it returns, no peer changes or reads exposed memory."""
        _native.release(self._handle)
        self._allocated = None
        self._grants.clear()
        self._endpoint._regions.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Grant:
    """A `key` for one transfer. A `with` block revokes it at the end."""

    def __init__(self, region: Region, handle: _native.Handle) -> None:
        self._region = region
        self._handle = handle
        self.key = _native.key(handle)
        region._grants.add(self)

    def revoke(self) -> None:
        """Once this returns, no byte lands through the key and none is read. It does not wait for the peer."""
        _native.release(self._handle)
        self._region._grants.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.revoke()


class Batch:
    """Extents of a local pool and of the peer's memory that `key` names, ready to move any number of times.

    Each row of `extents` is (offset in the pool, offset at the peer, length), in bytes. They move in no fixed
    order, so those that are written to must not overlap.
    """

    def __init__(self, key: int, pool: Buffer, extents: Table) -> None:
        self._key = key
        self._pool = pool
        self._extents: Buffer | None = None
        table = _table(extents, 3)
        _, self._stream = _native.locate(pool)
        self._handle = _native.new_batch(key, pool, table)
        if self._stream is not None:
            self._extents = memoryview(_native.copy_extents(table)).cast("q")

    def _on_current_stream(self) -> _native.Handle:
        """A prepared batch is ordered after one stream, so it is prepared again when the current one has changed."""
        if self._extents is None or _native.locate(self._pool)[1] == self._stream:
            return self._handle
        return _native.new_batch(self._key, self._pool, self._extents)
