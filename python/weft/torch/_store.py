"""Lets the ranks of a process group meet through PyTorch's store."""

import time

from torch._C import _distributed_c10d as c10d

from .._errors import TimedOutError


class Store:
    """A weft.Store."""

    def __init__(self, store: c10d.Store, rank: int, size: int, timeout: float) -> None:
        self.size = size
        self._store = store
        self._deadline = time.monotonic() + timeout
        # A group that is destroyed and made again has its old name, and the store may still have its old keys.
        self._prefix = f"weft/{store.add(f'weft/joins/{rank}', 1)}/"

    def put(self, key: str, value: str) -> None:
        self._store.set(self._prefix + key, value)

    def get(self, key: str) -> str:
        pause = 0.001
        while not self._store.check([self._prefix + key]):  # the store's own wait would not see Ctrl-C
            if time.monotonic() > self._deadline:
                raise TimedOutError(f"a rank has not joined in time: the store has no {key}")
            time.sleep(pause)
            pause = min(2 * pause, 0.1)
        return self._store.get(self._prefix + key).decode("ascii", "replace")
