"""Parsers for the values that several commands take."""

import argparse
import re
from collections.abc import Collection

DTYPES = ("float32", "bfloat16", "float16", "float64", "int32", "int64")
LARGEST_SIZE = 1 << 50


def parse_size(text: str) -> int:
    match = re.fullmatch(r"\s*(\d{1,20}(?:\.\d+)?)\s*(?:([kmgt])i?)?b?\s*", text.lower())
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if not 1 <= size <= LARGEST_SIZE:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a size such as 4096, 64K or 1.5GiB, from 1 byte to 1024T"
        )
    return size


def parse_count(text: str, least: int = 1) -> int:
    if not text.strip().isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} on")
    return int(text)


def parse_name(text: str, names: Collection[str]) -> str:
    """Returns the one of `names` that `text` spells, ignoring case, dashes and underscores."""
    by_letters = {name.replace("_", ""): name for name in names}
    if name := by_letters.get(re.sub(r"[-_\s]", "", text.lower())):
        return name
    raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(names)}")
