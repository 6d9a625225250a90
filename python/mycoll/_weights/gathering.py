"""Fills a checkpoint's tensors. The ranks take turns to read a chunk of it and broadcast that.

Each rank's threads read its next chunks meanwhile, so all ranks keep storage busy at once. Unlike
an all_gather's parts, the chunks stay large in a large group, and any ranks can be the readers.
"""

import bisect
import itertools
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import torch
import torch.distributed as dist
from tqdm import tqdm

from mycoll._torch import loader
from mycoll._weights import paging
from mycoll._weights.peers import Peers
from mycoll._weights.shard import BLOCK, Entry
from mycoll._weights.storage import Buffer, Storage
from mycoll._weights.survey import Part

LEAST_CHUNK_BYTES, MOST_CHUNK_BYTES = 64 << 10, 8 << 20
CHUNKS_PER_RANK = 16  # In a small checkpoint, so that the shares are still about equal.
READS_IN_FLIGHT = 4
CHUNKS_PER_CHECK = 128  # How often the ranks ask each other whether a read has failed.
COMPRESSIBLE = torch.bfloat16, torch.float16, torch.float32


@dataclass(frozen=True)
class Chunk:
    part: Part
    start: int
    stop: int
    reader: int

    def overlaps(self) -> Iterator[tuple[Entry, int, int]]:
        """Yields each tensor that has bytes in this chunk, and their range in the file."""
        entries = self.part.entries
        first = bisect.bisect_right(entries, self.start, key=lambda entry: entry.stop)
        last = bisect.bisect_left(entries, self.stop, key=lambda entry: entry.start)
        for entry in entries[first:last]:
            if entry.stop > entry.start:
                yield entry, max(entry.start, self.start), min(entry.stop, self.stop)


class Gathering:
    """One rank's side of a load. If `is_shared` is false, it reads everything itself."""

    def __init__(
        self, parts: list[Part], device: torch.device, peers: Peers, is_shared: bool
    ) -> None:
        self._parts, self._device, self._peers, self._is_shared = parts, device, peers, is_shared
        total = sum(part.entries[-1].stop for part in parts if part.entries)
        even = total // (CHUNKS_PER_RANK * peers.size) // BLOCK * BLOCK
        self._chunk_bytes = min(max(even, LEAST_CHUNK_BYTES), MOST_CHUNK_BYTES)
        self._chunks = list(self._cut())
        self._unread = (chunk for chunk in self._chunks if chunk.reader == peers.rank)
        self._reads: deque[tuple[Future[None], Buffer]] = deque()
        self._failure: BaseException | None = None

    def run(self) -> dict[str, torch.Tensor]:
        """A collective."""
        with ExitStack() as resources:
            self._peers.each(lambda: self._start(resources))
            total = sum(chunk.stop - chunk.start for chunk in self._chunks)
            # With None, tqdm draws only on a terminal.
            is_hidden = None if self._peers.rank == 0 else True
            with tqdm(
                desc="Loading", total=total, unit="B", unit_scale=True, disable=is_hidden
            ) as bar:
                for number, chunk in enumerate(self._chunks, 1):
                    self._deliver(chunk)
                    bar.update(chunk.stop - chunk.start)
                    if number % CHUNKS_PER_CHECK == 0:
                        self._peers.each(self._raise_failure)
                if self._device.type == "cuda":
                    torch.cuda.current_stream().synchronize()
                self._peers.each(self._finish)
        return self._tensors

    def _cut(self) -> Iterator[Chunk]:
        turns = itertools.count()
        for part in filter(lambda part: part.entries, self._parts):
            readers = part.readers if self._is_shared else [self._peers.rank]
            stop = part.entries[-1].stop
            for start in range(part.entries[0].start // BLOCK * BLOCK, stop, self._chunk_bytes):
                reader = readers[next(turns) % len(readers)]
                yield Chunk(part, start, min(start + self._chunk_bytes, stop), reader)

    def _start(self, resources: ExitStack) -> None:
        self._tensors = {
            entry.name: torch.empty(entry.shape, dtype=entry.dtype, device=self._device)
            for part in self._parts
            for entry in part.entries
        }
        if self._device.type == "cpu":
            for tensor in self._tensors.values():
                paging.prefer_huge_pages(tensor)
        self._inbox = torch.empty(self._chunk_bytes, dtype=torch.uint8, device=self._device)
        shards = [part.own for part in self._parts if part.own]
        buffers = [
            Buffer(self._chunk_bytes, self._device) for _ in range(READS_IN_FLIGHT if shards else 0)
        ]
        self._storage = Storage(buffers, resources)
        for method in dict.fromkeys(map(self._storage.prepare, shards)):
            loader.load().log_info(f"rank {self._peers.rank} loads its share by {method}")
        if not shards:
            loader.load().log_info(
                f"rank {self._peers.rank} does not see the checkpoint, and only receives it"
            )
        # Entered last, so that the reads have ended before their files and buffers are given up.
        self._threads = resources.enter_context(ThreadPoolExecutor(READS_IN_FLIGHT, "mycoll-read"))
        for buffer in buffers:
            self._read_next_into(buffer)

    def _read_next_into(self, buffer: Buffer) -> None:
        if self._failure is None and (chunk := next(self._unread, None)):
            self._reads.append((self._threads.submit(self._read, chunk, buffer), buffer))

    def _read(self, chunk: Chunk, buffer: Buffer) -> None:
        assert chunk.part.own is not None
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
        self._storage.read(chunk.part.own, chunk.start, chunk.stop, buffer)

    def _deliver(self, chunk: Chunk) -> None:
        # After a failed read, a rank keeps in step by sending whatever its inbox holds.
        if chunk.reader != self._peers.rank or self._failure:
            self._distribute(chunk, self._inbox)
            return
        read, buffer = self._reads.popleft()
        self._failure = read.exception()
        self._distribute(chunk, buffer.data)
        buffer.release()
        self._read_next_into(buffer)

    def _distribute(self, chunk: Chunk, data: torch.Tensor) -> None:
        overlaps = list(chunk.overlaps())
        if not overlaps:
            return
        if self._is_shared:
            # Sent as its main type, which lets a slow link compress it.
            main = max(overlaps, key=lambda overlap: overlap[2] - overlap[1])[0].dtype
            values = data.view(main if main in COMPRESSIBLE else torch.uint8)
            count = -(-(chunk.stop - chunk.start) // values.itemsize)
            dist.broadcast(values[:count], group=self._peers.group, group_src=chunk.reader)
        for entry, start, stop in overlaps:
            target = self._tensors[entry.name].view(-1).view(torch.uint8)
            source = data[start - chunk.start : stop - chunk.start]
            target[start - entry.start : stop - entry.start].copy_(source)

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _finish(self) -> None:
        self._raise_failure()
        for part in self._parts:
            if part.own:
                part.own.check_unchanged()
