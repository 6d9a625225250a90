"""The context that every measurement gets: a group of each library, a device and a recorder."""

from collections.abc import Sequence

import torch
import torch.distributed as dist

from mycoll._cli.bench import command
from mycoll._cli.bench.cases import Case, make_case
from suite.results import Recorder


class Harness:
    def __init__(self, recorder: Recorder, device: torch.device) -> None:
        self.recorder, self.device = recorder, device
        assert dist.group.WORLD is not None
        self.groups: dict[str, dist.ProcessGroup] = {"mycoll": dist.group.WORLD}
        for name, group in command.make_peer(device).items():
            self.groups[name.split()[0]] = group
            recorder.describe(peer=name)
        if device.type == "cuda":
            recorder.describe(GPU=command.describe(device))

    def sizes(self, *sizes: int) -> Sequence[int]:
        """Returns the sizes to measure: all of them, or the first two with --quick."""
        return sizes[:2] if self.recorder.is_quick else sizes

    def cases(self, collective: str, size: int, dtype: str = "float32") -> dict[str, Case]:
        return {
            name: make_case(collective, size, getattr(torch, dtype), self.device, group)
            for name, group in self.groups.items()
        }

    def compare_cases(
        self, subject: str, cases: dict[str, Case], size: int, dtype: str = "float32"
    ) -> None:
        """Checks and times each library's case, and records the times. Exits on a wrong result."""
        results = dict(
            zip(cases, command.measure_cases(list(cases.values()), self.device), strict=True)
        )
        if wrong := [name for name, result in results.items() if result.wrong]:
            raise SystemExit(
                f"{subject} of {size} bytes: {' and '.join(wrong)} gave a wrong result"
            )
        times = {name: result.seconds * 1e6 for name, result in results.items()}
        self.recorder.add(subject, times, size, dtype)

    def barrier_when_idle(self) -> None:
        """Waits until every rank has got here and its GPU is idle."""
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        dist.barrier()
