"""A diagnosis as text for a terminal, and as JSON."""

import json
import statistics
import textwrap
from collections.abc import Iterator
from dataclasses import asdict

from mycoll._cli.doctor.examination import Diagnosis
from mycoll._cli.doctor.facts import Link
from mycoll._cli.doctor.findings import Finding, name_ranks, name_some
from mycoll._cli.doctor.slow_links import WITHIN_A_GPU, group_alike
from mycoll._cli.terminal import counted

FORMAT_VERSION = 1
WIDTH = 100


def as_json(diagnosis: Diagnosis) -> str:
    links = [
        {
            "ranks": link.ranks,
            "device": link.device,
            "transport": link.transport,
            "kind": link.kind,
            "latency_seconds": link.latency,
            "bytes_per_second": link.bandwidth,
            "intact": link.is_intact,
        }
        for link in diagnosis.links
    ]
    document = {
        "format_version": FORMAT_VERSION,
        "problems": diagnosis.problems,
        "ranks": len(diagnosis.placements),
        "hosts": [{"name": name, "ranks": ranks} for name, ranks in _hosts(diagnosis)],
        "findings": [asdict(finding) for finding in diagnosis.findings],
        "links": links,
    }
    return json.dumps(document, indent=2)


def as_text(diagnosis: Diagnosis) -> str:
    hosts = [name for name, _ in _hosts(diagnosis)]
    place = (
        f" on {counted(len(hosts), 'host')}: {name_some(hosts)}"
        if all(diagnosis.placements)
        else ""
    )
    lines = [f"{counted(len(diagnosis.placements), 'rank')}{place}", ""]
    for finding in diagnosis.findings:
        lines += _lines_of(finding, diagnosis)
    if diagnosis.links:
        lines += ["", *_table_of(diagnosis.links)]
    lines += ["", f"{counted(diagnosis.problems, 'problem')} found."]
    return "\n".join(map(_printable, lines))


def _hosts(diagnosis: Diagnosis) -> list[tuple[str, list[int]]]:
    hosts: dict[str, tuple[str, list[int]]] = {}
    for rank, placement in enumerate(diagnosis.placements):
        if placement:
            hosts.setdefault(placement.host, (placement.host_name, []))[1].append(rank)
    return list(hosts.values())


def _lines_of(finding: Finding, diagnosis: Diagnosis) -> Iterator[str]:
    paragraphs = finding.text.split("\n")
    if 0 < len(finding.ranks) < len(diagnosis.placements):
        placements = (diagnosis.placements[rank] for rank in finding.ranks)
        hosts = list(dict.fromkeys(placement.host_name for placement in placements if placement))
        place = f" on {name_some(hosts)}" if hosts else ""
        paragraphs.append(f"Where: {name_ranks(finding.ranks)}{place}")
    if finding.remedy:
        paragraphs += f"To do: {finding.remedy}".split("\n")
    level = finding.level.upper() if finding.level == "problem" else finding.level
    margin = f"{level:<9}{finding.check:<12}"
    for paragraph in paragraphs:
        for line in textwrap.wrap(
            paragraph, WIDTH - len(margin), break_long_words=False, break_on_hyphens=False
        ):
            yield margin + line
            margin = " " * len(margin)


def _table_of(links: list[Link]) -> Iterator[str]:
    row = "{:<9}{:<11}{:<18}{:>6}{:>14}{:>13}{:>9}{:>9}".format
    yield row(
        "tensors", "transport", "kind", "links", "latency (us)", "GB/s: least", "median", "most"
    )
    for alike in group_alike(links):
        latency = statistics.median(link.latency for link in alike)
        rates = [link.bandwidth / 1e9 for link in alike]
        yield row(
            alike[0].device.upper(),
            alike[0].transport,
            alike[0].kind,
            len(alike),
            f"{latency * 1e6:.1f}",
            *(f"{pick(rates):.3f}" for pick in (min, statistics.median, max)),
        )
    if any(link.kind == WITHIN_A_GPU for link in links):
        yield "Within a GPU, the figures show the cost of copies and launches, not of a wire."


def _printable(text: str) -> str:
    """Escapes control characters, so that names and messages cannot steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
