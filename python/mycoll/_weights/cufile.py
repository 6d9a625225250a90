"""cuFile, NVIDIA's library for GPUDirect Storage. It comes with torch, and is loaded on first use.

Its errors are raised as OSError.
"""

import ctypes
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

LIBRARY = "libcufile.so.0"
KERNEL_MODULE = Path("/proc/driver/nvidia-fs")

# By their bits in CUfileDrvProps_t's `dstatusflags`.
STORAGE_KINDS = {
    0: "Lustre",
    1: "WekaFS",
    2: "NFS",
    3: "GPFS",
    4: "NVMe",
    5: "NVMe-oF",
    6: "SCSI",
    7: "ScaleFlux",
    8: "NVMesh",
    9: "BeeGFS",
    11: "NVMe by P2PDMA",
    12: "ScaTeFS",
}
# The values of CUfileOpError that a user can act on.
MEANINGS = {
    5001: "the nvidia-fs module is not loaded",
    5004: "the nvidia-fs module has another version",
    5007: "this platform is not supported",
    5008: "this file system is not supported",
    5009: "this GPU is not supported",
    5025: "access was denied",
    5027: "it cannot identify the disk, as in a container without /run/udev",
    5034: "cufile.json turns it off for this file",
}
HANDLE_IS_DESCRIPTOR = 1


class _Status(ctypes.Structure):  # CUfileError_t
    _fields_ = (("error", ctypes.c_int), ("cuda_error", ctypes.c_int))


class _Properties(ctypes.Structure):  # CUfileDrvProps_t, with room for it to grow.
    _fields_ = (
        ("version", ctypes.c_uint * 2),
        ("sizes", ctypes.c_size_t * 2),
        ("storage_kinds", ctypes.c_uint),
        ("rest", ctypes.c_uint * 64),
    )


class _Descriptor(ctypes.Structure):  # CUfileDescr_t, whose `handle` is a union with a pointer.
    _fields_ = (("type", ctypes.c_int), ("handle", ctypes.c_long), ("fs_ops", ctypes.c_void_p))


class Driver:
    """The open library. Buffers and reads need a current CUDA context."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL(LIBRARY, use_errno=True)
        self._library.cuFileRead.restype = ctypes.c_ssize_t
        self._call("cuFileDriverOpen")
        properties = _Properties()
        self._call("cuFileDriverGetProperties", ctypes.byref(properties))
        # The storage that it reads straight into a GPU. It reads any other in its compatibility
        # mode, through host memory.
        self.storage_kinds = [
            kind for bit, kind in STORAGE_KINDS.items() if properties.storage_kinds >> bit & 1
        ]

    @contextmanager
    def registered_file(self, descriptor: int) -> Iterator[ctypes.c_void_p]:
        """Yields a handle for a file that is open with O_DIRECT."""
        handle, file = ctypes.c_void_p(), _Descriptor(HANDLE_IS_DESCRIPTOR, descriptor)
        self._call("cuFileHandleRegister", ctypes.byref(handle), ctypes.byref(file))
        try:
            yield handle
        finally:
            self._library.cuFileHandleDeregister(handle)

    @contextmanager
    def registered_buffer(self, buffer: torch.Tensor) -> Iterator[None]:
        """Lets storage write to `buffer` itself, and not to cuFile's bounce buffers."""
        address = ctypes.c_void_p(buffer.data_ptr())
        self._call("cuFileBufRegister", address, ctypes.c_size_t(buffer.nbytes), 0)
        try:
            yield
        finally:
            self._library.cuFileBufDeregister(address)

    def read(self, handle: ctypes.c_void_p, buffer: torch.Tensor, start: int, size: int) -> int:
        """Reads into `buffer`. Returns fewer than `size` bytes at the file's end."""
        address, offset = ctypes.c_void_p(buffer.data_ptr()), ctypes.c_int64(start)
        count: int = self._library.cuFileRead(
            handle, address, ctypes.c_size_t(size), offset, ctypes.c_int64(0)
        )
        if count == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        if count < 0:
            raise _error_of("cuFileRead", -count)
        return count

    def _call(self, name: str, *arguments: object) -> None:
        function = getattr(self._library, name)
        function.restype = _Status
        if code := function(*arguments).error:
            raise _error_of(name, code)


@functools.cache
def open_driver() -> Driver:
    """Opens the library for the rest of the process's life.

    Without its kernel module, cuFile by default only imitates GPUDirect Storage, yet takes time to
    start and leaves a log in the working folder. So it is then used only if it has been configured.
    """
    if not KERNEL_MODULE.exists() and not any(name.startswith("CUFILE_") for name in os.environ):
        raise OSError(MEANINGS[5001])
    return Driver()


def _error_of(function: str, code: int) -> OSError:
    return OSError(f"{function} gave error {code}: {MEANINGS.get(code, 'see cufile.log')}")
