"""Data-parallel training of a small model. Only the name of the back end is Weft's.

torchrun --standalone --nproc-per-node 2 train.py --backend weft gloo --parallel ddp fsdp
"""

import argparse

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard


def parallel_model(parallel: str, group: dist.ProcessGroup) -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1))
    if parallel == "ddp":
        return nn.parallel.DistributedDataParallel(model, process_group=group)
    mesh = DeviceMesh.from_group(group, "cpu")
    policy = MixedPrecisionPolicy(torch.bfloat16 if parallel == "fsdp-bfloat16" else None)
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh, mp_policy=policy)
    return model


def train(model: nn.Module, group: dist.ProcessGroup, steps: int) -> tuple[float, float]:
    """Returns the first and the last loss, as the mean of all ranks'."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    shard = torch.Generator().manual_seed(dist.get_rank())
    losses = []
    for _ in range(steps):
        inputs = torch.randn(64, 16, generator=shard)
        loss = nn.functional.mse_loss(model(inputs).float(), inputs[:, :4].sum(1, keepdim=True).tanh())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    ends = torch.stack([losses[0], losses[-1]]) / dist.get_world_size()
    dist.all_reduce(ends, group=group)
    return ends[0].item(), ends[1].item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", nargs="+", default=["weft"])
    parser.add_argument("--parallel", nargs="+", default=["ddp"], choices=["ddp", "fsdp", "fsdp-bfloat16"])
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()

    dist.init_process_group(options.backend[0])
    for backend in options.backend:
        group = dist.new_group(backend=backend)
        for parallel in options.parallel:
            first, last = train(parallel_model(parallel, group), group, options.steps)
            if dist.get_rank() == 0:
                print(f"{parallel} on {backend}: the loss went from {first:.6f} to {last:.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
