"""Requests, and how threads and asyncio wait for them."""

import itertools
import time
import weakref
from array import array
from collections.abc import Callable, Coroutine, Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeAlias, TypeVar

from . import _native
from ._errors import Error

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T", covariant=True)
RawStatus: TypeAlias = tuple[int, int, int, _native.Handle | None]


class Request(Coroutine[Any, None, T], Generic[T]):
    """A call that has returned while its work goes on, also while the program computes.

    It keeps its buffers alive until it has ended, even if it is dropped. To `await` it is to `wait` for it, and a
    task that is cancelled meanwhile cancels it. It may have succeeded just before, which a further `wait` tells.

    It is a coroutine, so `asyncio.create_task` takes it. `send`, `throw` and `close` are that protocol's methods.
    """

    __slots__ = ("__weakref__", "_handle", "_result_of")

    def __init__(self, handle: _native.Handle, result_of: Callable[[RawStatus], T]) -> None:
        self._handle = handle
        self._result_of = result_of

    def wait(self, timeout: float | None = None) -> T:
        """Returns what the blocking call would have, or raises its error. A timeout or Ctrl-C cancels it."""
        return self._result_of(_native.wait(self._handle, timeout))

    def test(self) -> bool:
        """Makes progress once, and says whether it has ended. `wait` then gives the outcome at once."""
        return _native.test(self._handle)

    def cancel(self) -> bool:
        """Ends it, so that nothing touches its buffers again. Returns False if it had succeeded."""
        return _native.cancel(self._handle)

    def progress(self) -> tuple[int, int]:
        """Returns how many of its bytes have left, and how many it has."""
        return _native.progress(self._handle)

    def __await__(self) -> Generator[Any, None, T]:
        if not self.test():
            try:
                yield from _Watcher.of_running_loop().ended(self._handle)
            except BaseException:
                self.cancel()
                raise
        return self.wait()

    # asyncio wraps any other awaitable in a coroutine of its own. If that task were cancelled before its first step,
    # it would never reach __await__, and the transfer would go on with a buffer that the program takes to be free.

    def send(self, value: None, /) -> Any:
        if self.test():
            raise StopIteration(self.wait())
        return next(iter(_Watcher.of_running_loop().ended(self._handle)))

    def throw(self, error: Any, value: object = None, traceback: object = None, /) -> NoReturn:
        self.cancel()
        raise error

    def close(self) -> None:
        self.cancel()


def nothing(_: RawStatus) -> None:
    """The result of a request that has none."""


def wait_any(requests: Sequence[Request[object] | None], timeout: float | None = None) -> int:
    """Returns the lowest index of a request that has ended, well or not. It skips None, and cancels nothing."""
    return _native.wait_any(array("Q", [int(r._handle) if r else 0 for r in requests]).tobytes(), timeout)


def wait_all(requests: Iterable[Request[T]], timeout: float | None = None) -> list[T]:
    """Waits for each request. It returns their results, or raises the first error, once they have all ended."""
    started = list(requests)
    deadline = None if timeout is None else time.monotonic() + timeout
    try:
        for request in started:
            try:
                request.wait(None if deadline is None else deadline - time.monotonic())
            except Error:
                continue  # it is raised below
    except BaseException:
        for request in started:
            request.cancel()
        raise
    return [request.wait() for request in started]


class _Watcher:
    """Wakes the tasks of one event loop, through a queue's descriptor."""

    def __init__(self, loop: "asyncio.AbstractEventLoop") -> None:
        self._queue, descriptor = _native.new_queue()
        self._waiting: dict[int, asyncio.Future[None]] = {}
        self._tokens = itertools.count()
        self._loop = weakref.proxy(loop)
        loop.add_reader(descriptor, self._wake)

    @staticmethod
    def of_running_loop() -> "_Watcher":
        import asyncio  # which takes longer to import than the rest of this package

        loop = asyncio.get_running_loop()
        if loop not in _watchers:
            _watchers[loop] = _Watcher(loop)
        return _watchers[loop]

    def ended(self, request: _native.Handle) -> "asyncio.Future[None]":
        token = next(self._tokens)
        _native.watch(self._queue, request, token)
        future: asyncio.Future[None] = self._loop.create_future()
        self._waiting[token] = future
        future.add_done_callback(lambda _: self._waiting.pop(token))
        return future

    def _wake(self) -> None:
        for token in array("Q", _native.take(self._queue)):
            future = self._waiting.get(token)
            if future is not None and not future.done():
                future.set_result(None)


_watchers: "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Watcher]" = weakref.WeakKeyDictionary()
