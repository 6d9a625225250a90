"""Draws a machine as SVG: its PCIe tree, with NVLinks to the right and rings below."""

import math
from collections.abc import Iterator

from mycoll._cli.terminal import counted
from mycoll._cli.topo.outline import (
    Branch,
    distinct_rings,
    link_name,
    notes,
    outline,
    summary,
)
from mycoll._cli.topo.svg import MARGIN, Canvas, Point, text_width
from mycoll._topo.model import Gpu, Machine, Nic
from mycoll._topo.survey import Survey

LINE_HEIGHT = 20
BOX_HEIGHT = 36
ROW_HEIGHT = 44
PADDING = 8
LINK_LENGTH = 120
SWITCH_DISTANCE = 300
GPU_RADIUS = 12
RINGS_WIDTH = 1100

GPU_FILL = "#d5efd0"
NIC_FILL = "#d6e6fa"
PLAIN_FILL = "#e9ecef"
PCIE_COLOUR = "#6b7580"
PATH_COLOURS = {
    "NVLink": "#2b8a3e",
    "PCIe switch": "#1c6dd0",
    "host bridge": "#d98200",
    "across sockets": "#c92a2a",
    "network": "#7048e8",
}
NVLINK_COLOUR = PATH_COLOURS["NVLink"]


def to_svg(machine: Machine, survey: Survey) -> str:
    canvas = Canvas()
    cursor = Point(MARGIN, MARGIN)
    canvas.text(cursor, summary(machine), font_weight="bold")
    for note in notes(machine):
        cursor = cursor.moved(y=LINE_HEIGHT)
        canvas.text(cursor, note)
    if any(not link.to_switch for gpu in machine.gpus for link in gpu.nvlinks):
        cursor = cursor.moved(y=LINE_HEIGHT)
        canvas.text(cursor, "Arcs are NVLinks, with their count.", fill=NVLINK_COLOUR)

    tree = _Tree(canvas, outline(machine), top=cursor.y + LINE_HEIGHT)
    _draw_direct_nvlinks(canvas, machine, tree.gpu_ends)
    _draw_nvswitches(canvas, machine, tree.gpu_ends)
    if distinct_rings(survey):
        _draw_rings(canvas, survey, Point(MARGIN, tree.bottom + LINE_HEIGHT))
    return canvas.to_svg()


class _Tree:
    """Draws the PCIe tree left to right, with a row per leaf and devices in the last column."""

    def __init__(self, canvas: Canvas, roots: list[Branch], top: float) -> None:
        self._canvas = canvas
        self.bottom = top
        self.gpu_ends: dict[str, Point] = {}  # The middle of each GPU box's right edge, by bus id.

        branches = [pair for root in roots for pair in _with_depths(root, 0)]
        self._last_column = max((depth for _, depth in branches), default=0)
        self._widths = [0.0] * (self._last_column + 1)
        for branch, depth in branches:
            column = self._column(branch, depth)
            width = max(map(text_width, _captions(branch))) + 2 * PADDING
            self._widths[column] = max(self._widths[column], width)
        for root in roots:
            self._draw(root, 0)

    def _column(self, branch: Branch, depth: int) -> int:
        return self._last_column if branch.device else depth

    def _draw(self, branch: Branch, depth: int) -> Point:
        """Draws a branch and its subtree, and returns the middle of its box's left edge."""
        ends = [self._draw(child, depth + 1) for child in branch.children]
        if ends:
            middle = (ends[0].y + ends[-1].y) / 2
        else:
            middle = self.bottom + ROW_HEIGHT / 2
            self.bottom += ROW_HEIGHT
        column = self._column(branch, depth)
        left = Point(MARGIN + sum(self._widths[:column]) + column * LINK_LENGTH, middle)
        right = left.moved(self._widths[column])

        fill = {Gpu: GPU_FILL, Nic: NIC_FILL, type(None): PLAIN_FILL}[type(branch.device)]
        _draw_box(self._canvas, left, self._widths[column], fill, *_captions(branch))
        if isinstance(branch.device, Gpu):
            self.gpu_ends[branch.device.bus_id] = right
        for child, end in zip(branch.children, ends, strict=True):
            self._canvas.line(f"M{right} h{2 * PADDING} V{end.y:.1f} H{end.x:.1f}", PCIE_COLOUR)
            if child.node:
                label = link_name(child.node.link)
                start = end.moved(-text_width(label) - PADDING, -PADDING)
                self._canvas.text(start, label, fill=PCIE_COLOUR)
        return left


def _with_depths(branch: Branch, depth: int) -> Iterator[tuple[Branch, int]]:
    yield branch, depth
    for child in branch.children:
        yield from _with_depths(child, depth + 1)


def _captions(branch: Branch) -> tuple[str, str]:
    bus_id = branch.node.bus_id if branch.node else ""
    if branch.detail and bus_id:
        return f"{branch.title} at {bus_id}", branch.detail
    return branch.title, branch.detail or bus_id


def _draw_box(
    canvas: Canvas, left: Point, width: float, fill: str, title: str, detail: str
) -> None:
    canvas.box(left.moved(y=-BOX_HEIGHT / 2), width, BOX_HEIGHT, fill)
    canvas.text(left.moved(PADDING, -PADDING if detail else 0), title, font_weight="bold")
    if detail:
        canvas.text(left.moved(PADDING, PADDING), detail)


def _draw_direct_nvlinks(canvas: Canvas, machine: Machine, ends: dict[str, Point]) -> None:
    """Draws an arc between each two GPUs joined by NVLink, with the number of links at its apex."""
    for gpu in machine.gpus:
        for link in gpu.nvlinks:
            if link.to_switch or ends[link.target].y < ends[gpu.bus_id].y:
                continue
            start, end = ends[gpu.bus_id], ends[link.target]
            half_height = (end.y - start.y) / 2
            reach = 16 * math.sqrt(half_height) - 40
            arc = f"M{start} A{reach:.1f},{half_height:.1f} 0 0 1 {end}"
            canvas.line(arc, NVLINK_COLOUR, min(link.count + 0.5, 4))
            turn = start.moved(reach, half_height)
            canvas.disc(turn, 10, NVLINK_COLOUR)
            canvas.centred_text(turn, str(link.count), fill="white")


def _draw_nvswitches(canvas: Canvas, machine: Machine, ends: dict[str, Point]) -> None:
    links = [(gpu, link) for gpu in machine.gpus for link in gpu.nvlinks if link.to_switch]
    targets = sorted({link.target for _, link in links})
    if not targets:
        return
    top, bottom = min(ends.values()), max(ends.values())
    pitch = max((bottom.y - top.y) / len(targets), ROW_HEIGHT)
    for index, target in enumerate(targets):
        left = top.moved(SWITCH_DISTANCE, (index + 0.5) * pitch)
        counts = {gpu.bus_id: link.count for gpu, link in links if link.target == target}
        for bus_id in counts:
            canvas.line(f"M{ends[bus_id]} L{left}", NVLINK_COLOUR, 1)
        title = f"NVSwitch at {target}" if target else "NVSwitches"
        detail = f"{counted(sum(counts.values()), 'link')} from {counted(len(counts), 'GPU')}"
        width = max(text_width(title), text_width(detail)) + 2 * PADDING
        _draw_box(canvas, left, width, GPU_FILL, title, detail)


def _draw_rings(canvas: Canvas, survey: Survey, corner: Point) -> None:
    rings = distinct_rings(survey)
    rate = round(survey.ring_gigabytes_per_second, 1)
    heading = f"{counted(len(survey.rings), 'ring')}, {rate:g} GB/s in all. Hops:"
    canvas.text(corner, heading, font_weight="bold")
    kinds = {survey.paths[a][b].kind for ring, _ in rings for a, b in _hops(ring)}
    cursor = corner.moved(text_width(heading) + PADDING)
    for kind in (kind for kind in PATH_COLOURS if kind in kinds):
        canvas.text(cursor, kind, fill=PATH_COLOURS[kind], font_weight="bold")
        cursor = cursor.moved(text_width(kind) + 2 * PADDING)

    radius = max(50, 8 * max(len(ring) for ring, _ in rings))
    pitch = 2 * (radius + GPU_RADIUS + 2 * PADDING)
    for index, (ring, count) in enumerate(rings):
        row, column = divmod(index, max(RINGS_WIDTH // pitch, 1))
        centre = corner.moved((column + 0.5) * pitch, (row + 0.5) * pitch + PADDING)
        canvas.centred_text(centre, counted(count, "ring"))
        _draw_ring(canvas, survey, ring, centre, radius)


def _hops(ring: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    return zip(ring, (*ring[1:], ring[0]), strict=True)


def _draw_ring(
    canvas: Canvas, survey: Survey, ring: tuple[int, ...], centre: Point, radius: float
) -> None:
    """Draws a ring clockwise from the top, with each hop in the colour of its kind of path."""

    def at(hops: float, outwards: float = 0) -> Point:
        angle = math.tau * hops / len(ring)
        distance = radius + outwards
        return centre.moved(distance * math.sin(angle), -distance * math.cos(angle))

    half_arrow = 4 * len(ring) / (math.tau * radius)
    for hop, (gpu, successor) in enumerate(_hops(ring)):
        colour = PATH_COLOURS[survey.paths[gpu][successor].kind]
        canvas.line(f"M{at(hop)} A{radius},{radius} 0 0 1 {at(hop + 1)}", colour, 2)
        tail, tip = hop + 0.5 - half_arrow, hop + 0.5 + half_arrow
        canvas.polygon([at(tail, 5), at(tip), at(tail, -5)], colour)
        canvas.disc(at(hop), GPU_RADIUS, GPU_FILL)
        canvas.centred_text(at(hop), str(gpu))
