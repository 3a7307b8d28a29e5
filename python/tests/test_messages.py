import os
import pickle
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import LARGE, READ, Pair, connected

import weft


@pytest.mark.parametrize("size", [0, 8, LARGE])
def test_a_message_arrives_whole(pair: Pair, size: int) -> None:
    data, buffer = os.urandom(size), bytearray(size + 1)
    sending = pair.to_server.start_send(2**64 - 1, data)
    assert pair.server.recv(2**64 - 1, buffer) == (pair.to_client, 2**64 - 1, size)
    assert buffer[:size] == data
    sending.wait()
    assert sending.progress() == (size, size)
    assert pair.to_server.stats()["SentBytes"] == pair.server.stats()["ReceivedBytes"] == size


def test_a_receive_matches_by_tag_and_peer(pair: Pair) -> None:
    with weft.open() as other:
        to_server = other.connect(pair.server.addr)
        to_server.send(0x15, b"other")
        pair.to_server.send(0x25, b"wrong")
        pair.to_server.send(0x17, b"right")
        buffer = bytearray(5)
        assert pair.server.recv(0x10, buffer, ignore=0xF, peer=pair.to_client).tag == 0x17
        assert buffer == b"right"
        assert pair.server.recv(0x10, buffer, ignore=0xF).peer.addr == other.addr


def test_a_truncated_message_tells_its_status(pair: Pair) -> None:
    buffer = bytearray(2)
    for receive in (lambda: pair.to_client.recv(1, buffer), lambda: pair.server.start_recv(1, buffer).wait()):
        pair.to_server.send(1, b"hello")
        with pytest.raises(weft.TruncatedError) as raised:
            receive()
        assert raised.value.status == (pair.to_client, 1, 5) and buffer == b"he"


def test_a_receive_that_times_out_consumes_nothing(pair: Pair) -> None:
    buffer = bytearray(1)
    for timeout in (0, 0.001, 0.05):
        with pytest.raises(TimeoutError, match="timed out"):
            pair.to_client.recv(1, buffer, timeout=timeout)
    pair.to_server.send(1, b"a")
    pair.to_server.send(2, b"")
    pair.to_client.recv(2, buffer)
    assert pair.to_client.recv(1, buffer, timeout=0) == 1


def test_a_probe_claims_a_message(pair: Pair) -> None:
    probing = pair.server.start_probe(1)
    for data in (b"first", b"second", b"third"):
        pair.to_server.send(1, data)
    assert probing.wait().len == probing.wait().len == 5
    second = pair.server.probe(1)
    pair.server.probe(1).discard()
    buffer = bytearray(6)
    assert second.recv(buffer) == 6 and buffer == b"second"
    assert probing.wait().start_recv(buffer).wait() == 5 and buffer[:5] == b"first"
    with pytest.raises(weft.ClosedError):
        second.recv(buffer)
    with pytest.raises(weft.TimedOutError):
        pair.server.start_probe(1).wait(0.01)


def test_drop_discards_one_message(pair: Pair) -> None:
    pair.to_client.drop(1)
    pair.to_server.send(1, b"a")
    pair.to_server.send(1, b"b")
    buffer = bytearray(1)
    pair.to_client.recv(1, buffer)
    assert buffer == b"b"


def test_wait_any_cancels_nothing_and_wait_all_ends_everything(pair: Pair) -> None:
    first, second = (pair.to_client.start_recv(tag, bytearray(1)) for tag in (1, 2))
    probe = pair.server.start_probe(3)
    with pytest.raises(weft.TimedOutError):
        weft.wait_any([first, second, probe], 0.03)
    pair.to_server.send(3, b"")
    assert weft.wait_any([first, None, probe]) == 2
    pair.to_server.send(2, b"x")
    assert weft.wait_any([first, second]) == 1
    assert not first.test() and not second.cancel()
    last = pair.to_client.start_recv(4, bytearray(1))
    with pytest.raises(weft.TimedOutError):
        weft.wait_all([first, second, last], 0.01)
    assert first.test() and last.test()
    assert weft.wait_all([second]) == [1]
    with pytest.raises(weft.InvalidError, match="no request"):
        weft.wait_any([None])


def test_a_wait_releases_the_gil_and_any_thread_can_cancel_it(pair: Pair) -> None:
    request = pair.to_client.start_recv(1, bytearray(1))
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(request.wait) for _ in range(3)]
        blocked = pool.submit(pair.to_client.recv, 2, bytearray(1))
        assert request.cancel()
        assert all(isinstance(wait.exception(), weft.CancelledError) for wait in waits)
        pair.to_server.send(2, b"x")
        assert blocked.result() == 1


def test_threads_share_an_endpoint(pair: Pair) -> None:
    def echo(tag: int) -> None:
        buffer = bytearray(8)
        for _ in range(200):
            pair.to_client.send(tag, buffer[: pair.to_client.recv(tag, buffer)])

    def call(tag: int) -> None:
        for i in range(200):
            answer = bytearray(8)
            pair.to_server.send(tag, (tag * i).to_bytes(8))
            pair.to_server.recv(tag, answer)
            assert int.from_bytes(answer) == tag * i

    with ThreadPoolExecutor(8) as pool:
        for future in [pool.submit(function, tag) for tag in range(4) for function in (echo, call)]:
            future.result()


def test_what_is_closed_raises(pair: Pair) -> None:
    region = pair.server.expose(b"x", READ)
    ours, theirs = pair.to_client.start_recv(1, bytearray(1)), pair.to_server.start_recv(1, bytearray(1))
    pair.server.close()
    pair.server.close()
    with pytest.raises(weft.PeerLostError):
        theirs.wait()
    with pytest.raises(weft.PeerLostError):
        pair.to_server.check()
    with weft.open() as successor:  # whose handles take the old ones' places
        successor.connect(pair.client.addr)
        for call in (
            ours.wait,
            lambda: pair.to_client.send(1, b""),
            pair.server.stats,
            lambda: region.grant(0, 1, READ),
        ):
            with pytest.raises(weft.ClosedError):
                call()


def test_bad_arguments_name_their_cause(pair: Pair) -> None:
    for tag in (-1, 2**64):
        with pytest.raises(weft.InvalidError, match="64 bits"):
            pair.to_server.send(tag, b"")
    with pytest.raises(weft.InvalidError, match="not a number"):
        pair.to_server.send(1, b"", timeout=float("nan"))
    with pytest.raises(TypeError, match="keyword timeout"):
        pair.to_server.send(1, b"", 5)  # type: ignore[misc]
    with pytest.raises(TypeError, match="adress"):
        weft.open(adress=":0")  # type: ignore[call-arg]
    with pytest.raises(TypeError, match="another process"):
        pickle.dumps(pair.to_server)


def test_a_connect_can_time_out() -> None:
    with weft.open() as gone:
        addr = gone.addr
    with weft.open() as endpoint:
        with pytest.raises(weft.TimedOutError):
            endpoint.connect(addr, timeout=0.03)
        connecting = endpoint.start_connect(addr)
        threading.Timer(0.01, connecting.cancel).start()
        with pytest.raises(weft.CancelledError):
            connecting.wait()


def test_the_environment_is_read_at_each_open(monkeypatch: pytest.MonkeyPatch) -> None:
    weft.open().close()
    monkeypatch.setenv("FI_PROVIDER", "tcp")
    with weft.open() as server, weft.open() as client:
        assert client.connect(server.addr).path == "tcp"
    monkeypatch.setenv("FI_PROVIDER", "^shm")
    with weft.open() as server, weft.open() as client:
        assert client.connect(server.addr).path == "tcp"


def test_selecting_the_plug_in_leaves_the_choice_to_its_variable(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("FI_PROVIDER", "weft")
    for providers, path in (("", "shm"), ("tcp", "tcp")):
        monkeypatch.setenv("FI_WEFT_PROVIDER", providers)
        with weft.open() as server, weft.open() as client:
            assert client.connect(server.addr).path == path


def test_a_secret_admits_only_those_who_have_it() -> None:
    with weft.open(secret=b"a" * 16) as server, weft.open(secret=b"b" * 16) as other:
        with weft.open(secret=b"a" * 16) as client:
            connected(client, server)
        with pytest.raises(weft.AuthError):
            other.connect(server.addr)


def test_tls_admits_only_what_the_authority_has_signed(tmp_path: Path) -> None:
    for name in ("ours", "theirs"):
        command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=weft -addext subjectAltName=IP:127.0.0.1"
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*command.split(), *files], cwd=tmp_path, check=True, capture_output=True)

    def open_as(name: str) -> weft.Endpoint:
        cert, key = tmp_path / f"{name}.pem", tmp_path / f"{name}.key"
        return weft.open(provider="tcp", tls_ca=tmp_path / "ours.pem", tls_cert=cert, tls_key=key)

    with open_as("ours") as server, open_as("ours") as client, open_as("theirs") as stranger:
        connected(client, server)
        with pytest.raises(weft.AuthError):
            stranger.connect(server.addr)
    with pytest.raises(weft.InvalidError, match="all of tls_ca"):
        weft.open(tls_ca=tmp_path / "ours.pem")
