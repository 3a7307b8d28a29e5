"""Prints the milliseconds from Ctrl-C to the end of a wait, and from a rank's death to another's error.

python3 failures.py
"""

import multiprocessing
import os
import signal
import tempfile
import threading
import time

import torch
import torch.distributed as dist

import weft


def ctrl_c(endpoint: weft.Endpoint, delay: float) -> float:
    sent = []

    def press() -> None:
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(delay, press).start()
    try:
        endpoint.recv(1, bytearray())
    except KeyboardInterrupt:
        return time.monotonic() - sent[0]
    raise AssertionError("nobody has sent a message")


def rank_of_three(rank: int, path: str) -> None:
    dist.init_process_group("weft", f"file://{path}", rank=rank, world_size=3)
    death = torch.tensor([time.monotonic() + 0.5], dtype=torch.float64)
    dist.broadcast(death, 2)
    if rank == 2:
        time.sleep(death.item() - time.monotonic())
        os.kill(os.getpid(), signal.SIGKILL)
    try:
        if rank == 0:
            dist.all_reduce(torch.zeros(1))
        else:
            dist.recv(torch.zeros(1), 0)
    except weft.PeerLostError as error:
        call = "recv from a live rank" if rank else "all_reduce"
        print(f"kill, in {call}: {(time.monotonic() - death.item()) * 1e3:.0f}, naming rank {error.rank}")
    time.sleep(1)


def main() -> None:
    with weft.open() as endpoint:
        print(f"Ctrl-C, the longest of 40: {max(ctrl_c(endpoint, 0.01 + i / 1000) for i in range(40)) * 1e3:.0f}")
    with tempfile.TemporaryDirectory() as directory:
        spawn = multiprocessing.get_context("spawn")
        ranks = [spawn.Process(target=rank_of_three, args=(rank, f"{directory}/store")) for rank in range(3)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()


if __name__ == "__main__":
    main()
