"""Plots time and bus bandwidth against size."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import FuncFormatter, LogLocator

from mycoll._cli.bench.cases import BUS_FACTORS
from mycoll._cli.terminal import format_size
from suite.results import Figure, Run


def draw(run: Run, folder: Path) -> list[str]:
    """Writes a PNG for each collective, with a column per group size. Returns the files' names."""
    names = []
    for collective in BUS_FACTORS:
        figures = [
            figure
            for figure in run.figures
            if figure.subject.removesuffix(" from the allocator") == collective
            and figure.dtype == "float32"
        ]
        if not figures:
            continue
        counts = sorted({figure.ranks for figure in figures})
        canvas = Canvas(figsize=(1 + 3.4 * len(counts), 5.6), layout="constrained")
        axes = canvas.subplots(2, len(counts), sharex=True, sharey="row", squeeze=False)
        for (above, below), ranks in zip(axes.T, counts, strict=True):
            _draw_column(above, below, collective, [one for one in figures if one.ranks == ranks])
        axes[0, 0].set_ylabel("time (µs)")
        axes[1, 0].set_ylabel("bus bandwidth (GB/s)")
        axes[0, 0].legend(frameon=False)
        hardware = run.setting.get("GPU") or run.setting["processor"]
        canvas.suptitle(f"{collective} of float32 on {hardware}", parse_math=False)
        names.append(f"{collective}.png")
        canvas.savefig(folder / names[-1], dpi=90)
    return names


def _draw_column(above: Axes, below: Axes, collective: str, figures: Sequence[Figure]) -> None:
    curves: dict[str, dict[int, float]] = {}
    for figure in figures:
        if figure.subject == collective:
            for name, time in figure.values.items():
                curves.setdefault(name, {})[figure.size] = time
        else:
            curves.setdefault("mycoll, its allocator", {})[figure.size] = figure.values["mycoll"]
    ranks = figures[0].ranks
    factor = BUS_FACTORS[collective](ranks)
    for (name, curve), marker in zip(curves.items(), "os^", strict=False):
        sizes = list(curve)
        above.plot(sizes, list(curve.values()), marker=marker, label=name)
        below.plot(sizes, [size * factor / curve[size] / 1e3 for size in sizes], marker=marker)
    above.set(title=f"{ranks} ranks", yscale="log")
    below.set_xscale("log", base=2)
    below.xaxis.set_major_locator(LogLocator(base=32, numticks=8))
    below.xaxis.set_major_formatter(FuncFormatter(lambda size, _: format_size(int(size))))
    for axis in above, below:
        axis.grid(alpha=0.3)
