import os
import re
import subprocess
import sys

import pytest
from processes import PATIENCE, ROOT

EXAMPLES = ROOT / "examples/python"


def output_of(*arguments: str) -> str:
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.check_output([sys.executable, *arguments], cwd=EXAMPLES, env=env, timeout=PATIENCE, text=True)


def test_the_kv_cache_streams_and_aborts() -> None:
    lines = [line for line in output_of("kvcache.py").splitlines() if "worker" not in line]
    assert lines == [
        "request 0: received 512 pages",
        "request 1: aborted after 2 layers",
        "request 2: received 512 pages",
    ]


def test_training_under_torchrun_reaches_the_loss_that_it_does_on_gloo() -> None:
    torchrun = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    output = output_of(*f"{torchrun} train.py --backend weft gloo --parallel ddp fsdp fsdp-bfloat16".split())
    rows = re.findall(r"(\S+) on (\w+): the loss went from (\S+) to (\S+)", output)
    losses = {(parallel, backend): (float(first), float(last)) for parallel, backend, first, last in rows}
    for parallel, rounding in (("ddp", 1e-4), ("fsdp", 1e-4), ("fsdp-bfloat16", 2e-2)):
        first, last = losses[parallel, "weft"]
        assert last < first / 4
        assert (first, last) == pytest.approx(losses[parallel, "gloo"], rel=rounding)
