"""Device memory, on a stand-in for NVIDIA's driver. Its streams run only when they are waited for."""

import ctypes
import os
import signal
import subprocess
from ctypes import CFUNCTYPE, POINTER, byref, c_int, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64
from ctypes import c_void_p as pointer
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pytest
from conftest import READ, WRITE, connected
from processes import ROOT, run, run_ranks

import weft


@pytest.fixture(scope="module")
def driver(tmp_path_factory: pytest.TempPathFactory) -> str:
    directory = tmp_path_factory.mktemp("driver")
    source = b"".join((ROOT / "internal/testing/standin/testdata" / f).read_bytes() for f in ("libcuda.c", "ptx.c"))
    command = "cc -shared -fPIC -pthread -Wl,-soname,libcuda.so.1 -o libcuda.so.1 -x c -"
    subprocess.run(command.split(), input=source, cwd=directory, check=True)
    return str(directory)


def cuda(function: str, *arguments: object) -> None:
    assert getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments) == 0, function


def start_cuda() -> None:
    context = pointer()
    cuda("cuInit", 0)
    cuda("cuDevicePrimaryCtxRetain", byref(context), 0)
    cuda("cuCtxPushCurrent_v2", context)


def new_stream() -> pointer:
    stream = pointer()
    cuda("cuStreamCreateWithPriority", byref(stream), 1, 0)  # it does not wait for the default stream, as PyTorch's
    return stream


def capsule_of(address: int, name: bytes) -> object:
    make = ctypes.PYFUNCTYPE(ctypes.py_object, pointer, ctypes.c_char_p, pointer)(("PyCapsule_New", ctypes.pythonapi))
    return make(address, name, None)


class Managed(ctypes.Structure):
    """DLManagedTensorVersioned."""

    _fields_ = (
        *(("major", c_uint32), ("minor", c_uint32), ("context", pointer), ("deleter", pointer), ("flags", c_uint64)),
        *(("data", pointer), ("device_type", c_int32), ("device", c_int32), ("ndim", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", pointer), ("byte_offset", c_uint64)),
    )


class Array:
    """Float32s on the device, with __dlpack__ alone."""

    stream: ClassVar[pointer] = pointer()  # the current one

    def __init__(self, length: int) -> None:
        self.address, self.size, self.length = pointer(), c_size_t(4 * length), c_int64(length)
        cuda("cuMemAlloc_v2", byref(self.address), self.size)
        self.managed = Managed(1, 0, data=self.address, device_type=2, ndim=1, code=2, bits=32, lanes=1)
        self.managed.shape = ctypes.pointer(self.length)

    def __dlpack__(self, *, stream: int | None, max_version: tuple[int, int], copy: bool | None) -> object:
        assert (stream, max_version[0], copy) == (None, 1, False)
        if self.stream:  # the stand-in has no way for the default stream to wait for it
            cuda("cuStreamSynchronize", self.stream)
        return capsule_of(ctypes.addressof(self.managed), b"dltensor_versioned")

    def launch_fill(self, byte: int) -> None:
        cuda("cuMemsetD8Async", self.address, byte, self.size, self.stream)

    def set(self, values: Any) -> "Array":
        cuda("cuMemcpyHtoD_v2", self.address, np.array(values, np.float32).tobytes(), self.size)
        return self

    def get(self) -> Any:
        values = np.zeros(self.length.value, np.float32)
        cuda("cuMemcpyDtoH_v2", pointer(values.ctypes.data), self.address, self.size)
        return values


def export(array: Array, result: Any) -> int:
    result[0] = ctypes.addressof(array.managed)
    return 0


def current_stream(device_type: int, device: int, result: Any) -> int:
    result[0] = Array.stream
    return 0


EXCHANGE_NAME = b"dlpack_exchange_api"  # a capsule keeps no copy
EXPORT = CFUNCTYPE(c_int, ctypes.py_object, POINTER(pointer))(export)
STREAM = CFUNCTYPE(c_int, c_int32, c_int32, POINTER(pointer))(current_stream)
EXCHANGE = (pointer * 7)(1, None, None, ctypes.cast(EXPORT, pointer), None, None, ctypes.cast(STREAM, pointer))


class Tensor(Array):
    """The same with DLPack's table of C functions, as PyTorch has."""

    __dlpack_c_exchange_api__ = capsule_of(ctypes.addressof(EXCHANGE), EXCHANGE_NAME)

    def __dlpack__(self, **_: object) -> object:
        raise AssertionError("the table is there")


def transfers(provider: str) -> None:
    start_cuda()
    pair = connected(weft.open(provider=provider), weft.open(provider=provider))
    streams = [pointer(), new_stream(), new_stream()]
    for kind in (Array, Tensor):
        source, target, host = kind(100_000), kind(100_000), np.zeros(400_000, np.uint8)
        key = pair.server.expose(target, READ | WRITE).key
        batch = weft.Batch(key, source, np.array([[0, 200_000, 200_000], [200_000, 0, 200_000]]))
        for byte, Array.stream in enumerate(streams, 1):
            source.launch_fill(byte)
            sending = pair.to_server.start_send(1, source)
            pair.to_client.recv(1, host)
            sending.wait()
            assert (host == byte).all()

            source.launch_fill(10 + byte)
            pair.to_server.start_write(batch).wait()
            assert (target.get().view(np.uint8) == 10 + byte).all()

            target.launch_fill(99)  # which must not land on the message
            receiving = pair.to_client.start_recv(1, target)
            pair.to_server.send(1, host)
            receiving.wait()
            cuda("cuStreamSynchronize", Array.stream)
            pair.to_server.read(key, 0, source)
            assert (source.get().view(np.uint8) == byte).all()

    with pytest.raises(weft.InvalidError, match="CPU's memory"):
        pair.to_server.start_write(batch, weft.Notice(1, source))
    source.managed.data = host.ctypes.data
    with pytest.raises(weft.InvalidError, match="not in a device's memory"):
        pair.to_server.send(1, source)
    source.managed.device_type = 10
    with pytest.raises(weft.InvalidError, match="DLPack's type 10"):
        pair.to_server.send(1, source)


@pytest.mark.parametrize("provider", ["shm", "tcp"])
def test_transfers_are_ordered_on_the_current_stream(driver: str, provider: str) -> None:
    run(transfers, provider, LD_LIBRARY_PATH=driver)


def collectives() -> None:
    start_cuda()
    with weft.join() as group:
        me = group.rank
        one, two, other = Tensor(1), Tensor(2).set([1, 10 * me]), Tensor(2)
        group.allreduce(two)
        assert list(two.get()) == [2, 10]
        group.reduce_scatter(two, one, op=weft.Op.MAX)
        group.allgather(one, other)
        assert list(other.get()) == [2, 10]
        group.alltoall(two.set([me, 2 + me]), other)
        assert list(other.get()) == [2 * me, 2 * me + 1]
        group.broadcast(other, 1)
        assert list(other.get()) == [2, 3]
        for call in (lambda: group.start_allreduce(two), lambda: group.scan(two)):
            with pytest.raises(weft.InvalidError, match="collectives on device memory"):
                call()


def test_collectives(driver: str) -> None:
    run_ranks(collectives, 2, LD_LIBRARY_PATH=driver)


def unsharing() -> None:
    start_cuda()
    tensor, count, pid = Tensor(100_000), ctypes.c_long(), np.array([os.getpid()])
    with weft.join() as group:
        group.broadcast(pid, 1)
        if group.rank == 1:
            group.peer(0).recv(1, tensor)
            cuda("standInCalls", b"cuIpcOpenMemHandle_v2", byref(count))
            assert count.value == 1
        else:
            weft.unshare(tensor, timeout=0)  # which no peer was offered
            weft.unshare(pid, timeout=0)
            group.peer(1).send(1, tensor)
            os.kill(pid[0], signal.SIGSTOP)
            while (Path("/proc") / str(pid[0]) / "stat").read_text().rpartition(") ")[2][0] != "T":
                os.sched_yield()
            with pytest.raises(weft.TimedOutError, match="may still have the device memory mapped"):
                weft.unshare(tensor, timeout=0)
            os.kill(pid[0], signal.SIGCONT)
            weft.unshare(tensor)
            cuda("cuMemFree_v2", tensor.address)
            cuda("standInFreedInUse", byref(count))
            assert count.value == 0
        group.barrier()


def test_memory_is_unshared_before_it_is_freed(driver: str) -> None:
    run_ranks(unsharing, 2, LD_LIBRARY_PATH=driver)
