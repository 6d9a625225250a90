"""What a section gets on each rank: groups, a link that it can limit, a clock and the journal."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

import mycoll
from mycoll._cli.bench import command, timing, wire
from suite import results
from suite.compression import link
from suite.compression.journal import Row
from suite.compression.scales import Scale


@dataclass
class Work:
    """A call or a training step on one group."""

    group: dist.ProcessGroup
    call: Callable[[], object]
    refill: timing.Refill = lambda calls: None


class Rig:
    """All ranks must call its methods together. It keeps the default group for coordination."""

    def __init__(
        self, section: str, hosts: int, scale: Scale, folder: Path, device: torch.device
    ) -> None:
        self.scale, self.device = scale, device
        self._section, self._folder = section, folder
        self._hosts = f"{hosts} x {dist.get_world_size() // hosts}"
        self._link = "host memory"
        if hosts > 1:
            self.limit_link(scale.gigabits)
        if device.type == "cuda":
            results.append(folder, {"setting": {"GPU": command.describe(device)}})

    def limit_link(self, gigabits: float) -> None:
        self._barrier_when_idle()
        if dist.get_rank() == 0:
            link.limit(gigabits)
        self._link = link.name_of(gigabits)
        dist.barrier()

    @contextmanager
    def new_group(self) -> Iterator[dist.ProcessGroup]:
        """Yields a mycoll group whose `auto` knows nothing yet of the link or the data."""
        group = dist.new_group(backend="mycoll")
        assert isinstance(group, dist.ProcessGroup)
        yield group
        self._barrier_when_idle()
        dist.destroy_process_group(group)

    def new_peer(self) -> dict[str, dist.ProcessGroup]:
        """Returns a group of NCCL or Gloo by that name, or nothing if it cannot run here."""
        peers = command.make_peer(self.device)
        results.append(self._folder, {"setting": {"peer": next(iter(peers), "none")}})
        return {name.split()[0]: group for name, group in peers.items()}

    def compare(
        self, case: str, works: dict[str, Work], repeats: int, least_seconds: float = 0
    ) -> None:
        """Records the median time of each work, which is named by its mode or its library.

        A repeat has enough calls to last `least_seconds`. The works take turns, forwards and
        backwards, so that neither a burst of noise nor its place in the order favours one.
        """
        # Warming up connects the ranks, lets `auto` measure the link, and times a single call.
        warm_ups = [*works.items()] * (2 if least_seconds else 1)
        once = min(self._time(mode, work, 1)[0] for mode, work in warm_ups)
        calls = min(int(least_seconds / once) + 1, timing.MAX_CALLS)

        samples: dict[str, list[tuple[float, int]]] = {mode: [] for mode in works}
        for repeat in range(repeats):
            for mode in reversed(works) if repeat % 2 else works:
                samples[mode].append(self._time(mode, works[mode], calls))
        for mode, pairs in samples.items():
            seconds, carried = map(statistics.median, zip(*pairs, strict=True))
            self.record(case, mode, round(carried), milliseconds=round(seconds * 1e3, 5))

    def run(self, mode: str, work: Work) -> int:
        """Makes one call, and returns the bytes that the link carried."""
        return self._time(mode, work, 1)[1]

    def record(self, case: str, mode: str, wire_bytes: int, **measured: Any) -> None:
        row = Row(self._section, case, self._hosts, self._link, mode, wire_bytes, **measured)
        results.append(self._folder, {"row": asdict(row)})

    def _time(self, mode: str, work: Work, calls: int) -> tuple[float, int]:
        """Returns the slowest rank's seconds and the link's bytes, for each call."""
        if wire.is_mycoll(work.group):
            mycoll.set_compression(mode, work.group)
        work.refill(calls)
        self._barrier_when_idle()
        carried = link.bytes_carried()
        dist.barrier()  # Here and below, no rank goes on sending before all have read the counter.
        began = time.perf_counter()
        for _ in range(calls):
            work.call()
        self._wait_for_device()
        seconds = timing.slowest(time.perf_counter() - began)
        carried = link.bytes_carried() - carried
        dist.barrier()
        return seconds / calls, carried // calls

    def _barrier_when_idle(self) -> None:
        self._wait_for_device()
        dist.barrier()

    def _wait_for_device(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()
