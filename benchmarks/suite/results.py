"""Benchmark results: rank 0 of each job appends to a journal, which becomes results.json."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
import torch.distributed as dist

from mycoll._cli.terminal import format_size

FORMAT_VERSION = 1
JOURNAL = "journal.jsonl"


@dataclass
class Figure:
    """One benchmark case, with its measured value for each library."""

    subject: str
    ranks: int
    size: int  # In bytes; 0 for a case that has no size.
    dtype: str
    unit: str
    values: dict[str, float]  # By library. All are measured in the same run.

    @property
    def title(self) -> str:
        details = f"{self.ranks} ranks", self.dtype, format_size(self.size) if self.size else ""
        return ", ".join([self.subject, *filter(None, details)])

    def speedup_over(self, peer: str) -> float:
        return self.values[peer] / self.values["mycoll"]


@dataclass
class Run:
    setting: dict[str, str] = field(default_factory=dict)
    figures: list[Figure] = field(default_factory=list)
    failed_parts: list[str] = field(default_factory=list)


@dataclass
class Recorder:
    folder: Path
    ranks: int
    is_quick: bool

    def add(
        self,
        subject: str,
        values: dict[str, float],
        size: int = 0,
        dtype: str = "",
        unit: str = "us",
    ) -> None:
        rounded = {name: float(f"{value:.5g}") for name, value in values.items()}
        figure = Figure(subject, self.ranks, size, dtype, unit, rounded)
        if append(self.folder, {"figure": asdict(figure)}):
            shown = ", ".join(f"{name} {value:g}" for name, value in rounded.items())
            print(f"  {figure.title}: {shown} {unit}", flush=True)

    def describe(self, **setting: str) -> None:
        append(self.folder, {"setting": setting})

    def note_failure(self, part: str) -> None:
        append(self.folder, {"failures": [f"{part} on {self.ranks} ranks"]})


def append(folder: Path, entry: dict[str, object]) -> bool:
    """Adds an entry to the journal, except on ranks other than 0. Returns whether it did."""
    if dist.is_initialized() and dist.get_rank() != 0:
        return False
    with (folder / JOURNAL).open("a") as journal:
        print(json.dumps(entry), file=journal)
    return True


def describe_machine() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores"
    return {"processor": processor, "torch": torch.__version__}


def clear(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / JOURNAL).write_text("")


def gather(folder: Path) -> Run:
    """Turns the journal into results.json. Entries for one case are merged."""
    run = Run(describe_machine())
    by_title: dict[str, Figure] = {}
    for line in (folder / JOURNAL).read_text().splitlines():
        entry = json.loads(line)
        run.setting |= entry.get("setting", {})
        run.failed_parts += entry.get("failures", [])
        if "figure" in entry:
            figure = Figure(**entry["figure"])
            by_title.setdefault(figure.title, figure).values |= figure.values
    run.figures = list(by_title.values())
    text = json.dumps({"version": FORMAT_VERSION} | asdict(run), indent=1)
    (folder / "results.json").write_text(text + "\n")
    (folder / JOURNAL).unlink()
    return run
