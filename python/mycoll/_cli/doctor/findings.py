"""Findings, the results of the doctor's checks, and helpers for wording them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

CHECKS = (
    "build",
    "settings",
    "driver",
    "p2p",
    "rdma",
    "storage",
    "limits",
    "interfaces",
    "ranks",
    "links",
)


@dataclass(frozen=True)
class Finding:
    check: str
    level: Literal["ok", "note", "problem"]
    text: str
    remedy: str | None = None
    ranks: tuple[int, ...] = ()  # The ranks that it applies to. Empty if it is about the whole job.

    def on(self, *ranks: int) -> "Finding":
        """Returns a copy that applies to exactly these ranks."""
        return replace(self, ranks=ranks)


def ok(check: str, text: str) -> Finding:
    return Finding(check, "ok", text)


def note(check: str, text: str, remedy: str | None = None) -> Finding:
    return Finding(check, "note", text, remedy)


def problem(check: str, text: str, remedy: str) -> Finding:
    return Finding(check, "problem", text, remedy)


def merge(findings: Iterable[Finding]) -> list[Finding]:
    """Merges findings that differ only in their ranks, and sorts them in the order of CHECKS."""
    ranks_of: dict[Finding, set[int]] = {}
    for finding in findings:
        ranks_of.setdefault(finding.on(), set()).update(finding.ranks)
    merged = (finding.on(*sorted(ranks)) for finding, ranks in ranks_of.items())
    return sorted(merged, key=lambda finding: CHECKS.index(finding.check))


def message_of(error: Exception) -> str:
    """Returns an error's message, without "mycoll: " or the C++ backtrace that torch may append."""
    message = str(error).partition("\nException raised from")[0].strip()
    return message.removeprefix("mycoll: ") or type(error).__name__


def name_ranks(ranks: Iterable[int]) -> str:
    """Formats ranks as runs, such as "ranks 0-3, 8"."""
    ordered = sorted(ranks)
    spans = []
    for _, run in groupby(enumerate(ordered), key=lambda item: item[1] - item[0]):
        first, *others = (rank for _, rank in run)
        spans.append(f"{first}-{others[-1]}" if others else str(first))
    return f"rank{'' if len(ordered) == 1 else 's'} {', '.join(spans)}"


def name_some(names: list[str], most: int = 6) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
