"""What a load asks of Linux's virtual memory, where Python has no function for it."""

import ctypes
import mmap
import os
import random

import torch

PROBES = 32
HUGE_PAGE_BYTES = 2 << 20

_libc = ctypes.CDLL(None)
_chance = random.Random()  # Our own, so that the program's seeded numbers stay as they are.


def cached_share(descriptor: int) -> float | None:
    """Estimates how much of a file is in the page cache, unless Linux does not tell."""
    status = os.fstat(descriptor)
    # To anyone else, mincore() reports all pages as cached.
    if os.geteuid() not in (0, status.st_uid):
        return None
    pages = range(0, status.st_size, mmap.PAGESIZE)
    offsets = _chance.sample(pages, min(PROBES, len(pages)))
    return sum(_is_cached(descriptor, offset) for offset in offsets) / len(offsets)


def _is_cached(descriptor: int, offset: int) -> bool:
    state = ctypes.c_ubyte()
    # ctypes gives the address only of a writable mapping.
    with mmap.mmap(descriptor, 1, offset=offset, access=mmap.ACCESS_COPY) as page:
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
        _libc.mincore(address, ctypes.c_size_t(1), ctypes.byref(state))
    return bool(state.value & 1)


def prefer_huge_pages(tensor: torch.Tensor) -> None:
    """Filling fresh memory is mostly page faults, of which huge pages need far fewer."""
    if tensor.nbytes >= 2 * HUGE_PAGE_BYTES:
        slack = tensor.data_ptr() % mmap.PAGESIZE
        start, size = tensor.data_ptr() - slack, tensor.nbytes + slack
        _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
