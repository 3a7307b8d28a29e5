"""The kinds of failure."""

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._endpoint import Status


class Error(RuntimeError):
    """Any failure of Weft's. One of the system or of a device has no kind of its own."""

    rank: int | None = None
    """The rank that a group's failure began with: it died, gave up, disagreed, or was missing at a timeout."""
    extent: int | None = None
    """The index of a batch's extent that failed."""
    in_doubt: bool = False
    """A write or an atomic may still land, until the owner revokes its grant or closes its region."""


class InvalidError(Error, ValueError):
    """An argument is bad."""


class ClosedError(Error):
    """The endpoint, peer, region, message or group was closed here."""


class PeerLostError(Error):
    """The peer ended, closed, or could not be reached."""


class TruncatedError(Error):
    """A message was longer than the buffer, which holds its start."""

    status: "Status"


class AccessError(Error):
    """The peer refused a key, a right or a range, as it does once a grant is revoked."""


class AuthError(Error):
    """One side did not admit the other."""


class RefusedError(Error):
    """The endpoint takes no such connection, as when it has max_peers."""


class MismatchError(Error):
    """Ranks disagree on a collective's kind, count, type, operation or root."""


class AbandonedError(Error):
    """Another rank gave up, or closed the group."""


class TimedOutError(Error, TimeoutError):
    """The timeout passed, and the call was cancelled."""


class CancelledError(Error):
    """The request was cancelled."""


class ForkedError(Error):
    """This process was forked from one that had already used Weft."""


# In the order of weft.h's codes, from -1 down.
_KINDS = (
    InvalidError,
    ClosedError,
    PeerLostError,
    TruncatedError,
    AccessError,
    AuthError,
    RefusedError,
    MismatchError,
    AbandonedError,
    TimedOutError,
    CancelledError,
    ForkedError,
    Error,
)

exiting = threading.Event()


def exception_of(
    code: int, text: str, rank: int, extent: int, in_doubt: int, status: tuple[int, int, int]
) -> BaseException:
    """The extension module calls this for what to raise."""
    from ._endpoint import Peer, Status

    error = _KINDS[-1 - code](text)
    # The interpreter closes the endpoints as it exits. A daemon thread that then printed a traceback could be
    # stopped while it held standard error's lock, which aborts the process.
    if isinstance(error, ClosedError) and exiting.is_set() and threading.current_thread().daemon:
        return SystemExit()
    error.rank = rank if rank >= 0 else None
    error.extent = extent if extent >= 0 else None
    error.in_doubt = bool(in_doubt)
    if isinstance(error, TruncatedError):
        error.status = Status(Peer(status[0]), status[1], status[2])
    return error
