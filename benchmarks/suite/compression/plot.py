"""Plots the loss curves of the lossy modes over those of exact runs."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from mycoll._cli.bench.wire import LOSSY_MODES
from suite.compression.journal import Row


def draw(rows: Sequence[Row], file: Path) -> None:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    whole, end = figure.subplots(1, 2)
    for row in rows:
        assert row.losses is not None
        steps, losses = zip(*row.losses, strict=True)
        is_lossy = row.mode in LOSSY_MODES
        label = f"{row.mode if is_lossy else 'exact'}, seed {row.seed}"
        color = f"C{LOSSY_MODES.index(row.mode)}" if is_lossy else "0.6"
        style = "--" if is_lossy else "-"
        late = len(steps) * 2 // 3
        whole.plot(steps, losses, style, color=color, label=label)
        end.plot(steps[late:], losses[late:], style, color=color)
    whole.set(title="The whole run", ylabel="loss on held-out text")
    end.set(title="Its last third")
    whole.legend(frameon=False)
    for axes in whole, end:
        axes.set_xlabel("step")
        axes.grid(alpha=0.3)
    figure.savefig(file, dpi=90)
