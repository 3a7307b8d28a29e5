"""A buffer is never freed before its request has ended, nor touched after."""

import asyncio
import contextlib
import ctypes
import gc
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pytest
from conftest import LARGE, READ, WRITE, Pair, connected
from processes import finish, line_of, run, started

import weft


def is_held(buffer: bytearray) -> bool:
    try:
        buffer.append(0)
    except BufferError:
        return True
    buffer.pop()
    return False


def test_a_buffer_is_held_until_its_request_or_region_ends(pair: Pair) -> None:
    buffer = bytearray(1)
    request = pair.to_client.start_recv(1, buffer)
    assert is_held(buffer)
    pair.to_server.send(1, b"x")
    request.wait()
    assert not is_held(buffer)

    request = pair.to_client.start_recv(1, buffer)
    request.cancel()
    assert not is_held(buffer)

    pair.server.expose(buffer, READ)
    assert is_held(buffer)
    pair.server.close()
    assert not is_held(buffer)


def test_a_dropped_request_runs_on_and_then_frees_its_buffers(pair: Pair) -> None:
    message, pool, notice = (np.full(LARGE, value, np.uint8) for value in (1, 2, 3))
    alive = [weakref.ref(array) for array in (message, pool, notice)]
    target, buffer = bytearray(LARGE), bytearray(LARGE)
    key = pair.server.expose(target, WRITE).key
    pair.to_server.start_send(1, message)
    pair.to_server.start_write(weft.Batch(key, pool, [(0, 0, LARGE)]), weft.Notice(2, notice))
    del message, pool, notice
    gc.collect()
    assert all(array() is not None for array in alive)
    for tag, value in ((1, 1), (2, 3)):
        pair.to_client.recv(tag, buffer)
        assert buffer.count(value) == LARGE
    assert target.count(2) == LARGE
    deadline = time.monotonic() + 30
    while any(array() is not None for array in alive):
        assert time.monotonic() < deadline
        pair.to_client.start_recv(9, bytearray()).cancel()  # any start looks


# ---- asyncio ----


def test_tasks_share_a_loop(pair: Pair) -> None:
    async def serve() -> None:
        while True:
            message = await pair.server.start_probe(0, ignore=2**64 - 1)
            buffer = bytearray(message.len)
            await message.start_recv(buffer)
            await message.peer.start_send(message.tag, buffer[::-1])

    async def call(tag: int) -> None:
        peer = await pair.client.start_connect(pair.server.addr)
        data, answer = os.urandom(tag * 1000), bytearray(tag * 1000)
        await asyncio.gather(peer.start_recv(tag, answer), peer.start_send(tag, data))
        assert answer == data[::-1]

    async def main() -> None:
        server = asyncio.create_task(serve())
        await asyncio.gather(*map(call, range(300)))
        server.cancel()

    asyncio.run(main())


@pytest.mark.parametrize("form", ["gather", "wait_for", "create_task"])
def test_a_task_that_is_cancelled_before_its_first_step_cancels_its_request(pair: Pair, form: str) -> None:
    buffer = bytearray(1)

    async def main() -> None:
        request = pair.to_client.start_recv(1, buffer)
        with pytest.raises((asyncio.CancelledError, TimeoutError)):
            if form == "wait_for":
                await asyncio.wait_for(request, 0)
            else:
                future = asyncio.gather(request) if form == "gather" else asyncio.create_task(request)
                future.cancel()
                await future
        assert request.test()
        pair.to_server.send(1, b"x")
        again = bytearray(1)
        await asyncio.create_task(pair.to_client.start_recv(1, again))
        assert buffer + again == b"\0x"

    asyncio.run(main())


def test_a_cancelled_task_cancels_its_request(pair: Pair) -> None:
    buffer = bytearray(1)

    async def main() -> None:
        request = pair.to_client.start_recv(1, buffer)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.01):
                await request
        assert not is_held(buffer)
        with pytest.raises(weft.CancelledError):
            await request
        await pair.to_server.start_send(1, b"x")
        assert await pair.to_client.start_recv(1, bytearray(1)) == 1

    asyncio.run(main())
    assert buffer == b"\0"


def test_a_loop_that_has_ended_keeps_no_descriptor(pair: Pair) -> None:
    async def main() -> None:
        asyncio.get_running_loop().call_soon(pair.to_server.send, 1, b"")
        await pair.to_client.start_recv(1, bytearray())

    def descriptors() -> int:
        asyncio.run(main())
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    assert descriptors() >= max(descriptors() for _ in range(3))


# ---- Signals ----


@contextlib.contextmanager
def signalled(number: int, after: float = 0.03) -> Iterator[None]:
    timer = threading.Timer(after, os.kill, (os.getpid(), number))
    timer.start()
    yield
    timer.join()


def test_ctrl_c_ends_every_wait_and_leaves_the_endpoint_usable(pair: Pair) -> None:
    buffer, peer = bytearray(LARGE), pair.to_client
    with weft.open(peer_timeout=600) as patient, weft.open() as gone:
        gone.close()
        kept = pair.to_server.start_recv(7, bytearray(1))
        waits: list[Callable[[], object]] = [
            lambda: peer.recv(1, buffer),
            lambda: peer.recv(1, buffer, timeout=600),
            lambda: peer.send(2, buffer),
            lambda: pair.server.recv(1, buffer),
            lambda: pair.server.probe(1),
            lambda: pair.server.start_probe(1).wait(),
            lambda: peer.start_recv(1, buffer).wait(),
            lambda: weft.wait_all([peer.start_recv(1, buffer), peer.start_recv(1, buffer)]),
            lambda: weft.wait_any([kept]),
            lambda: patient.connect(gone.addr),
            lambda: weft.join(addrs=[gone.addr, "127.0.0.1:1"]),
            lambda: asyncio.run(asyncio.wait_for(peer.start_recv(1, buffer), None)),
        ]
        for wait in waits:
            with pytest.raises(KeyboardInterrupt), signalled(signal.SIGINT):
                wait()
            assert not is_held(buffer)
    peer.send(7, b"x")
    assert kept.wait() == 1
    pair.to_server.send(1, b"after")
    assert peer.recv(1, bytearray(5)) == 5
    assert not any(buffer)


def test_a_handler_that_returns_may_call_weft_and_ends_no_wait(pair: Pair) -> None:
    def answer(*_: object) -> None:
        later = pair.to_client.start_recv(1, second)
        pair.to_server.send(1, b"1")
        pair.to_server.send(1, b"2")
        later.wait()

    first, second = bytearray(1), bytearray(1)
    old = signal.signal(signal.SIGUSR1, answer)
    try:
        with signalled(signal.SIGUSR1, 0.1):
            pair.to_client.recv(1, first)
    finally:
        signal.signal(signal.SIGUSR1, old)
    assert {bytes(first), bytes(second)} == {b"1", b"2"}


# ---- Exit ----


def exit_in_the_midst(addr: str) -> None:
    endpoint = weft.open(provider="tcp")
    peer = endpoint.connect(addr)
    peer.start_recv(5, np.zeros(LARGE))
    peer.start_send(5, np.zeros(LARGE))
    for _ in range(3):
        threading.Thread(target=peer.recv, args=(5, np.zeros(LARGE)), daemon=True).start()
    peer.send(1, endpoint.expose(np.zeros(LARGE), WRITE).key.to_bytes(8))
    peer.recv(2, bytearray())
    for i in range(100):
        peer.send(3, bytes([i]) * 10_000)


def test_exit_stops_access_and_lets_the_last_messages_arrive() -> None:
    with weft.open(provider="tcp") as endpoint, started(exit_in_the_midst, endpoint.addr) as child:
        key, buffer, data = bytearray(8), bytearray(10_000), np.ones(LARGE)
        peer = endpoint.recv(1, key, timeout=60).peer
        peer.send(2, b"")
        with pytest.raises((weft.PeerLostError, weft.AccessError)):
            while True:
                peer.write(int.from_bytes(key), 0, data)
        assert finish(child) == ""
        for i in range(100):
            peer.recv(3, buffer)
            assert buffer.count(i) == len(buffer)


# ---- Fork ----


def threads() -> int:
    return len(os.listdir("/proc/self/task"))


def say_hello(_: int = 0) -> str:
    with weft.open() as server, weft.open() as client:
        return connected(client, server).to_client.path


def fork_before_the_first_call() -> None:
    assert threads() == 1
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(say_hello, range(4)) == ["shm"] * 4
    assert say_hello() == "shm"


def test_importing_starts_nothing() -> None:
    run(fork_before_the_first_call, OMP_NUM_THREADS="1")


def load_a_second_copy(directory: str) -> None:
    endpoint, addr = weft.open(), ctypes.create_string_buffer(256)
    copy = ctypes.CDLL(shutil.copy(Path(weft.__file__).with_name("libweft.so"), f"{directory}/libweft-fi.so"))
    copy.weft_addr(ctypes.c_uint64(endpoint._id), addr, ctypes.c_size_t(len(addr)))
    assert addr.value.decode() == endpoint.addr


def test_a_second_copy_of_the_library_shares_the_runtime(tmp_path: Path) -> None:
    run(load_a_second_copy, str(tmp_path))


def fork_after_the_first_call(provider: str) -> None:
    pair = connected(weft.open(provider=provider), weft.open(provider=provider))
    buffer, region = bytearray(1), pair.server.alloc(1, READ)
    request = pair.to_client.start_recv(1, buffer)
    child = os.fork()
    if child == 0:
        calls: list[Callable[[], object]] = [weft.open, request.wait, request.test, request.cancel, region.close]
        for call in (*calls, lambda: pair.to_server.send(1, b"c"), pair.client.close):
            with pytest.raises(weft.ForkedError, match="forked"):
                call()
        sys.exit()  # through every finalizer
    assert os.waitpid(child, 0) == (child, 0)
    pair.to_server.send(1, b"p")
    assert request.wait() == 1 and buffer == b"p"
    pair.to_server.read(region.key, 0, buffer)


@pytest.mark.parametrize("provider", ["shm", "tcp"])
def test_a_later_child_gets_an_error_and_leaves_its_parent_unharmed(provider: str) -> None:
    assert run(fork_after_the_first_call, provider, PYTHONWARNINGS="ignore::DeprecationWarning") == ""


def die_before_a_child() -> None:
    print(weft.open().addr)
    sys.stdin.readline()
    if os.fork() == 0:
        sys.stdin.readline()
    os._exit(0)


def test_a_child_does_not_hide_its_parents_death() -> None:
    with weft.open(peer_timeout=600) as endpoint, started(die_before_a_child) as parent:
        peer = endpoint.connect(line_of(parent))
        print(file=parent.stdin, flush=True)
        with pytest.raises(weft.PeerLostError):
            peer.recv(1, bytearray(), timeout=60)
