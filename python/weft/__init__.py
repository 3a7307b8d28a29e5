"""Tagged messages, remote memory and collectives, with the names and the guarantees of the Go package.

`open` gives an Endpoint, and `join` the Group of a job's ranks. A call blocks, with the GIL released, until it
ends, its `timeout` in seconds passes, or a signal's handler raises. Nothing touches its buffers afterwards. Its
`start_` form returns a Request at once, to wait for or to await.

Importing this starts nothing. A process that is forked after the first call gets ForkedError from its own.
"""

from ._endpoint import Config, Endpoint, Message, Peer, Status, open
from ._errors import (
    AbandonedError,
    AccessError,
    AuthError,
    CancelledError,
    ClosedError,
    Error,
    ForkedError,
    InvalidError,
    MismatchError,
    PeerLostError,
    RefusedError,
    TimedOutError,
    TruncatedError,
)
from ._group import Group, Op, Store, join
from ._memory import Access, Batch, Buffer, Grant, Notice, Region, unshare
from ._request import Request, wait_all, wait_any

__all__ = [
    "AbandonedError",
    "Access",
    "AccessError",
    "AuthError",
    "Batch",
    "Buffer",
    "CancelledError",
    "ClosedError",
    "Config",
    "Endpoint",
    "Error",
    "ForkedError",
    "Grant",
    "Group",
    "InvalidError",
    "Message",
    "MismatchError",
    "Notice",
    "Op",
    "Peer",
    "PeerLostError",
    "RefusedError",
    "Region",
    "Request",
    "Status",
    "Store",
    "TimedOutError",
    "TruncatedError",
    "join",
    "open",
    "unshare",
    "wait_all",
    "wait_any",
]
