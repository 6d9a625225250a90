"""What a process holds, for finding leaks."""

import ctypes
import gc
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

# These threads end by themselves, a second after their last task.
LINGERING = "mycoll-callback", "mycoll-worker"


class MallocFigures(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("in_arenas", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


def heap_bytes():
    """Those in use. The resident size also follows what malloc happens to keep."""
    gc.collect()
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = MallocFigures
    figures = mallinfo2()
    return figures.mapped + figures.in_arenas


def handles():
    """Descriptors, mappings and threads of the kinds that a group has."""
    held = Counter(mappings=Path("/proc/self/maps").read_text().count("memfd:mycoll"))
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            target = str(descriptor.readlink())
            held.update(kind for kind in ("socket", "eventpoll", "memfd") if kind in target)
    for thread in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            name = (thread / "comm").read_text().strip()
            held[name] += name.startswith("mycoll") and name not in LINGERING
    return +held


def handles_beyond(baseline, timeout=10):
    """A background thread may hold on to a destroyed group for a moment."""
    deadline = time.monotonic() + timeout
    while (excess := handles() - baseline) and time.monotonic() < deadline:
        gc.collect()
        time.sleep(0.02)
    return excess
