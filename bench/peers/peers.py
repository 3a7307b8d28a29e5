"""One measurement of Weft, libfabric or UCX, each as two processes pinned to a CPU each."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "weft-bench"
LOWER_IS_BETTER = {"lat", "read", "fadd", "match"}
UNITS = {"rate": "M/s", "bw": "MB/s"}

UCX_TESTS = {"lat": "tag_lat", "rate": "tag_bw", "bw": "tag_bw", "read": "ucp_get", "fadd": "ucp_fadd"}
UCX_TRANSPORTS = {"shm": "sm", "tcp": "tcp"}

Measure = Callable[[str, str, int, int], float | None]  # of provider, test, size and iterations


def output(command: Sequence[object], env: dict[str, str] | None = None) -> str:
    return subprocess.run(
        list(map(str, command)),
        env={**os.environ, **(env or {})},
        timeout=300,
        check=True,
        stdout=subprocess.PIPE,
        text=True,
    ).stdout


def install_peers() -> None:
    if not (CACHE / "env/bin/ucx_perftest").exists():
        subprocess.run(
            ["micromamba", "create", "-yq", "-p", CACHE / "env", "-c", "conda-forge", "libfabric=2.6.0", "ucx=1.22.0"],
            check=True,
            stdout=sys.stderr,
        )
    if not (Path("/usr/include/rdma/fabric.h").exists() and shutil.which("ip")):
        sys.exit("this needs Debian's libfabric-dev and iproute2")
    output(["gcc", "-O2", "-o", CACHE / "ofi-ruler", HERE / "ofi-ruler.c", "-lfabric"])


def libfabric(provider: str, test: str, size: int, count: int) -> float:
    return float(
        output([CACHE / "ofi-ruler", provider, test, size, count], {"LD_LIBRARY_PATH": str(CACHE / "env/lib")})
    )


def plugin(directory: Path) -> Measure:
    """The same C program, on Weft's plug-in."""

    def measure(provider: str, test: str, size: int, count: int) -> float:
        paths = "shm,tcp" if provider == "shm" else provider
        return float(
            output(
                [CACHE / "ofi-ruler", "weft", test, size, count],
                {
                    "LD_LIBRARY_PATH": str(CACHE / "env/lib"),
                    "FI_PROVIDER_PATH": str(directory),
                    "FI_WEFT_PROVIDER": paths,
                },
            )
        )

    return measure


def ucx(provider: str, test: str, size: int, count: int) -> float | None:
    if provider not in UCX_TRANSPORTS or test not in UCX_TESTS:
        return None
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    env = {"UCX_TLS": UCX_TRANSPORTS[provider], "UCX_NET_DEVICES": "lo", "UCX_LOG_LEVEL": "error"}
    tool = [str(CACHE / "env/bin/ucx_perftest"), "-p", str(port)]
    with subprocess.Popen([*tool, "-c", "0"], env={**os.environ, **env}, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not output(["ss", "-Hltn", f"sport = :{port}"]):
                time.sleep(0.01)
            row = (
                output(
                    [
                        *tool,
                        "127.0.0.1",
                        "-c",
                        1,
                        "-f",
                        "-v",
                        "-t",
                        UCX_TESTS[test],
                        "-s",
                        size,
                        "-n",
                        count,
                        "-w",
                        count // 10,
                    ],
                    env,
                )
                .split()[-1]
                .split(",")
            )
        finally:
            server.kill()
    microseconds, per_second = float(row[3]), float(row[7])
    return {"rate": per_second / 1e6, "bw": per_second * size / 1e6}.get(test, microseconds)


def weft(binary: Path, api: str = "weft") -> Measure:
    """`weft perf`, through package weft or package ofi."""

    def measure(provider: str, test: str, size: int, count: int) -> float:
        name = ["bw", "--cold"] if test == "cold" else [test]
        line = output([binary, "perf", *name, "--api", api, "-p", provider, "-S", size, "-I", count, "--json"])
        return float(json.loads(line.splitlines()[-1])["value"])

    return measure


def isolate() -> None:
    """Install the peers, and go on in a network namespace of our own."""
    if "WEFT_BENCH_ISOLATED" not in os.environ:
        install_peers()
        os.environ["WEFT_BENCH_ISOLATED"] = "1"
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv])
    output(["ip", "link", "set", "lo", "up"])


def speedup(test: str, ours: float, theirs: float) -> float:
    return theirs / ours if test in LOWER_IS_BETTER else ours / theirs
