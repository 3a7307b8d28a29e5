"""Endpoints, their peers, and messages."""

import atexit
import contextlib
import json
import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypedDict, Unpack

from . import _errors, _native
from ._errors import Error, ForkedError
from ._memory import Access, Batch, Buffer, Notice, Region
from ._request import RawStatus, Request, nothing

if TYPE_CHECKING:
    from ._group import Group


class Config(TypedDict, total=False):
    """The keywords of `open` and `join`. `help(weft.open)` explains them."""

    address: str
    advertise: str
    no_listen: bool
    socket_dir: str | os.PathLike[str]
    provider: str
    rails: Sequence[str]
    secret: bytes
    cleartext: bool
    insecure: bool
    tls_ca: str | os.PathLike[str]
    tls_cert: str | os.PathLike[str]
    tls_key: str | os.PathLike[str]
    tls_server_name: str
    peer_timeout: float
    budget: int
    peer_budget: int
    max_peers: int


def fields_of(config: Config) -> tuple[object, ...]:
    """Returns a Config in the order of the extension module."""
    if unknown := config.keys() - Config.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")

    def path(value: str | os.PathLike[str] | None) -> str | None:
        return None if value is None else os.fspath(value)

    return (
        config.get("address"),
        config.get("advertise"),
        path(config.get("socket_dir")),
        config.get("provider"),
        joined("rails", config.get("rails", ())),
        config.get("secret"),
        path(config.get("tls_ca")),
        path(config.get("tls_cert")),
        path(config.get("tls_key")),
        config.get("tls_server_name"),
        config.get("no_listen", False),
        config.get("cleartext", False),
        config.get("insecure", False),
        math.ceil(config.get("peer_timeout", 0) * 1000),
        config.get("max_peers", 0),
        config.get("budget", 0),
        config.get("peer_budget", 0),
    )


def joined(name: str, texts: Sequence[str]) -> str:
    if isinstance(texts, str):
        raise TypeError(f"{name} is a list of strings, and not one string")
    return ",".join(texts)


class Peer(_native.Peer):
    """One instance of a remote endpoint. Two that are equal are the same connection. Once lost it stays lost."""

    __slots__ = ()

    def __init__(self, id: int) -> None:
        self._id = id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Peer) and other._id == self._id

    def __hash__(self) -> int:
        return self._id

    def __repr__(self) -> str:
        try:
            return f"<weft.Peer {self.addr!r}>"
        except Error:
            return "<weft.Peer, closed>"

    def __reduce__(self) -> Any:
        raise TypeError("a Peer means nothing to another process: send its addr")

    @property
    def addr(self) -> str:
        """The address that it was dialled at or, if it connected to us, the one that it says it has."""
        return _native.addr(self._id)

    @property
    def path(self) -> str:
        """The provider in use, such as "shm" or "tcp"."""
        return _native.path(self._id)

    def stats(self) -> dict[str, Any]:
        """Returns Go's PeerStats, which say how its bytes have moved, and why not by a faster way."""
        return dict(json.loads(_native.stats(self._id)))

    def check(self) -> None:
        """Raises if it is lost or closed."""
        _native.check(self._id)

    def start_send(self, tag: int, data: Buffer) -> Request[None]:
        return Request(_native.start_send(self._id, tag, data), nothing)

    def start_recv(self, tag: int, buffer: Buffer) -> Request[int]:
        return Request(_native.recv(self._id, tag, 0, buffer, ...), _length)

    def drop(self, tag: int) -> None:
        """Discards its next message with that tag, whether that has arrived or is yet to."""
        _native.drop(self._id, tag)

    def read(self, key: int, offset: int, buffer: Buffer, *, timeout: float | None = None) -> None:
        """Fills the buffer from the peer's region or grant."""
        _native.read(self._id, key, offset, buffer, timeout)

    def write(self, key: int, offset: int, data: Buffer, *, timeout: float | None = None) -> None:
        """Writes to the peer's region or grant, and returns once the bytes are visible there."""
        _native.write(self._id, key, offset, data, timeout)

    def start_read(self, batch: Batch, *notices: Notice) -> Request[None]:
        """Starts to fill a batch's pool from the peer, and then sends the notices."""
        return Request(_native.start_batch(self._id, True, batch._on_current_stream(), notices), nothing)

    def start_write(self, batch: Batch, *notices: Notice) -> Request[None]:
        """Starts to write a batch. The notices are sent once its last byte is visible at the peer."""
        return Request(_native.start_batch(self._id, False, batch._on_current_stream(), notices), nothing)

    def start_read_at(self, key: int, offset: int, buffer: Buffer, *notices: Notice) -> Request[None]:
        """Starts a `read`, as a batch of one extent."""
        return self.start_read(_whole(key, offset, buffer), *notices)

    def start_write_at(self, key: int, offset: int, data: Buffer, *notices: Notice) -> Request[None]:
        """Starts a `write`, as a batch of one extent."""
        return self.start_write(_whole(key, offset, data), *notices)

    def fetch_add(self, key: int, offset: int, delta: int, *, timeout: float | None = None) -> int:
        """Adds to an aligned, unsigned integer of 64 bits, and returns its old value. `delta` may be negative."""
        return _native.fetch_add(self._id, key, offset, delta + (1 << 64) if delta < 0 else delta, timeout)

    def compare_and_swap(self, key: int, offset: int, old: int, value: int, *, timeout: float | None = None) -> int:
        """Sets such an integer to `value` if it is `old`, and returns what it found."""
        return _native.compare_and_swap(self._id, key, offset, old, value, timeout)

    def close(self) -> None:
        """Ends the connection, for every user of this peer, and frees its unread messages."""
        _native.close(self._id)


def _whole(key: int, offset: int, buffer: Buffer) -> Batch:
    return Batch(key, buffer, [(0, offset, _native.locate(buffer)[0])])


class Status(NamedTuple):
    """Describes a message. `len` is in bytes."""

    peer: Peer
    tag: int
    len: int


def _length(status: RawStatus) -> int:
    return status[2]


def _status(status: RawStatus) -> Status:
    return Status(Peer(status[0]), status[1], status[2])


class Message:
    """A message that a probe has claimed, so that no other receive can take it. It is discarded if it is dropped."""

    def __init__(self, status: RawStatus) -> None:
        self.peer, self.tag, self.len = _status(status)
        assert status[3] is not None
        self._handle = status[3]

    def recv(self, buffer: Buffer, *, timeout: float | None = None) -> int:
        """Receives it. After a timeout it stays claimed."""
        return _length(_native.recv(self._handle, 0, 0, buffer, timeout))

    def start_recv(self, buffer: Buffer) -> Request[int]:
        return Request(_native.recv(self._handle, 0, 0, buffer, ...), _length)

    def discard(self) -> None:
        _native.release(self._handle)


class Endpoint:
    """A process's place on the fabric, from `open` or a Group. It stays open until it is closed, or Python exits.

    Its receives and probes accept a message whose tag equals `tag` in the bits that `ignore` lacks, from `peer`
    or else from anyone.
    """

    def __init__(self, id: int) -> None:
        self._id = id
        self._regions: set[Region] = set()
        self._groups: set[Group] = set()
        self.addr = _native.addr(id)
        _open.add(self)

    def __reduce__(self) -> Any:
        raise TypeError("an Endpoint means nothing to another process: send its addr")

    def stats(self) -> dict[str, Any]:
        """Returns Go's Stats."""
        return dict(json.loads(_native.stats(self._id)))

    def connect(self, addr: str, *, timeout: float | None = None) -> Peer:
        """Returns the peer at that address. If nobody is there yet it keeps trying, for `peer_timeout`."""
        return Peer(_native.connect(self._id, addr, timeout))

    def start_connect(self, addr: str) -> Request[Peer]:
        return Request(_native.connect(self._id, addr, ...), lambda status: Peer(status[0]))

    def recv(
        self, tag: int, buffer: Buffer, *, ignore: int = 0, peer: Peer | None = None, timeout: float | None = None
    ) -> Status:
        """Receives a message. There is no accept: a server calls this, and answers the status's peer."""
        return _status(_native.recv((peer or self)._id, tag, ignore, buffer, timeout))

    def start_recv(self, tag: int, buffer: Buffer, *, ignore: int = 0, peer: Peer | None = None) -> Request[Status]:
        return Request(_native.recv((peer or self)._id, tag, ignore, buffer, ...), _status)

    def probe(self, tag: int, *, ignore: int = 0, peer: Peer | None = None, timeout: float | None = None) -> Message:
        """Claims a message, so that a buffer can be made to fit."""
        return Message(_native.probe((peer or self)._id, tag, ignore, timeout))

    def start_probe(self, tag: int, *, ignore: int = 0, peer: Peer | None = None) -> Request[Message]:
        return Request(_native.probe((peer or self)._id, tag, ignore, ...), Message)

    def expose(self, memory: Buffer, access: Access) -> Region:
        """Opens memory to the peers that are told its key, and keeps it alive until the region is closed."""
        return Region(self, _native.expose(self._id, memory, access), None)

    def alloc(self, size: int, access: Access) -> Region:
        """Returns a region of zeroed `memory`. Peers on this host map it, which is the fastest way."""
        handle, memory = _native.alloc(self._id, size, access)
        return Region(self, handle, memoryview(memory))

    def close(self) -> None:
        """Fails its pending calls, and closes its groups, peers and regions.

        It waits for completed sends to arrive, and raises PeerLostError if some may not have.
        """
        _open.discard(self)
        with contextlib.ExitStack() as stack:  # which goes on after a failure, from the last to the first
            for region in list(self._regions):
                stack.callback(region.close)
            stack.callback(_native.close, self._id)
            for group in list(self._groups):
                stack.callback(_native.close, group._id)
            self._groups.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open(**config: Unpack[Config]) -> Endpoint:
    """Starts an endpoint. With no keyword, it talks only to this user's processes on this host.

    address: the host:port to listen on. Beyond loopback it needs a secret, TLS or `insecure`.
    advertise: the host or host:port that `addr` gives out, as behind NAT.
    no_listen: makes an endpoint that only connects out.
    socket_dir: a directory that containers share, to reach each other by shared memory.
    provider: in FI_PROVIDER's syntax. RDMA is not encrypted, so it is used only if named, as in "shm,verbs,tcp".
    rails: interfaces or addresses of this host, over which traffic to another host is striped.
    secret: at least 16 bytes. By default WEFT_SECRET, WEFT_SECRET_FILE, or the file that `weft secret` makes.
    cleartext: keeps the proof of the secret and drops the cipher. Both sides must set it.
    insecure: makes an endpoint with no secret admit anyone.
    tls_ca, tls_cert, tls_key: PEM files. Each side must then show a certificate that the authority has signed.
    tls_server_name: the name that a server's certificate must have: by default the host that is dialled.
    peer_timeout: how many seconds a peer may be unreachable: by default 10.
    budget: the bytes held for messages that no receive has asked for: by default 64 MiB.
    peer_budget: the bytes of that budget that one peer may hold: by default five eighths of it.
    max_peers: how many peers may be connected at once: by default any number.
    """
    return Endpoint(_native.open(fields_of(config)))


_open: set[Endpoint] = set()


@atexit.register
def _close_all() -> None:
    """Lets the last messages arrive, and stops all access to memory that the interpreter is about to free."""
    _errors.exiting.set()
    with contextlib.suppress(ForkedError), contextlib.ExitStack() as stack:
        for endpoint in list(_open):
            stack.callback(endpoint.close)
