"""Lays out text for a terminal."""

import textwrap
from collections.abc import Sequence

COLUMNS = 100


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith("ch") else "s"
    return f"{count} {noun}{'' if count == 1 else plural}"


def format_size(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 5)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def wrap(line: str) -> list[str]:
    return textwrap.wrap(line, COLUMNS, subsequent_indent="      ")
