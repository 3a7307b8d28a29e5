"""Prints each size in bytes, and the microseconds of torch.distributed.all_reduce of float32 on each back end.

weft run -n 2 python3 allreduce.py BACKEND,... SIZE...
"""

import statistics
import sys
import time

import torch
import torch.distributed as dist

ROUNDS = 9
ROUND = 30_000  # microseconds


def measure(group: dist.ProcessGroup, size: int) -> float:
    tensor = torch.zeros(size // 4)
    calls, times = 3, []
    for _ in range(2 + ROUNDS):
        dist.barrier(group)
        start = time.perf_counter()
        for _ in range(calls):
            dist.all_reduce(tensor, group=group)
        times.append((time.perf_counter() - start) / calls * 1e6)
        fitting = torch.tensor([max(2, int(ROUND / times[-1]))])
        dist.broadcast(fitting, 0, group)
        calls = int(fitting)
    return statistics.median(times[2:])


def main() -> None:
    torch.set_num_threads(1)
    backends = sys.argv[1].split(",")
    dist.init_process_group(backends[0])
    groups = [dist.new_group(backend=backend) for backend in backends]
    for size in map(int, sys.argv[2:]):
        times = [measure(group, size) for group in groups]
        if dist.get_rank() == 0:
            print(size, *(f"{t:.2f}" for t in times), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
