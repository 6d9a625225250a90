"""One safetensors file: where its tensors lie, and whether another rank's file is the same."""

import functools
import hashlib
import json
import math
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import safetensors
import torch

from mycoll._weights import paging

BLOCK = 4096  # Direct reads are aligned to this, and it is the least that storage serves.
MOST_HEADER_BYTES = 100_000_000  # safetensors refuses more.
GIT_LFS_POINTER = b"version https://git-lfs"


class Entry(NamedTuple):
    """A tensor, and the range of the file that holds its bytes."""

    start: int
    stop: int
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Shard:
    """A shard that this rank has opened. None of its tensors has been read."""

    path: Path
    descriptor: int
    status: os.stat_result  # At the time of opening.
    entries: list[Entry]  # In the file's order.
    file: safetensors.safe_open
    cached_share: float | None

    @property
    def identity(self) -> tuple[int, ...]:
        """The same for ranks that have opened the very same file, also from several hosts."""
        status = self.status
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def fingerprint(self, least_blocks: int, most_blocks: int) -> bytes:
        """A hash of the entries and of sampled blocks.

        Those are the middle of each tensor, or of so many as either bound allows, and within
        `most_blocks` also the two ends.
        """
        entries = [entry for entry in self.entries if entry.stop > entry.start]
        count = min(max(least_blocks, most_blocks), len(entries))
        chosen = (entries[n * len(entries) // count] for n in range(count))
        places = [(entry.start + entry.stop) // 2 for entry in chosen]
        if 3 * len(entries) <= most_blocks:
            places += [end for entry in entries for end in (entry.start, entry.stop - 1)]
        offsets = sorted({place // BLOCK * BLOCK for place in places})

        digest = hashlib.sha256(repr(self.entries).encode())
        with naming(self.path):
            if self.cached_share != 1:  # Then storage serves them all at once.
                for offset in offsets:
                    os.posix_fadvise(self.descriptor, offset, BLOCK, os.POSIX_FADV_WILLNEED)
            for offset in offsets:
                digest.update(os.pread(self.descriptor, BLOCK, offset))
        return digest.digest()

    def map_tensors(self) -> dict[str, torch.Tensor]:
        """Returns the tensors as safetensors does: as views of the mapped file."""
        return {entry.name: self.file.get_tensor(entry.name) for entry in self.entries}

    def check_unchanged(self) -> None:
        now = os.fstat(self.descriptor)
        if (now.st_size, now.st_mtime_ns) != (self.status.st_size, self.status.st_mtime_ns):
            raise OSError(f"{self.path} changed while it was being read")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Adds the file's name to an error from reading its descriptor."""
    try:
        yield
    except OSError as error:
        raise OSError(f"cannot read {path}: {error.strerror or error}") from error


@contextmanager
def open_shard(path: Path, name: str, weight_map: dict[str, str]) -> Iterator[Shard]:
    """Opens the shard that an index's `weight_map`, which may be empty, calls `name`."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Opening a pipe would wait.
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{path} is not a regular file")
        os.set_blocking(descriptor, True)
        # Linux would otherwise read ahead into the other ranks' shares.
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
        _read_header(path, descriptor, status.st_size)
        try:
            file = _parse(descriptor)
            entries = _entries_of(file, status.st_size)
        except safetensors.SafetensorError as error:
            raise ValueError(f"{path} is truncated, or not a safetensors file ({error})") from error
        except RuntimeError as error:  # torch could not map it.
            raise OSError(f"cannot read {path}: {error}") from error
        promised = {tensor for tensor, shard in weight_map.items() if shard == name}
        if absent := promised - {entry.name for entry in entries}:
            raise ValueError(f"{path} lacks the tensor {min(absent)!r}, which the index puts there")
        wanted = [entry for entry in entries if weight_map.get(entry.name, name) == name]
        yield Shard(path, descriptor, status, wanted, file, paging.cached_share(descriptor))
    finally:
        os.close(descriptor)


def _read_header(path: Path, descriptor: int, size: int) -> None:
    """Brings the header into the page cache.

    safetensors reads it through a mapping. Linux would then read far beyond it on every rank, and
    answer a failed read with SIGBUS.
    """
    with naming(path):
        start = os.pread(descriptor, BLOCK, 0)
        header_bytes = int.from_bytes(start[:8], "little")
        if header_bytes <= min(size, MOST_HEADER_BYTES):
            os.pread(descriptor, header_bytes, 8)
    if start.startswith(GIT_LFS_POINTER):
        raise ValueError(f"{path} is only a Git LFS pointer; fetch the file with `git lfs pull`")


def _parse(descriptor: int) -> safetensors.safe_open:
    return safetensors.safe_open(f"/proc/self/fd/{descriptor}", "pt")


def _entries_of(file: safetensors.safe_open, size: int) -> list[Entry]:
    """Does without get_tensor(), which reads from the tensor."""
    tensors, end = [], 0
    for name in file.offset_keys():
        header = file.get_slice(name)
        dtype, packing = _torch_type(header.get_dtype())
        shape = header.get_shape()
        if packing > 1:
            if not shape or shape[-1] % packing:
                raise safetensors.SafetensorError(f"torch cannot pack the rows of {name!r}")
            shape[-1] //= packing
        start, end = end, end + math.prod(shape) * dtype.itemsize
        tensors.append(Entry(start, end, name, dtype, tuple(shape)))
    # safetensors gives no offsets, but has checked that the tensors fill the end of the file. Its
    # order of empty tensors differs between processes.
    first = size - end
    return sorted(one._replace(start=first + one.start, stop=first + one.stop) for one in tensors)


@functools.cache
def _torch_type(code: str) -> tuple[torch.dtype, int]:
    """The dtype that safetensors gives for a code such as "F4", and the values in each element.

    It tells that only by loading a tensor, so it is given an empty one.
    """
    header = json.dumps({"": {"dtype": code, "shape": [0, 8], "data_offsets": [0, 0]}}).encode()
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(len(header).to_bytes(8, "little") + header)
        tensor = _parse(file.fileno()).get_tensor("")
    return tensor.dtype, 8 // tensor.shape[1]
