"""Writes a benchmark run as Markdown, and compares it with the speed-ups that mycoll aims for."""

import itertools
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mycoll._cli.terminal import format_size
from suite.collectives import KIB, MIB, OTHERS
from suite.results import Figure, Run

EVERY_SIZE = range(1 << 40)


@dataclass
class Target:
    subjects: Sequence[str]
    peer: str
    sizes: range | tuple[int, ...]
    speedup: float

    def figures_in(self, run: Run) -> list[Figure]:
        return [
            figure
            for figure in run.figures
            if figure.subject in self.subjects
            and figure.size in self.sizes
            and self.peer in figure.values
        ]


TARGETS = [
    Target(["all_reduce"], "NCCL", range(64 * KIB + 1), 2),
    Target(["all_reduce"], "NCCL", (MIB, 16 * MIB), 1.6),
    Target(["all_reduce"], "NCCL", (256 * MIB,), 1.2),
    Target(["all_reduce from the allocator"], "NCCL", EVERY_SIZE, 2),
    Target(OTHERS, "NCCL", EVERY_SIZE, 1),
    Target(["host time"], "NCCL", EVERY_SIZE, 2),
    Target(["all_reduce in turns"], "NCCL", EVERY_SIZE, 8),
    Target(["first call"], "NCCL", EVERY_SIZE, 1),
    Target(["all_reduce"], "Gloo", range(64 * KIB + 1), 25),
    Target(["all_reduce"], "Gloo", (MIB,), 10),
    Target(["all_reduce"], "Gloo", EVERY_SIZE[16 * MIB :], 4),
    Target(["all_reduce"], "Open MPI", EVERY_SIZE[64 * KIB :], 1.5),
    Target(["DDP step", "FSDP2 step"], "NCCL", EVERY_SIZE, 1),
    Target(["DDP step", "FSDP2 step"], "Gloo", EVERY_SIZE, 1),
]


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def verdicts(run: Run) -> str:
    rows = []
    for target in TARGETS:
        if not (figures := target.figures_in(run)):
            continue
        ratios = [figure.speedup_over(target.peer) for figure in figures]
        sizes = sorted({figure.size for figure in figures if figure.size})
        rows.append(
            [
                ", ".join(target.subjects),
                " to ".join(dict.fromkeys(map(format_size, sizes[:1] + sizes[-1:]))),
                target.peer,
                f"{target.speedup:g}",
                f"{min(ratios):.2f} to {max(ratios):.2f}",
                f"{statistics.geometric_mean(ratios):.2f}",
                f"{sum(ratio >= target.speedup for ratio in ratios)} of {len(ratios)}",
            ]
        )
    return table(["Case", "Sizes", "Peer", "Aim", "Speed-up", "Geometric mean", "Met"], rows)


def _details(subject: str, figures: Sequence[Figure]) -> str:
    names = list(dict.fromkeys(name for figure in figures for name in figure.values))
    sizes = sorted({figure.size for figure in figures})
    rows = []
    for (dtype, ranks), row in itertools.groupby(figures, lambda one: (one.dtype, one.ranks)):
        values = {figure.size: figure.values for figure in row}
        cells = [
            " / ".join(number(values.get(size, {}).get(name)) for name in names) for size in sizes
        ]
        rows.append([f"{ranks}, {dtype}".strip(", "), *cells])
    head = ["Ranks", *(format_size(size) if size else "" for size in sizes)]
    return f"## {subject}\n\nIn {figures[0].unit}, as {' / '.join(names)}:\n\n{table(head, rows)}"


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def write(run: Run, plots: Sequence[str]) -> str:
    sections = ["# mycoll beside its peers", table(["Setting", ""], run.setting.items())]
    if run.failed_parts:
        sections.append(f"**These parts failed:** {', '.join(run.failed_parts)}.")
    sections += [verdicts(run), *(f"![{name}]({name})" for name in plots)]
    for subject in dict.fromkeys(figure.subject for figure in run.figures):
        figures = [figure for figure in run.figures if figure.subject == subject]
        sections.append(_details(subject, sorted(figures, key=lambda one: (one.dtype, one.ranks))))
    return "\n\n".join(sections) + "\n"
