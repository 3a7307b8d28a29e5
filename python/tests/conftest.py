import signal
from collections.abc import Iterator
from typing import NamedTuple

import pytest

import weft

READ, WRITE = weft.Access.REMOTE_READ, weft.Access.REMOTE_WRITE
LARGE = 4 << 20  # a message that waits for its receive

# A shell starts a background job with SIGINT ignored, and Python would leave it so, here and in the tests' children.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Pair(NamedTuple):
    client: weft.Endpoint
    server: weft.Endpoint
    to_server: weft.Peer
    to_client: weft.Peer


def connected(client: weft.Endpoint, server: weft.Endpoint) -> Pair:
    peer = client.connect(server.addr)
    peer.send(0, b"")
    return Pair(client, server, peer, server.recv(0, bytearray()).peer)


@pytest.fixture(params=["shm", "tcp"])
def pair(request: pytest.FixtureRequest) -> Iterator[Pair]:
    with weft.open(provider=request.param) as server, weft.open(provider=request.param) as client:
        yield connected(client, server)
