"""Half the round trip of 8 bytes, in microseconds.

weft run -n 2 python3 pingpong.py weft
mpirun -n 2 python3 pingpong.py mpi4py
"""

import statistics
import sys
import time
from collections.abc import Callable

TRIPS, ROUNDS = 20_000, 9


def with_weft() -> tuple[int, Callable[[], None]]:
    import weft

    group, buffer = weft.join(), bytearray(8)
    peer = group.peer(1 - group.rank)

    def ping() -> None:
        for _ in range(TRIPS):
            peer.send(1, buffer)
            peer.recv(1, buffer)

    def pong() -> None:
        for _ in range(TRIPS):
            peer.recv(1, buffer)
            peer.send(1, buffer)

    return group.rank, pong if group.rank else ping


def with_mpi4py() -> tuple[int, Callable[[], None]]:
    from mpi4py import MPI

    world, buffer = MPI.COMM_WORLD, bytearray(8)

    def ping() -> None:
        for _ in range(TRIPS):
            world.Send(buffer, 1, 1)
            world.Recv(buffer, 1, 1)

    def pong() -> None:
        for _ in range(TRIPS):
            world.Recv(buffer, 0, 1)
            world.Send(buffer, 0, 1)

    return world.rank, pong if world.rank else ping


def main() -> None:
    rank, play = {"weft": with_weft, "mpi4py": with_mpi4py}[sys.argv[1]]()
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        play()
        times.append((time.perf_counter() - start) / TRIPS / 2 * 1e6)
    if rank == 0:
        print(f"{statistics.median(times):.3f}")


if __name__ == "__main__":
    main()
