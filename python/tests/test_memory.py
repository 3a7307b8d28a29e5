import gc
from typing import Any

import numpy as np
import pytest
from conftest import READ, WRITE, Pair

import weft


def test_reads_writes_and_atomics(pair: Pair) -> None:
    exposed = np.zeros(4, np.uint64)
    with pair.server.expose(exposed, READ | WRITE) as first, pair.server.alloc(32, READ | WRITE) as second:
        for region, words in ((first, exposed), (second, np.frombuffer(second.memory, np.uint64))):
            peer, copy = pair.to_server, np.zeros(4, np.uint64)
            peer.write(region.key, 8, np.array([7], np.uint64))
            peer.start_write_at(region.key, 24, np.array([3], np.uint64)).wait()
            assert peer.fetch_add(region.key, 8, -2) == 7
            assert peer.compare_and_swap(region.key, 16, 0, 9) == 0
            peer.read(region.key, 0, copy[:2])
            peer.start_read_at(region.key, 16, copy[2:]).wait()
            assert list(words) == list(copy) == [0, 5, 9, 3]
    with pytest.raises(weft.AccessError):
        pair.to_server.read(first.key, 0, bytearray(1))


def test_a_view_of_allocated_memory_outlives_its_region(pair: Pair) -> None:
    with pair.server.alloc(1 << 20, WRITE) as region:
        view = np.frombuffer(region.memory, np.uint8)
        pair.to_server.write(region.key, 5, b"\1")
    with pytest.raises(weft.InvalidError):
        _ = region.memory
    del region
    gc.collect()
    view[-1] = 2
    assert view.sum() == 3
    assert len(pair.server.alloc(0, READ).memory) == 0


def test_a_batch_of_100000_blocks_is_one_array(pair: Pair) -> None:
    blocks, size = 100_000, 64
    rng = np.random.default_rng(1)
    source = rng.integers(0, 256, (blocks, size), np.uint8)
    target, back, order = np.zeros_like(source), np.zeros_like(source), rng.permutation(blocks)
    extents = np.stack([np.arange(blocks) * size, order * size, np.full(blocks, size)], axis=1)
    key = pair.server.expose(target, READ | WRITE).key  # a region that is dropped stays open
    gc.collect()
    writing = pair.to_server.start_write(weft.Batch(key, source, extents), weft.Notice(1, b"done"))
    notice = bytearray(4)
    pair.to_client.recv(1, notice)
    assert notice == b"done" and (target[order] == source).all()
    writing.wait()
    pair.to_server.start_read(weft.Batch(key, back, extents)).wait()
    assert (back == source).all()


def test_extents_may_be_any_integers_in_any_layout(pair: Pair) -> None:
    rows = [(0, 4, 2), (2, 0, 1)]
    arrays = [np.array(rows, kind) for kind in (np.int8, np.uint16, np.int32, np.uint64)]
    tables: list[Any] = [rows, *arrays, np.asfortranarray(rows), np.array(rows)[::-1], np.array(rows).ravel()]
    for extents in tables:
        target = bytearray(b"......")
        pair.to_server.start_write(weft.Batch(pair.server.expose(target, WRITE).key, b"abc", extents)).wait()
        assert target == b"c...ab"
    for bad, cause in ((np.zeros((2, 3)), "integers"), (np.zeros((3, 2), int), r"\(n, 3\)"), ([(1, 2)], "3 integers")):
        with pytest.raises(weft.InvalidError, match=cause):
            weft.Batch(1, b"abc", bad)
    with pytest.raises(weft.InvalidError, match="plain bytes"):  # which would pass for eight rows
        weft.Batch(1, b"abc", np.array([0, 0, 3]).tobytes())


def test_an_error_names_its_extent(pair: Pair) -> None:
    key = pair.server.expose(bytearray(4), WRITE).key
    with pytest.raises(weft.InvalidError) as outside_the_pool:
        weft.Batch(key, b"abc", [(0, 0, 1), (2, 0, 2)])
    with pytest.raises(weft.AccessError) as outside_the_region:
        pair.to_server.start_write(weft.Batch(key, b"abc", [(0, 0, 1), (1, 9, 1)])).wait()
    assert outside_the_pool.value.extent == outside_the_region.value.extent == 1


def test_nothing_lands_once_a_grant_is_revoked(pair: Pair) -> None:
    cache, half = np.zeros(32 << 20, np.uint8), 16 << 20
    ones = np.ones_like(cache)
    with pair.server.expose(cache, WRITE).grant_ranges(np.array([[half, half], [0, half]]), WRITE) as grant:
        pair.to_server.write(grant.key, 0, b"\7")
        assert cache[half] == 7
        writes = [pair.to_server.start_write_at(grant.key, 0, ones) for _ in range(4)]
    cache[:] = 0
    grant.revoke()
    with pytest.raises(weft.AccessError):
        weft.wait_all([*writes, pair.to_server.start_write_at(grant.key, 0, ones)])
    assert not cache.any()
