"""The text output of `mycoll topo`."""

from collections.abc import Iterator

from mycoll._cli.terminal import counted, table, wrap
from mycoll._cli.topo.outline import (
    Branch,
    distinct_rings,
    link_name,
    notes,
    outline,
    summary,
)
from mycoll._topo.model import Machine, printable
from mycoll._topo.survey import Path, Survey

GPUS_PER_BLOCK = 8
CODES = {
    "NVLink": "NV",
    "PCIe switch": "SW",
    "host bridge": "HB",
    "across sockets": "XS",
    "network": "NET",
}


def to_text(machine: Machine, survey: Survey) -> str:
    sections = [[summary(machine), *notes(machine)], _wiring(machine)]
    if len(machine.gpus) > 1:
        sections += [_nvlinks(machine), _paths(survey)]
    if machine.gpus:
        sections.append(_nics(survey))
    if len(machine.gpus) > 1:
        sections += [_rings(survey), _trees(survey)]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines)


def _wiring(machine: Machine) -> list[str]:
    roots = outline(machine)
    lines = iter(table([row for root in roots for row in _rows_below(root, "")]))
    wiring = []
    for root in roots:
        wiring.append(f"{root.title}  {root.detail}".rstrip())
        wiring += [next(lines) for _ in _rows_below(root, "")]
    return wiring


def _rows_below(branch: Branch, indent: str) -> Iterator[tuple[str, ...]]:
    for child in branch.children:
        is_last = child is branch.children[-1]
        where = (child.node.bus_id, link_name(child.node.link)) if child.node else ("", "")
        yield (f"{indent}{'`-' if is_last else '|-'} {child.title}", *where, child.detail)
        yield from _rows_below(child, indent + ("   " if is_last else "|  "))


def _nvlinks(machine: Machine) -> list[str]:
    numbers = {gpu.bus_id: number for number, gpu in enumerate(machine.gpus)}
    lines = []
    for number, gpu in enumerate(machine.gpus):
        links = [
            f"{link.count} to GPU {numbers[link.target]}"
            for link in gpu.nvlinks
            if not link.to_switch
        ]
        if switched := [str(link.count) for link in gpu.nvlinks if link.to_switch]:
            links.append(f"{' + '.join(switched)} to NVSwitches")
        if links:
            lines += wrap(f"  GPU {number}: {', '.join(links)}")
    return ["NVLinks", *lines] if lines else []


def _paths(survey: Survey) -> list[str]:
    lines = ["Paths between GPUs, in GB/s"]
    gpus = range(len(survey.paths))
    for first in gpus[::GPUS_PER_BLOCK]:
        block = slice(first, first + GPUS_PER_BLOCK)
        rows = [["", *(f"GPU {gpu}" for gpu in gpus[block])]]
        rows += [[f"  GPU {gpu}", *map(_cell, survey.paths[gpu][block])] for gpu in gpus]
        lines += [*table(rows), ""]
    kinds = {path.kind for row in survey.paths for path in row}
    legend = ", ".join(f"{code} = {kind}" for kind, code in CODES.items() if kind in kinds)
    return [*lines, f"  {legend}"]


def _cell(path: Path) -> str:
    return "-" if path.kind == "same GPU" else f"{CODES[path.kind]} {_rate(path)}"


def _rate(path: Path) -> str:
    return f"{round(path.gigabytes_per_second, 1):g}"


def _nics(survey: Survey) -> list[str]:
    if not any(survey.nics):
        return []
    rows = [
        (
            f"  GPU {gpu}",
            *((nic[0], nic[1].kind, f"{_rate(nic[1])} GB/s") if nic else ("none", "", "")),
        )
        for gpu, nic in enumerate(survey.nics)
    ]
    return ["Each GPU's NIC", *table(rows)]


def _rings(survey: Survey) -> list[str]:
    rate = round(survey.ring_gigabytes_per_second, 1)
    lines = [f"{counted(len(survey.rings), 'ring')}, {rate:g} GB/s in all"]
    for ring, count in distinct_rings(survey):
        lines += wrap(f"  {count} x  {' > '.join(map(str, (*ring, ring[0])))}")
    return lines


def _trees(survey: Survey) -> list[str]:
    lines = ["Trees, as parent > children"]
    for parents in survey.trees:
        families = []
        queue = [gpu for gpu, parent in enumerate(parents) if parent < 0]
        for gpu in queue:
            if children := [child for child, parent in enumerate(parents) if parent == gpu]:
                families.append(f"{gpu} > {' '.join(map(str, children))}")
                queue += children
        lines += wrap(f"  {';  '.join(families)}")
    return lines
