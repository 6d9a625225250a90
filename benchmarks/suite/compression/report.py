"""Writes a run as Markdown, with a plot of its loss curves."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mycoll._cli.terminal import format_size
from suite.compression.journal import Row, Run
from suite.report import number, table

# The speed-ups over NCCL or Gloo that mycoll aims for, by case, hosts and mode.
AIMS = {
    ("DDP step", "2 x 1", "auto"): 2.2,
    ("DDP step", "2 x 1", "int8"): 3.2,
    ("DDP step", "2 x 1", "int4"): 5,
    ("FSDP2 step", "2 x 1", "auto"): 1.25,
    ("bf16 all_reduce", "2 x 2", "auto"): 1.4,
    ("bf16 reduce_scatter", "2 x 2", "auto"): 1.1,
    ("bf16 reduce_scatter", "2 x 2", "narrow"): 1.8,
    ("bf16 all_gather", "2 x 2", "auto"): 1.8,
}
PLOT = "loss.png"


def write(run: Run, folder: Path) -> str:
    """Writes report.md, and returns its text."""
    sections = ["# Compression on a slow link", table(["Setting", ""], run.setting.items())]
    if run.failed_jobs:
        sections.append(f"**These jobs failed:** {'; '.join(run.failed_jobs)}.")
    sections.append(
        "Hosts are given as hosts x ranks on each. Times are medians of the slowest rank's. Bytes "
        "are those of all ranks for one call or step, as counted on the interface."
    )
    for section, (title, tabulate) in SECTIONS.items():
        if rows := [row for row in run.rows if row.section == section]:
            sections += [f"## {title}", tabulate(rows)]
    if curves := [row for row in run.rows if row.losses]:
        from suite.compression import plot  # Imported late because matplotlib is slow to import.

        plot.draw(curves, folder / PLOT)
        sections.append(f"![Held-out loss in each mode]({PLOT})")
    text = "\n\n".join(sections) + "\n"
    (folder / "report.md").write_text(text)
    return text


def _cases(rows: Sequence[Row]) -> Iterator[dict[str, Row]]:
    """Yields the rows that were measured together, by mode."""
    for _, together in itertools.groupby(rows, lambda row: (row.case, row.hosts, row.link)):
        yield {row.mode: row for row in together}


def _ratio(above: Row, below: Row) -> float:
    assert above.milliseconds is not None
    assert below.milliseconds is not None
    return above.milliseconds / below.milliseconds


def _beside_the_peer(rows: Sequence[Row]) -> str:
    lines = []
    for modes in _cases(rows):
        peer = modes.get("NCCL") or modes.get("Gloo")
        for row in modes.values():
            speedup = f"{_ratio(peer, row):.2f}x" if peer else "-"
            aim = AIMS.get((row.case, row.hosts, row.mode))
            is_missed = aim and peer and _ratio(peer, row) < aim
            verdict = f"{aim:g}x{', missed' if is_missed else ''}" if aim else ""
            time, carried = number(row.milliseconds), format_size(row.wire_bytes)
            lines.append([row.case, row.hosts, row.mode, time, speedup, verdict, carried])
    return table(["Case", "Hosts", "Mode", "ms", "Speed-up", "Aim", "On the wire"], lines)


def _beside_off(rows: Sequence[Row]) -> str:
    others = list(dict.fromkeys(row.mode for row in rows if row.mode != "off"))
    lines = []
    for modes in _cases(rows):
        off = modes["off"]
        lines.append([off.case, off.link, number(off.milliseconds)])
        for row in (modes[mode] for mode in others):
            shrunk = f"{row.wire_bytes / off.wire_bytes:.2f}" if off.wire_bytes else "-"
            lines[-1] += [number(row.milliseconds), f"{_ratio(row, off):.3f}", shrunk]
    columns = ([f"{mode}, ms", "time / off", "bytes / off"] for mode in others)
    return table(["Case", "Link", "off, ms", *itertools.chain(*columns)], lines)


def _errors(rows: Sequence[Row]) -> str:
    lines = [
        [row.case, row.hosts, row.mode, f"{row.error:.2e}", format_size(row.wire_bytes)]
        for row in rows
    ]
    return table(["Case", "Hosts", "Mode", "Norm of the error / of the sum", "On the wire"], lines)


def _final_losses(rows: Sequence[Row]) -> str:
    lines = [
        [row.hosts, row.mode, str(row.seed), str(step), f"{loss:.4f}", format_size(row.wire_bytes)]
        for row in rows
        for step, loss in (row.losses or [])[-1:]
    ]
    return table(["Hosts", "Mode", "Seed", "Steps", "Held-out loss", "On the wire"], lines)


SECTIONS: dict[str, tuple[str, Callable[[Sequence[Row]], str]]] = {
    "table": ("Beside NCCL or Gloo", _beside_the_peer),
    "overhead": ("What `auto` costs where it cannot gain", _beside_off),
    "rates": ("Up to which rate coding pays", _beside_off),
    "error": ("The error of a sum", _errors),
    "loss": ("Training in the lossy modes", _final_losses),
}
