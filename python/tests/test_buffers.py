import array
import mmap
from typing import Any

import numpy as np
import pytest
import torch
from conftest import READ, WRITE, Pair

import weft


class OnlyDLPack:
    def __init__(self, inner: Any) -> None:
        self.inner = inner

    def __dlpack__(self, **keywords: object) -> object:
        return self.inner.__dlpack__(**keywords)


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream: int | None = None) -> object:  # type: ignore[override]
        return self.inner.__dlpack__(stream=stream)


def test_every_kind_of_buffer_is_used_in_place(pair: Pair) -> None:
    buffers: list[weft.Buffer] = [
        bytearray(16),
        memoryview(bytearray(20))[4:],
        array.array("d", [0, 0]),
        mmap.mmap(-1, 16),
        np.zeros((2, 2), np.float32),
        np.zeros(1, [("O", np.int64), ("b", np.int64)]),
        torch.zeros(3, 8, dtype=torch.bfloat16)[1],
        torch.zeros(1, 4, requires_grad=True).T,
        torch.zeros(2, dtype=torch.complex64),
        torch.zeros(16, dtype=torch.float8_e4m3fn),
        OnlyDLPack(np.zeros(4, np.int32)),
        OldDLPack(torch.zeros(2, dtype=torch.int64)),
    ]
    for i, buffer in enumerate(buffers):
        data, copy = bytes(range(i, i + 16)), bytearray(16)
        with pair.server.expose(buffer, READ) as region:  # which a copy of the buffer would leave as it was
            pair.to_server.send(1, data)
            assert pair.to_client.recv(1, buffer) == 16
            pair.to_server.read(region.key, 0, copy)
        assert copy == data, buffer


def test_a_tensor_holds_what_was_received(pair: Pair) -> None:
    tensor = torch.zeros(3, 2)
    pair.to_server.send(1, np.array([1, 2], np.float32))
    pair.to_client.recv(1, tensor[1])
    pair.to_server.send(1, torch.empty(0))
    assert pair.to_client.recv(1, torch.empty(0, 3).T) == 0
    assert tensor.tolist() == [[0, 0], [1, 2], [0, 0]]


def test_a_strided_buffer_says_so(pair: Pair) -> None:
    buffers: list[weft.Buffer] = [
        memoryview(b"abcd")[::2],
        np.zeros((2, 3)).T,
        np.zeros(4)[::-1],
        torch.zeros(2, 3).T,
        torch.zeros(1).expand(4),
        OnlyDLPack(np.zeros((2, 3))[:, 0]),
    ]
    for buffer in buffers:
        with pytest.raises(weft.InvalidError, match="strided"):
            pair.to_server.send(1, buffer)


def test_a_read_only_buffer_says_so_only_where_it_would_be_written(pair: Pair) -> None:
    frozen = np.frombuffer(b"abcd", np.uint8)
    key = pair.server.expose(bytearray(4), READ | WRITE).key
    buffers: list[weft.Buffer] = [b"abcd", frozen, OnlyDLPack(frozen)]
    for buffer in buffers:
        batch = weft.Batch(key, buffer, [(0, 0, 4)])
        pair.to_server.start_write(batch).wait()
        pair.client.expose(buffer, READ).close()
        calls: list[tuple[Any, ...]] = [
            (pair.to_server.recv, 1, buffer),
            (pair.client.start_recv, 1, buffer),
            (pair.to_server.read, key, 0, buffer),
            (pair.to_server.start_read, batch),
            (pair.client.expose, buffer, WRITE),
        ]
        for call, *arguments in calls:
            with pytest.raises(weft.InvalidError, match="read-only"):
                call(*arguments)


def test_what_has_no_plain_bytes_is_refused(pair: Pair) -> None:
    with pytest.raises(TypeError, match="buffer protocol or DLPack"):
        pair.to_server.send(1, "text")  # type: ignore[arg-type]
    for objects in (np.array([{}]), np.zeros(1, [("a", np.int64), ("b", object)])):
        with pytest.raises(weft.InvalidError, match="Python objects"):
            pair.to_client.recv(1, objects)
    with pytest.raises(BufferError, match="conjugate"):
        pair.to_server.send(1, torch.zeros(2, dtype=torch.complex64).conj())
    for tensor in (torch.zeros(2, device="meta"), torch.zeros(2).to_sparse()):
        with pytest.raises((RuntimeError, BufferError)):
            pair.to_server.send(1, tensor)
