"""Operations that PyTorch has started, and their futures."""

import queue
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from .._errors import Error
from .._request import Request, wait_all

Future = torch.futures.Future[list[Tensor]]


def _unwrapped(tensor: Tensor) -> Tensor:
    """The result of a functional collective wraps a tensor that may still be on its way."""
    if type(tensor) is Tensor or not hasattr(tensor, "trigger_wait"):
        return tensor
    inner: Tensor = tensor.trigger_wait()
    return inner


def _as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


class Staging:
    """Stands in for the tensors that Weft cannot take as they are: strided ones, and for some collectives a GPU's."""

    def __init__(self, on_device: bool) -> None:
        self.on_device = on_device
        self._outputs: list[tuple[Tensor, Tensor]] = []

    def input(self, tensor: Tensor) -> Tensor:
        return _as_real(self._plain(_unwrapped(tensor)))

    def output(self, tensor: Tensor) -> Tensor:
        """The stand-in starts with the tensor's values, since a collective may work in place or leave it alone."""
        tensor = _unwrapped(tensor)
        staged = self._plain(tensor)
        if staged is not tensor:
            self._outputs.append((tensor.detach(), staged.detach()))
        return _as_real(staged)

    def _plain(self, tensor: Tensor) -> Tensor:
        return (tensor if self.on_device else tensor.cpu()).contiguous().resolve_conj().resolve_neg()

    def is_finished(self) -> bool:
        return not self._outputs

    def finish(self) -> None:
        while self._outputs:
            tensor, staged = self._outputs[-1]
            with torch.inference_mode(tensor.is_inference()):  # the mode is a thread's, and this may be another
                tensor.copy_(staged)
            del self._outputs[-1:]


class Completer:
    """Completes one group's futures, on a thread of its own. Collectives end in order, so it takes them in turn."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="weft futures", daemon=True)
        self._thread.start()
        self._others: list[threading.Thread] = []

    def _run(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # and its tensors

    def submit(self, job: Callable[[], None]) -> None:
        if threading.current_thread() is self._thread or not self._thread.is_alive():
            job()  # A future's callback may wait for a further one, as PowerSGD's do.
        else:
            self._jobs.put(job)

    def submit_apart(self, job: Callable[[], None]) -> None:
        """Sends and receives end in no order, so each of their futures has a thread."""
        thread = threading.Thread(target=job, name="weft message", daemon=True)
        thread.start()
        self._others = [*filter(threading.Thread.is_alive, self._others), thread]

    def close(self) -> None:
        self._jobs.put(None)
        for thread in (self._thread, *self._others):
            if thread is not threading.current_thread():
                thread.join()


class Done(dist.Work):
    """The work of a call that has blocked. PyTorch only waits for it."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


class Work(dist.Work):
    """Some requests, and what is left to do when they have ended."""

    def __init__(
        self,
        requests: Sequence[Request[object]],
        tensors: list[Tensor],
        staging: Staging,
        timeout: float,
        explain: Callable[[Error], None],
        submit: Callable[[Callable[[], None]], None],
    ) -> None:
        super().__init__()
        self._requests = requests
        self._tensors = tensors
        self._staging = staging
        self._timeout = timeout
        self._explain = explain
        self._submit = submit
        self._error: Error | None = None
        self._future: Future | None = None
        self._lock = threading.Lock()

    def _await(self, timeout: float) -> None:
        wait_all(self._requests, timeout)

    def wait(self, timeout: timedelta | None = None) -> bool:
        try:
            self._await(timeout.total_seconds() if timeout else self._timeout)
        except Error as error:
            self._explain(error)
            self._error = error
            raise
        with self._lock:
            self._staging.finish()
        return True

    def is_completed(self) -> bool:
        if not all(request.test() for request in self._requests):
            return False
        try:
            self.wait()
        except Error:
            return True
        return True

    def is_success(self) -> bool:
        return self.is_completed() and self._error is None

    def exception(self) -> Error | None:
        return self._error if self.is_completed() else None

    def result(self) -> list[Tensor]:
        return self._tensors

    def get_future(self) -> Future:
        if self._future is None:
            # To C++, a future that Python has failed is one whose value is an exception. A callback that raises
            # fails its future in earnest.
            ended: torch.futures.Future[None] = torch.futures.Future()
            self._future = ended.then(lambda _: self._outcome())
            self._submit(lambda: ended.set_result(None))
        return self._future

    def _outcome(self) -> list[Tensor]:
        self.wait()
        return self._tensors


class Barrier(Work):
    """As on Gloo, the collectives before a barrier have their results once it has ended, with no wait of their own."""

    earlier: Sequence[Work] = ()

    def _await(self, timeout: float) -> None:
        super()._await(timeout)
        for work in self.earlier:
            work.wait()
