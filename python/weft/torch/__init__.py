"""The back end "weft" of torch.distributed."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch.distributed as dist
    from torch._C._distributed_c10d import _DistributedBackendOptions


def register() -> None:
    """Makes `init_process_group("weft")` work. PyTorch calls this itself, unless TORCH_DEVICE_BACKEND_AUTOLOAD=0."""
    import torch.distributed as dist

    if dist.is_available():
        dist.Backend.register_backend("weft", _create, extended_api=True, devices=["cpu", "cuda"])


def _create(options: "_DistributedBackendOptions", _: object) -> "dist.ProcessGroup":
    from ._process_group import ProcessGroup

    return ProcessGroup(options)
