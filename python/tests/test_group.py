import asyncio
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from processes import run_ranks

import weft


def check_collectives(group: weft.Group, call: Callable[..., None]) -> None:
    me, n = group.rank, group.size
    ranks = np.arange(n)

    def gives(expected: Any, name: str, data: Any, out: Any, **keywords: object) -> None:
        call(name, data, out, **keywords)
        found = np.concatenate(out) if isinstance(out, list) and out else out
        assert expected is None or np.array_equal(found, expected), (name, found, expected)

    def ragged() -> list[Any]:
        return [np.zeros(rank, int) for rank in ranks]

    mine, own_share, at_root = np.array([me + 1]), np.full(me, me), me == 1
    call("barrier")
    buffer: weft.Buffer = b"root" if at_root else bytearray(4)
    call("broadcast", buffer, 1)
    assert buffer == b"root"
    gives([(ranks + 1).prod()] if at_root else [0], "reduce", mine, np.array([0]), root=1, op=weft.Op.PROD)
    gives([n], "allreduce", mine, np.array([0]), op=weft.Op.MAX)
    gives([(ranks[: me + 1] + 1).sum()], "scan", mine, np.array([0]))
    gives([(ranks[:me] + 1).sum()], "exscan", mine, np.array([0]))
    gives([me * n], "reduce_scatter", ranks, np.array([0]))
    gives(own_share * n, "reduce_scatterv", [np.full(rank, rank) for rank in ranks], np.zeros(me, int))
    gives(ranks + 1 if at_root else None, "gather", mine, np.zeros(n, int) if at_root else None, root=1)
    gives(ranks.repeat(ranks) if at_root else None, "gatherv", own_share, ragged() if at_root else [], root=1)
    gives([me], "scatter", ranks if at_root else None, np.array([9]), root=1)
    gives(own_share, "scatterv", [np.full(r, r) for r in ranks if at_root], np.zeros(me, int), root=1)
    gives(ranks + 1, "allgather", mine, np.zeros(n, int))
    gives(ranks.repeat(ranks), "allgatherv", own_share, ragged())
    gives(ranks * 10 + me, "alltoall", ranks + 10 * me, np.zeros(n, int))
    gives(ranks.repeat(ranks) * 10 + me, "alltoallv", [np.full(me, 10 * me + rank) for rank in ranks], ragged())


def collectives() -> None:
    async def awaited(request: weft.Request[None]) -> None:
        await request

    with weft.join() as group:
        check_collectives(group, lambda name, *args, **keywords: getattr(group, name)(*args, **keywords))
        check_collectives(group, lambda name, *a, **k: asyncio.run(awaited(getattr(group, "start_" + name)(*a, **k))))
        for code in "bBhHiIlLefd":
            data = np.array([group.rank - 1, 100]).astype(code)
            expected = np.array([-1, 0, 1]).astype(code).min(), 100
            group.allreduce(data, op=weft.Op.MIN)
            assert tuple(data) == expected, code
        flags = np.array([True, group.rank == 0])
        group.allreduce(flags, op=weft.Op.AND)
        assert list(flags) == [True, False]

        # These never began, so the group is not broken.
        with pytest.raises(weft.InvalidError, match="one type"):
            group.allreduce(np.zeros(2, np.float32), np.zeros(2, np.int32))
        for unreduced in (np.zeros(1, np.complex64), np.zeros(1, ">f4")):
            with pytest.raises(weft.InvalidError, match="a reduction takes"):
                group.allreduce(unreduced)
        with pytest.raises(weft.InvalidError, match="aligned"):
            group.allreduce(np.frombuffer(bytearray(9), np.int64, offset=1))
        with pytest.raises(weft.InvalidError, match="not a peer"):
            group.peer(group.rank)

        part = group.split(-1 if group.rank == 1 else 0, -group.rank)
        assert (part and (part.rank, part.size)) == [(1, 2), None, (0, 2)][group.rank]
        if part:
            with part:
                part.peer(1 - part.rank).send(1, b"")
                assert part.endpoint.recv(1, bytearray()).peer == group.peer(2 - group.rank)
        with pytest.raises(weft.MismatchError):
            group.allreduce(np.zeros(1, np.float32 if group.rank else np.int32))
    with pytest.raises(weft.ClosedError):
        group.endpoint.stats()


def test_collectives() -> None:
    run_ranks(collectives, 3)


def failures() -> None:
    whole = weft.join()
    whole.barrier()
    if whole.rank == 0:
        whole.peer(3).send(1, b"")
    if whole.rank == 3:
        whole.peer(0).recv(1, bytearray())
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(weft.PeerLostError) as lost:
        whole.allreduce(np.zeros(1))
    assert lost.value.rank == 3
    with pytest.raises(weft.PeerLostError):
        for _ in range(60_000):
            whole.check()
            time.sleep(0.001)

    group = whole.shrink()
    group.barrier()
    group.check()
    if group.rank == 1:
        # The signal must find the barrier under way, although four ranks share the processors.
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            group.barrier()
        for rank in (0, 2):
            group.peer(rank).send(1, b"")
    else:
        group.peer(1).recv(1, bytearray())
        with pytest.raises(weft.AbandonedError) as abandoned:
            group.barrier()
        assert abandoned.value.rank == 1

    total = np.ones(1)
    group.shrink().allreduce(total)
    assert total == 3


def test_a_kill_and_a_ctrl_c_name_their_rank_and_the_rest_go_on() -> None:
    run_ranks(failures, 4, {3: -signal.SIGKILL})


def test_the_exception_of_a_store_is_raised() -> None:
    class Broken:
        size = 2

        def put(self, key: str, value: str) -> None:
            pass

        def get(self, key: str) -> str:
            raise KeyError(key)

    with pytest.raises(KeyError):
        weft.join(store=Broken(), rank=1)
