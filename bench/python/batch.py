"""Prints the milliseconds to prepare a batch of 100,000 scattered blocks and write it to another process.

weft run -n 2 python3 batch.py expose|alloc BLOCK_SIZE
"""

import mmap
import statistics
import sys
import time

import numpy as np

import weft

BLOCKS, ROUNDS = 100_000, 21
STRIDE = 7919  # a prime, so that each block has a place of its own


def main() -> None:
    kind, size = sys.argv[1], int(sys.argv[2])
    # This is aligned as the Go program's is. In a bytearray each block would touch one more cache line, or page.
    pool, key = mmap.mmap(-1, BLOCKS * size, mmap.MAP_PRIVATE), np.zeros(1, np.uint64)
    np.frombuffer(pool, np.uint8).fill(1)
    with weft.join() as group:
        if group.rank == 1:
            endpoint, access = group.endpoint, weft.Access.REMOTE_READ | weft.Access.REMOTE_WRITE
            key[0] = (endpoint.alloc(len(pool), access) if kind == "alloc" else endpoint.expose(pool, access)).key
        group.broadcast(key, 1)
        if group.rank == 0:
            blocks = np.arange(BLOCKS)
            extents = np.stack([blocks, blocks * STRIDE % BLOCKS, np.ones_like(blocks)], axis=1) * size
            peer, times = group.peer(1), []
            for _ in range(ROUNDS):
                start = time.perf_counter()
                peer.start_write(weft.Batch(key[0], pool, extents)).wait()
                times.append(time.perf_counter() - start)
            print(f"{statistics.median(times) * 1e3:.2f}")
        group.barrier()


if __name__ == "__main__":
    main()
