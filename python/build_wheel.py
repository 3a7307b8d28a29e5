"""The build back end, which needs Go, a C compiler and Python's headers, and downloads no package.

As a program, `python3 build_wheel.py DIRECTORY [LIBRARY [NOTICES]]` prints the path of the wheel that it makes.
LIBRARY is a libweft.so to ship, in place of one that it would build, and NOTICES has the licences of its contents.
"""

import base64
import hashlib
import os
import platform
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent


class UnsupportedOperation(Exception):
    """Tells a front end that there is no source distribution."""


def build_sdist(sdist_directory: str, config_settings: dict[str, str] | None = None) -> str:
    raise UnsupportedOperation("the source is the whole repository: build a wheel, or install from its git URL")


def build_wheel(
    wheel_directory: str, config_settings: dict[str, str] | None = None, metadata_directory: str | None = None
) -> str:
    if sys.platform != "linux":
        raise SystemExit("Weft's Python package is for Linux")
    files = {
        str(path.relative_to(HERE)): path.read_bytes()
        for path in sorted((HERE / "weft").rglob("*"))
        if path.suffix in (".py", ".pyi", ".typed")
    }
    settings = config_settings or {}
    files |= compile_libraries(settings.get("library"))
    version = re.findall(r'^const version = "(.*)"$', (ROOT / "cmd/weft/version.go").read_text(), re.MULTILINE)[0]
    tag, info = f"cp311-abi3-linux_{platform.machine()}", f"weft-{version}.dist-info"
    files |= {f"{info}/{name}": text.encode() for name, text in metadata(version, tag).items()}
    if "notices" in settings:
        files[f"{info}/NOTICES"] = Path(settings["notices"]).read_bytes()
    record = "".join(f"{name},sha256={digest(data)},{len(data)}\n" for name, data in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    wheel = Path(wheel_directory) / f"weft-{version}-{tag}.whl"
    wheel.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)  # with a fixed date
            entry.external_attr = (0o100755 if name.endswith(".so") else 0o100644) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return wheel.name


def compile_libraries(library: str | None) -> dict[str, bytes]:
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").exists():
        raise SystemExit(f"{headers} lacks Python.h: install Python's headers, which on Debian are in python3-dev")
    with tempfile.TemporaryDirectory() as directory:
        prefix = Path(directory)
        subprocess.run(["sh", ROOT / "cmd/libweft/install", prefix, *([library] if library else [])], check=True)
        command = shlex.split(os.environ.get("CC", "cc"))
        command += ["-shared", "-fPIC", "-O2", "-flto", "-fno-plt", "-Wall", "-fvisibility=hidden"]
        command += [f"-I{headers}", f"-I{prefix}/include"]
        command += [*shlex.split(os.environ.get("CFLAGS", "")), *map(str, sorted((HERE / "native").glob("*.c")))]
        # Unlike a RUNPATH, an RPATH comes before LD_LIBRARY_PATH, which may have another version.
        command += [f"-L{prefix}/lib", "-lweft", "-lm", "-Wl,--disable-new-dtags,-rpath,$ORIGIN"]
        subprocess.run([*command, "-o", prefix / "lib/_native.abi3.so"], check=True)
        return {f"weft/{path.name}": path.read_bytes() for path in sorted(prefix.glob("lib/*.so"))}


def metadata(version: str, tag: str) -> dict[str, str]:
    project = tomllib.loads((HERE / "pyproject.toml").read_text())["project"]
    return {
        "METADATA": f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {version}\n"
        f"Summary: {project['description']}\nRequires-Python: {project['requires-python']}\n",
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: weft\nRoot-Is-Purelib: false\nTag: {tag}\n",
        "entry_points.txt": "".join(
            f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
            for group, entries in project["entry-points"].items()
        ),
    }


def digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3, 4):
        raise SystemExit(__doc__)
    given = dict(zip(["library", "notices"], sys.argv[2:], strict=False))
    print(Path(sys.argv[1]) / build_wheel(sys.argv[1], given))
