"""The short forms of a process group's methods, such as `broadcast(tensor, root)`, which an override would hide."""

import functools
from collections.abc import Callable
from datetime import timedelta
from typing import TypeVar, cast

import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

Method = TypeVar("Method", bound=Callable[..., dist.Work])


def _options(opts: object, timeout: timedelta | None, **fields: object) -> object:
    for name, value in (fields | {"timeout": timeout}).items():
        if value is not None:
            setattr(opts, name, value)
    return opts


def _reduce(tensor: Tensor, root: int, op: object = None, timeout: timedelta | None = None) -> tuple[object, ...]:
    return [tensor], _options(c10d.ReduceOptions(), timeout, rootRank=root, reduceOp=op)


def _gather(
    output_tensors: list[Tensor], input_tensor: Tensor, root: int, timeout: timedelta | None = None
) -> tuple[object, ...]:
    return [output_tensors], [input_tensor], _options(c10d.GatherOptions(), timeout, rootRank=root)


def _scatter(
    output_tensor: Tensor, input_tensors: list[Tensor], root: int, timeout: timedelta | None = None
) -> tuple[object, ...]:
    return [output_tensor], [input_tensors], _options(c10d.ScatterOptions(), timeout, rootRank=root)


# PyTorch's own short forms make the lists and the options, and call the override with them, except for these.
_LONG_FORMS: dict[str, Callable[..., tuple[object, ...]]] = {"reduce": _reduce, "gather": _gather, "scatter": _scatter}


def overloaded(method: Method) -> Method:
    """Gives its short forms back to an override whose last argument is the options."""
    name = method.__name__

    @functools.wraps(method)
    def either(self: dist.ProcessGroup, *args: object, **keywords: object) -> dist.Work:
        if "opts" in keywords or (args and hasattr(type(args[-1]), "asyncOp")):
            return method(self, *args, **keywords)
        if name in _LONG_FORMS:
            return method(self, *_LONG_FORMS[name](*args, **keywords))
        work: dist.Work = getattr(dist.ProcessGroup, name)(self, *args, **keywords)
        return work

    return cast(Method, either)
