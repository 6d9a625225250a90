"""What a process holds, for finding leaks."""

import ctypes
import gc
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

# Threads that do not count as leaks: they exit a second after their last task.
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
    """Returns the bytes that malloc has handed out. Unlike RSS, it excludes cached free memory."""
    gc.collect()
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = MallocFigures
    figures = mallinfo2()
    return figures.mapped + figures.in_arenas


def handles():
    """Counts this process's descriptors, mappings and threads of the kinds that a group creates."""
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
    """Returns the handles still held beyond `baseline`, after waiting up to `timeout` seconds.

    The wait is needed because a background thread may briefly hold on to a destroyed group.
    """
    deadline = time.monotonic() + timeout
    while (excess := handles() - baseline) and time.monotonic() < deadline:
        gc.collect()
        time.sleep(0.02)
    return excess
