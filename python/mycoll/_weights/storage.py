"""Reads ranges of shards into buffers on a device, by the best method that works for each file."""

import ctypes
import fcntl
import functools
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch

from mycoll._weights import cufile
from mycoll._weights.shard import BLOCK, Shard, naming


class Buffer:
    """Memory on the device for one range of a file. One thread at a time may use it."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.data = _aligned(size, device)
        if self.data.is_cuda:
            self._pinned = _aligned(size, torch.device("cpu"), is_pinned=True)
            self._stream, self._released = torch.cuda.Stream(device), torch.cuda.Event()
        self.release()  # Kernels may still be using this memory for an earlier tensor.

    def release(self) -> None:
        """Lets a read overwrite the data once the current stream's work so far is done."""
        if self.data.is_cuda:
            self._released.record()

    def await_release(self) -> None:
        if self.data.is_cuda:
            self._released.synchronize()

    def read(self, descriptor: int, start: int, size: int) -> int:
        """Reads through host memory. Returns fewer than `size` bytes at the file's end."""
        if not self.data.is_cuda:
            return _read_into(self.data, descriptor, start, size)
        count = _read_into(self._pinned, descriptor, start, size)
        with torch.cuda.stream(self._stream):
            self.data[:count].copy_(self._pinned[:count])
        return count


# Fills a buffer with so many bytes from an offset, and returns how many the file had.
Method = Callable[[Buffer, int, int], int]


class Storage:
    """This rank's way to its shards, which must all be read into `buffers`."""

    def __init__(self, buffers: list[Buffer], resources: ExitStack) -> None:
        self._buffers, self._resources = buffers, resources
        self._methods: dict[int, Method] = {}  # By descriptor.

    def prepare(self, shard: Shard) -> str:
        """Chooses how to read `shard`, and returns that choice with its reason, in words."""
        description, self._methods[shard.descriptor] = self._choose(shard)
        return description

    def read(self, shard: Shard, start: int, stop: int, buffer: Buffer) -> None:
        """Blocks until the range is in `buffer`. `start` must be a multiple of BLOCK."""
        buffer.await_release()
        with naming(shard.path):
            if self._methods[shard.descriptor](buffer, start, stop - start) < stop - start:
                raise OSError("it has become shorter")

    def _choose(self, shard: Shard) -> tuple[str, Method]:
        def through_host(buffer: Buffer, start: int, size: int) -> int:
            return buffer.read(shard.descriptor, start, size)

        if not self._buffers[0].data.is_cuda:
            return "plain reads", through_host
        plain = "plain reads through pinned buffers"
        if shard.cached_share is not None and shard.cached_share > 0.5:
            return f"{plain}, since the file is in the page cache", through_host

        try:
            with self._trying(shard) as attempt:
                return self._by_cufile(shard, attempt)
        except OSError as error:
            why = f"cuFile: {error.strerror or error}"
        if shard.cached_share is None:
            return f"{plain} ({why}; direct reads: the file may be cached)", through_host
        try:
            with self._trying(shard):
                through_host(self._buffers[0], 0, BLOCK)
        except OSError as error:
            return f"{plain} ({why}; direct reads: {error.strerror})", through_host
        return f"direct reads through pinned buffers ({why})", through_host

    def _by_cufile(self, shard: Shard, attempt: ExitStack) -> tuple[str, Method]:
        driver = self._driver
        handle = attempt.enter_context(driver.registered_file(shard.descriptor))

        def method(buffer: Buffer, start: int, size: int) -> int:
            return driver.read(handle, buffer.data, start, size)

        method(self._buffers[0], 0, min(BLOCK, shard.status.st_size))
        if kinds := ", ".join(driver.storage_kinds):
            return f"cuFile: GPUDirect Storage on {kinds}, compatibility mode elsewhere", method
        return "cuFile in its compatibility mode, since it supports no storage here", method

    @functools.cached_property
    def _driver(self) -> cufile.Driver:
        driver = cufile.open_driver()
        with ExitStack() as registrations:
            for buffer in self._buffers:
                registrations.enter_context(driver.registered_buffer(buffer.data))
            self._resources.enter_context(registrations.pop_all())
        return driver

    @contextmanager
    def _trying(self, shard: Shard) -> Iterator[ExitStack]:
        """Turns O_DIRECT on for a trial read. If that fails, undoes it and what the stack holds."""
        self._buffers[0].await_release()
        flags = fcntl.fcntl(shard.descriptor, fcntl.F_GETFL)
        with ExitStack() as attempt:
            fcntl.fcntl(shard.descriptor, fcntl.F_SETFL, flags | os.O_DIRECT)
            attempt.callback(fcntl.fcntl, shard.descriptor, fcntl.F_SETFL, flags)
            yield attempt
            self._resources.enter_context(attempt.pop_all())


def _aligned(size: int, device: torch.device, is_pinned: bool = False) -> torch.Tensor:
    with torch.inference_mode(False):  # Otherwise no other thread could write to it.
        memory = torch.empty(size, dtype=torch.uint8, device=device, pin_memory=is_pinned)
        # Slack is only added if needed, since torch rounds pinned memory up to a power of two.
        if memory.data_ptr() % BLOCK:
            memory = torch.empty(
                size + BLOCK, dtype=torch.uint8, device=device, pin_memory=is_pinned
            )
        return memory[-memory.data_ptr() % BLOCK :][:size]


def _read_into(memory: torch.Tensor, descriptor: int, start: int, size: int) -> int:
    whole_blocks = -(-size // BLOCK) * BLOCK  # As O_DIRECT demands.
    view = memoryview((ctypes.c_char * whole_blocks).from_address(memory.data_ptr()))
    count = 0
    while count < size and (more := os.preadv(descriptor, [view[count:]], start + count)):
        count += more
    return count
