"""The unusual tensors, and the unusual ways to call, that Gloo takes too."""

import os
import signal
import time
from datetime import timedelta
from typing import Any

import pytest
import torch
import torch.distributed as dist
from processes import run_ranks

import weft


def check_views_and_wrappers(world: Any) -> None:
    from torch.distributed import _functional_collectives as functional

    negated, both = torch.tensor([1 + 2j]).conj().imag, torch.zeros(2)
    dist.all_gather_single(both, negated)
    assert both.tolist() == [-2, -2]
    negated.fill_(dist.get_rank())
    dist.all_reduce(negated, dist.ReduceOp.MAX)
    assert negated == 1

    conjugates = torch.zeros(2, dtype=torch.complex64).conj()
    world.all_gather_single(conjugates, torch.tensor([1j]).conj()).wait()
    assert conjugates.tolist() == [-1j, -1j]

    wrapper = functional.all_reduce(torch.ones(4), "sum", world)
    dist.all_reduce(wrapper[2:])
    assert wrapper.tolist() == [2, 2, 4, 4]

    wrapper = functional.all_reduce(torch.ones(4), "sum", world)
    with weft.open() as endpoint:
        for tensor, why in ((negated, "resolve_neg"), (wrapper, "no memory"), (wrapper[2:], "no memory")):
            with pytest.raises(weft.InvalidError, match=why):
                endpoint.expose(tensor, weft.Access.REMOTE_READ)
    assert wrapper.tolist() == [2] * 4


def check_strided_results() -> None:
    with torch.inference_mode():
        tensor = torch.ones(2, 3).T
        assert dist.all_reduce(tensor, async_op=True).get_future().wait()[0].eq(2).all()
    for _ in range(20):
        tensor = torch.ones(200, 300).T
        dist.all_reduce(tensor, async_op=True)
        dist.barrier()
        assert tensor.eq(2).all()


def check_short_forms(world: Any) -> None:
    me = dist.get_rank()

    def after(name: str, *args: object, **keywords: object) -> object:
        tensor = torch.tensor([me + 1, 5])
        getattr(world, name)(tensor, *args, **keywords).wait()
        return tensor.tolist()

    def blocks() -> list[torch.Tensor]:
        return [torch.tensor([1, 2]), torch.tensor([3, 4])]

    assert after("allreduce") == [3, 10]
    assert after("allreduce", dist.ReduceOp.MAX) == [2, 5]
    assert after("broadcast", root=1) == [2, 5]
    assert after("reduce", 0) == ([2, 5] if me else [3, 10])
    assert after("scatter", [] if me else blocks(), 0) == ([3, 4] if me else [1, 2])
    assert after("reduce_scatter", blocks()) == ([6, 8] if me else [2, 4])
    assert after("alltoall_base", torch.tensor([me, 2 + me]), [], []) == ([2, 3] if me else [0, 1])
    everyones, roots = blocks(), [] if me else blocks()
    world.allgather(everyones, torch.tensor([me, me])).wait()
    world.gather(roots, torch.tensor([me, me]), 0).wait()
    assert torch.cat(everyones + roots).tolist() == [0, 0, 1, 1] * (2 - me)
    world.barrier().wait()

    apart: Any = dist.new_group()
    if me == 0:
        with pytest.raises(RuntimeError, match="timed out"):
            apart.allreduce(torch.ones(1), timeout=timedelta(seconds=0.1)).wait()
    world.barrier(timeout=timedelta(seconds=60)).wait()


def unusual_forms() -> None:
    dist.init_process_group("weft")
    check_views_and_wrappers(dist.group.WORLD)
    check_strided_results()
    check_short_forms(dist.group.WORLD)

    # One rank ends with a send to a dead peer behind it, and a future that nothing will complete.
    alone: Any = dist.new_group()
    dist.barrier()
    if dist.get_rank() == 1:
        dist.recv(torch.zeros(1), 0)
        os.kill(os.getpid(), signal.SIGKILL)
    future = alone.recv_anysource([torch.zeros(1)], 0).get_future()
    future.then(lambda _: time.sleep(0.2))
    dist.send(torch.zeros(1), 1)
    with pytest.raises(weft.PeerLostError):
        dist.barrier()
    dist.destroy_process_group()


def test_unusual_forms() -> None:
    run_ranks(unusual_forms, 2, {1: -signal.SIGKILL})
