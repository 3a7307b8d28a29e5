"""Runs a test's functions in processes of their own."""

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
PATIENCE = 120  # seconds, after which a test has hung


@contextlib.contextmanager
def started(function: Callable[..., None], *args: object, **env: str) -> Iterator["subprocess.Popen[str]"]:
    """Calls a module's function in a new interpreter, which does not outlive the block."""
    module = function.__module__
    code = f"import sys; sys.path.append({str(HERE)!r}); import {module}; {module}.{function.__name__}(*{args!r})"
    pipe = subprocess.PIPE
    command = [sys.executable, "-uP", "-X", "faulthandler", "-c", code]
    with subprocess.Popen(command, env=os.environ | env, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def line_of(process: "subprocess.Popen[str]") -> str:
    assert process.stdout and process.stderr
    line: str = process.stdout.readline()
    assert line, process.stderr.read()
    return line.strip()


def finish(process: "subprocess.Popen[str]", status: int = 0) -> str:
    """Returns what the process wrote to standard error."""
    _, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, errors
    return errors


def run(function: Callable[..., None], *args: object, **env: str) -> str:
    with started(function, *args, **env) as process:
        return finish(process)


def run_ranks(function: Callable[[], None], size: int, statuses: Mapping[int, int] = {}, **env: str) -> None:
    """Runs a job, whose ranks must exit with 0 unless `statuses` says otherwise."""
    with contextlib.ExitStack() as stack:
        # A socket that is bound keeps the port from being given to anyone who asks for any.
        reserved = stack.enter_context(socket.socket())
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        env |= {"WORLD_SIZE": str(size), "LOCAL_WORLD_SIZE": str(size), "OMP_NUM_THREADS": "1"}
        env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(reserved.getsockname()[1])}
        ranks = [stack.enter_context(started(function, RANK=str(rank), **env)) for rank in range(size)]
        errors = [rank.communicate(timeout=PATIENCE)[1] for rank in ranks]
        assert [rank.returncode for rank in ranks] == [statuses.get(rank, 0) for rank in range(size)], "\n".join(errors)
