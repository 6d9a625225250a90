"""Parses XML within limits on size and depth, into elements that know their line and column."""

import json
import re
import stat
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

from mycoll._topo.model import TopologyError, printable

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_ELEMENTS = 16384
MAX_TEXT = 128


@dataclass
class Element:
    tag: str
    attributes: dict[str, str]  # Stripped, and none of them empty.
    place: str
    children: list["Element"] = field(default_factory=list)

    def error(self, problem: str) -> TopologyError:
        return TopologyError(printable(f"{self.place}: {problem}"))

    def bad_value(self, name: str, expected: str) -> TopologyError:
        return self.error(f'{name}="{shortened(self.attributes[name])}" is not {expected}')

    def text(self, name: str) -> str:
        value = self.attributes.get(name, "")
        if len(value) > MAX_TEXT:
            raise self.bad_value(name, f"text of at most {MAX_TEXT} characters")
        return printable(value)

    def number(self, name: str, least: int, most: int, default: int = 0) -> int:
        if (value := self.attributes.get(name)) is None:
            return default
        if not re.fullmatch(r"[-+]?[0-9]{1,12}", value) or not least <= int(value) <= most:
            raise self.bad_value(name, f"a whole number from {least} to {most}")
        return int(value)

    def hexadecimal(self, name: str, digits: int) -> int:
        value = self.attributes.get(name, "0")
        if not re.fullmatch(rf"(0x)?[0-9a-f]{{1,{digits}}}", value.lower()):
            raise self.bad_value(name, f"a hexadecimal number of up to {digits} digits")
        return int(value, 16)


def shortened(text: str) -> str:
    return text if len(text) <= 40 else f"{text[:37]}..."


def read_bytes(path: Path) -> bytes:
    """Reads a regular file, up to one byte past MAX_BYTES so that `parse` can reject it."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # Opening a FIFO could wait for ever.
            raise TopologyError(printable(f"{path}: not a regular file"))
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise TopologyError(printable(f"{path}: {error.strerror}")) from None


def parse(data: bytes, file: str) -> Element:
    if len(data) > MAX_BYTES:
        raise TopologyError(printable(f"{file}: larger than {MAX_BYTES >> 20} MiB"))
    try:
        return _TreeBuilder(file).build(_decode(data))
    except expat.ExpatError as error:
        problem = f"malformed XML: {expat.ErrorString(error.code)}"
        place = f"{file}:{error.lineno}:{error.offset + 1}"
        raise TopologyError(printable(f"{place}: {problem}")) from None


def _decode(data: bytes) -> str:
    text = data.decode(json.detect_encoding(data), errors="replace")
    # Editors may leave the <?xml?> declaration with a stale encoding, or below blank lines, where
    # XML forbids it. Overwriting it with spaces keeps the lines and columns in errors correct.
    return re.sub(r"<\?xml\s[^<>]*\?>", lambda match: re.sub(r"\S", " ", match[0]), text, count=1)


class _TreeBuilder:
    def __init__(self, file: str) -> None:
        self._file = file
        self._open = [Element("", {}, file)]
        self._count = 0
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = lambda _: self._open.pop()
        self._parser.StartDoctypeDeclHandler = self._refuse_doctype

    def build(self, text: str) -> Element:
        self._parser.Parse(text, True)
        return self._open[0].children[0]

    def _place(self) -> str:
        line, column = self._parser.CurrentLineNumber, self._parser.CurrentColumnNumber + 1
        return f"{self._file}:{line}:{column}"

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        given = {name: value.strip() for name, value in attributes.items() if value.strip()}
        element = Element(tag, given, self._place())
        self._count += 1
        if self._count > MAX_ELEMENTS:
            raise element.error(f"more than {MAX_ELEMENTS} elements")
        if len(self._open) > MAX_DEPTH:
            raise element.error(f"elements are nested more than {MAX_DEPTH} deep")
        self._open[-1].children.append(element)
        self._open.append(element)

    def _refuse_doctype(self, *_: object) -> None:
        """Rejects any DOCTYPE. Only a DOCTYPE can declare entities, so none is ever expanded."""
        raise TopologyError(printable(f"{self._place()}: a DOCTYPE is not allowed; remove it"))
