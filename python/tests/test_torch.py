"""The back end of torch.distributed. Nothing here imports weft for it: PyTorch finds it."""

import os
import signal
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import pytest
import torch
import torch.distributed as dist
from processes import run_ranks
from torch import Tensor

Case = Callable[[dist.ProcessGroup, bool], tuple[Any, list[Tensor]]]


def cases(dtype: torch.dtype, strided: bool) -> Iterator[tuple[str, Case]]:
    """Each makes one call, and returns its work and its outputs. The values are small, so sums are exact."""
    me, n = dist.get_rank(), dist.get_world_size()

    def data(rows: int, seed: int = 0) -> Tensor:
        values = torch.randint(0, 4, (rows, 2), generator=torch.Generator().manual_seed(100 * seed + me)).to(dtype)
        return values.T.contiguous().T if strided else values

    def each(rows: int) -> list[Tensor]:
        return [data(rows, 1 + rank) for rank in range(n)]

    def case(name: str, outputs: Callable[[], list[Tensor]], arguments: Callable[..., tuple[object, ...]]) -> Any:
        def call(group: dist.ProcessGroup, async_op: bool) -> tuple[Any, list[Tensor]]:
            out = outputs()
            work = getattr(dist, name)(*arguments(*out), group=group, async_op=async_op)
            return work, [] if name == "reduce" and me != 1 else out

        return name, call

    ops = [dist.ReduceOp.SUM, dist.ReduceOp.PRODUCT, dist.ReduceOp.MIN, dist.ReduceOp.MAX]
    ops += [] if dtype.is_floating_point else [dist.ReduceOp.BAND, dist.ReduceOp.BOR, dist.ReduceOp.BXOR]
    for op in ops[:1] if dtype.is_complex else ops:
        yield case("all_reduce", lambda: [data(5)], lambda t, op=op: (t, op))
    yield case("broadcast", lambda: [data(5)], lambda t: (t, 1))
    yield case("all_gather", lambda: each(3), lambda *out: (list(out), data(3)))
    yield case("all_gather_single", lambda: [data(3 * n)], lambda out: (out, data(3)))
    yield case("all_to_all_single", lambda: [data(2 * n, 1)], lambda out: (out, data(2 * n)))
    yield case("all_to_all_single", lambda: [data(me * n, 1)], lambda out: (out, data(3), [me] * n, [0, 1, 2]))
    yield case("all_to_all", lambda: each(2), lambda *out: (list(out), each(2)))
    yield case("scatter", lambda: [data(3)], lambda t: (t, each(3) if me == 1 else None, 1))
    if not dtype.is_complex:
        yield case("all_reduce_coalesced", lambda: [data(2), data(3, 1)], lambda *out: (list(out),))
        yield case("all_gather_coalesced", lambda: each(2), lambda *out: ([[t] for t in out], [data(2)]))
        yield case("reduce", lambda: [data(5)], lambda t: (t, 1))
        yield case("gather", lambda: each(3) if me == 1 else [], lambda *out: (data(3), list(out) or None, 1))
        yield case("reduce_scatter", lambda: [data(3)], lambda t: (t, each(3)))
        yield case("reduce_scatter_single", lambda: [data(3, 1)], lambda t: (t, data(3 * n)))


def check_collectives(gloo: dist.ProcessGroup) -> None:
    assert dist.group.WORLD
    dtypes = [torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.int64, torch.uint8, torch.complex64]
    for dtype in dtypes:
        for (name, plain), (_, strided) in zip(cases(dtype, False), cases(dtype, True), strict=True):
            _, expected = plain(gloo, False)
            for call, async_op in ((plain, False), (plain, True), (strided, False), (strided, True)):
                work, found = call(dist.group.WORLD, async_op)
                if async_op:
                    work.wait()
                torch.testing.assert_close(found, expected, rtol=0, atol=0, msg=f"{name} {dtype} {async_op}")

    me = dist.get_rank()
    others: list[tuple[Tensor, Any]] = [
        (torch.tensor([True, False, me == 0]), dist.ReduceOp.SUM),
        (torch.tensor([True, False, me == 0]), dist.ReduceOp.MIN),
        (torch.tensor([3.0 * me]), dist.ReduceOp.AVG),
        (torch.eye(4)[[me, 0]].to_sparse(1), dist.ReduceOp.SUM),
        (torch.arange(3e6) * me, dist.ReduceOp.MAX),
    ]
    for tensor, op in others:
        copy = tensor.clone()
        dist.all_reduce(copy, op, gloo)
        dist.all_reduce(tensor, op)
        torch.testing.assert_close(tensor.to_dense().float(), copy.to_dense().float(), rtol=0, atol=0)

    objects: list[object] = [None] * 3
    dist.all_gather_object(objects, "x" * me)
    assert objects == ["", "x", "xx"]

    # These reach the group from C++.
    from torch.distributed import _functional_collectives as functional

    mine, world = torch.full((3,), float(me)), dist.group.WORLD
    assert functional.all_reduce(mine, "sum", world).tolist() == [3, 3, 3]
    assert functional.all_gather_single(mine[:1], 0, world).tolist() == [0, 1, 2]
    assert functional.reduce_scatter_single(mine, "max", 0, world).tolist() == [2]
    assert functional.all_to_all_single(mine, None, None, world).tolist() == [0, 1, 2]


def check_futures() -> None:
    def double_again(future: "torch.futures.Future[list[Tensor]]") -> Any:
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    assert dist.all_reduce(torch.ones(1), async_op=True).get_future().then(double_again).wait() == 9
    tensors = [torch.full((100_000,), float(i)) for i in range(20)]
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    while not works[-1].is_completed():
        pass
    assert all(work.is_success() and work.result()[0].eq(3 * i).all() for i, work in enumerate(works))


def check_messages() -> None:
    me, n = dist.get_rank(), dist.get_world_size()
    sent, received = torch.full((1000, 500), me, dtype=torch.bfloat16), torch.zeros(500, 1000, dtype=torch.bfloat16).T
    ring = [dist.P2POp(dist.isend, sent, (me + 1) % n), dist.P2POp(dist.irecv, received, (me - 1) % n)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert received.eq((me - 1) % n).all()
    tensor = torch.tensor([me])
    if me:
        dist.send(-tensor, 0, tag=6)
        dist.send(tensor, 0, tag=5)
    else:
        for sign, tag in ((1, 5), (1, 5), (-1, 6), (-1, 6)):
            assert dist.recv(tensor, tag=tag) == sign * tensor.item()


def everything_that_gloo_has() -> None:
    dist.init_process_group("weft")
    check_collectives(dist.new_group(backend="gloo"))
    check_futures()
    check_messages()

    me, ends = dist.get_rank(), dist.new_group([0, 2])
    if me != 1:
        tensor = torch.tensor([me + 1])
        dist.all_reduce(tensor, group=ends)
        assert tensor == 4 and dist.get_backend(ends) == "weft"
        dist.broadcast(tensor.fill_(me), 2, ends)
        assert tensor == 2
    if me == 0:
        with pytest.raises(TimeoutError) as late:
            dist.barrier(ends, timeout=timedelta(seconds=0.3))
        assert late.value.rank == 2  # type: ignore[attr-defined]
    dist.barrier()

    store = dist.distributed_c10d._get_default_store()
    dist.destroy_process_group()
    for _ in range(2):  # the second finds the keys of the first
        dist.init_process_group("weft", store=store, rank=me, world_size=3)
        dist.barrier()
        dist.destroy_process_group()


def test_everything_that_gloo_has() -> None:
    run_ranks(everything_that_gloo_has, 3)


def a_killed_rank() -> None:
    dist.init_process_group("weft")
    me, ends, survivors = dist.get_rank(), dist.new_group([0, 2]), dist.new_group([0, 1])
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    loss = model(torch.ones(2)).sum()
    loader = torch.utils.data.DataLoader([1, 2], num_workers=1)
    assert list(loader) == [1, 2]
    if me == 2:
        for rank in (0, 1):
            dist.recv(torch.zeros(1), rank)
        os.kill(os.getpid(), signal.SIGKILL)
    dist.send(torch.zeros(1), 2)
    calls: list[Callable[[], object]] = [
        loss.backward if me else lambda: dist.recv(torch.zeros(1)),
        lambda: dist.all_reduce(torch.zeros(1)),
        lambda: dist.recv(torch.zeros(1), 2),
        lambda: dist.recv(torch.zeros(1), 1 - me),
        lambda: dist.barrier(ends if me == 0 else None),
    ]
    for call in calls:
        with pytest.raises(RuntimeError, match=r"rank 2\b"):
            call()
    dist.barrier(survivors)


def test_a_killed_rank_is_named() -> None:
    run_ranks(a_killed_rank, 3, {2: -signal.SIGKILL}, WEFT_PEER_TIMEOUT="10m")
