"""Shapes on a canvas that grows to hold them."""

from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from mycoll._topo.model import printable

MARGIN = 20
FONT_SIZE = 12
CHARACTER_WIDTH = 0.61 * FONT_SIZE  # Of the usual monospaced fonts, with a little to spare.
INK = "#1f2933"


class Point(NamedTuple):
    x: float
    y: float

    def moved(self, x: float = 0, y: float = 0) -> "Point":
        return Point(self.x + x, self.y + y)

    def __str__(self) -> str:
        return f"{self.x:.1f},{self.y:.1f}"


def text_width(text: str) -> float:
    return len(text) * CHARACTER_WIDTH


class Canvas:
    def __init__(self) -> None:
        # Lines lie below everything else, whenever they are drawn.
        self._lines = Element("g", fill="none")
        self._shapes = Element("g", fill=INK)
        self._extent = Point(0, 0)

    def line(self, commands: str, colour: str, width: float = 1.5) -> None:
        """Draws an SVG path. The canvas does not grow for it, so keep it among other shapes."""
        _add(self._lines, "path", d=commands, stroke=colour, stroke_width=width)

    def box(self, corner: Point, width: float, height: float, fill: str) -> None:
        x, y = corner
        _add(self._shapes, "rect", x=x, y=y, width=width, height=height, rx=5, fill=fill)
        self._reach(corner.moved(width, height))

    def disc(self, centre: Point, radius: float, fill: str) -> None:
        _add(self._shapes, "circle", cx=centre.x, cy=centre.y, r=radius, fill=fill)
        self._reach(centre.moved(radius, radius))

    def polygon(self, corners: list[Point], fill: str) -> None:
        _add(self._shapes, "polygon", points=" ".join(map(str, corners)), fill=fill)

    def text(self, start: Point, text: str, **style: str) -> None:
        """Draws text whose left edge and vertical middle are at `start`."""
        element = _add(self._shapes, "text", x=start.x, y=start.y + FONT_SIZE / 3, **style)
        element.text = printable(text)
        self._reach(start.moved(text_width(text), FONT_SIZE))

    def centred_text(self, centre: Point, text: str, **style: str) -> None:
        self.text(centre.moved(-text_width(text) / 2), text, **style)

    def to_svg(self) -> str:
        width, height = (round(length + MARGIN) for length in self._extent)
        root = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}")
        root.attrib |= {"width": str(width), "height": str(height), "font-size": str(FONT_SIZE)}
        root.set("font-family", "'DejaVu Sans Mono', Menlo, 'Liberation Mono', monospace")
        _add(root, "rect", width=width, height=height, fill="white")
        root.extend((self._lines, self._shapes))
        ElementTree.indent(root)
        document: bytes = ElementTree.tostring(root, encoding="us-ascii")
        return document.decode()

    def _reach(self, point: Point) -> None:
        self._extent = Point(max(self._extent.x, point.x), max(self._extent.y, point.y))


def _add(parent: Element, tag: str, **attributes: str | float) -> Element:
    element = SubElement(parent, tag)
    for name, value in attributes.items():
        element.set(
            name.replace("_", "-"), value if isinstance(value, str) else f"{round(value, 1):g}"
        )
    return element
