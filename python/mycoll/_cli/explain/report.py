"""Formats the result of `mycoll explain`, for a terminal or as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby

from mycoll._cli.bench.cases import BUS_FACTORS
from mycoll._cli.explain.explanation import Candidate, Explanation
from mycoll._cli.terminal import counted, format_size, table, wrap

FORMAT_VERSION = 1


def to_json(explanation: Explanation) -> str:
    return json.dumps({"format_version": FORMAT_VERSION} | asdict(explanation), indent=2)


def to_text(explanation: Explanation, notes: Sequence[str]) -> str:
    sections = [
        [_heading(explanation), *notes],
        _verdict(explanation),
        _peers(explanation),
        _loads(explanation.chosen),
        _losers(explanation),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _heading(explanation: Explanation) -> str:
    call = explanation.call
    return (
        f"{call.collective} of {format_size(call.bytes)} of {call.dtype} on {call.device}: "
        f"{counted(call.ranks, 'rank')} on {counted(call.nodes, 'node')}"
        + (", without P2P" if call.device == "cuda" and not call.has_p2p else "")
    )


def _verdict(explanation: Explanation) -> list[str]:
    call, chosen = explanation.call, explanation.chosen
    assert chosen.microseconds is not None
    prediction = _time(chosen.microseconds)
    if call.collective in BUS_FACTORS and call.ranks > 1:
        bus = call.bytes / chosen.microseconds / 1e3 * BUS_FACTORS[call.collective](call.ranks)
        prediction += f", a bus bandwidth of {bus:.3g} GB/s"
    rows = [
        ("Chosen", _name(chosen)),
        (
            "Plan",
            f"{explanation.passes:,} x {counted(explanation.stages, 'stage')}, "
            f"on {counted(explanation.lanes, 'lane')}",
        ),
        ("Predicted", f"{prediction}; {_limit(chosen)}"),
    ]
    if chosen.simulated_microseconds is not None:
        rows.append(("Simulated", _time(chosen.simulated_microseconds)))
    if explanation.network_bytes:
        rows += [("Format", _format(explanation.compression)), ("Network", _traffic(explanation))]
    rows += [("Ring", " > ".join(map(str, ring))) for ring in explanation.rings]
    return table(rows)


def _format(compression: str) -> str:
    exact = {
        "off": "plain",
        "auto": "lossless where the link proves slow enough to gain, and otherwise plain",
        "lossless": "lossless",
    }
    return exact.get(compression, f"{compression}, which is lossy")


def _traffic(explanation: Explanation) -> str:
    payload = f"{format_size(explanation.network_bytes)} from all ranks"
    if explanation.wire_bytes == explanation.network_bytes:
        return f"{payload}, and as much on the wire"
    return f"{payload}; about {format_size(explanation.wire_bytes)} on the wire, for typical data"


def _peers(explanation: Explanation) -> list[str]:
    by_path: dict[str, list[int]] = {}
    for peer in explanation.peers:
        rate = f" at {peer.gigabytes_per_second:g} GB/s" if peer.gigabytes_per_second else ""
        by_path.setdefault(peer.path + rate, []).append(peer.rank)
    lines = [line for path, ranks in by_path.items() for line in wrap(f"  {path}: {_runs(ranks)}")]
    return ["Rank 0's peers", *lines] if lines else []


def _loads(chosen: Candidate) -> list[str]:
    rows = [
        (
            f"  {load.link}",
            f"{load.gigabytes_per_second:g} GB/s",
            format_size(load.bytes),
            _time(load.microseconds),
        )
        for load in chosen.loads
    ]
    return table([("Busiest links", "speed", "carries", "busy for"), *rows])


def _losers(explanation: Explanation) -> list[str]:
    """Lists the plans that were not chosen: the best one for each algorithm and protocol."""
    best = explanation.chosen
    assert best.microseconds is not None
    shown = {(best.algorithm, best.protocol)}
    rows = []
    for other in explanation.others:
        if (other.algorithm, other.protocol) in shown:
            continue
        shown.add((other.algorithm, other.protocol))
        if other.microseconds is None:
            rows.append((f"  {other.algorithm}", "", "", str(other.objection)))
            continue
        ratio = other.microseconds / best.microseconds
        why = _limit(other) if ratio > 1.02 else _why_despite_its_estimate(other, best)
        rows.append((f"  {_name(other)}", _time(other.microseconds), f"{ratio:.2f}x", why))
    return ["Why the others lost", *table(rows)]


def _why_despite_its_estimate(other: Candidate, best: Candidate) -> str:
    theirs, ours = other.simulated_microseconds, best.simulated_microseconds
    if theirs and ours and theirs > 1.02 * ours:
        return f"slower in simulation: {_time(theirs)}"
    return "no faster, and less simple"


def _name(candidate: Candidate) -> str:
    channels = counted(candidate.channels or 1, "channel")
    return f"{candidate.algorithm}, {candidate.protocol}, {channels}"


def _limit(candidate: Candidate) -> str:
    assert candidate.microseconds is not None
    heaviest = candidate.loads[0]
    if candidate.microseconds != candidate.lane_microseconds and (
        2 * heaviest.microseconds > candidate.microseconds
    ):
        return f"limited by {heaviest.link}, which carries {format_size(heaviest.bytes)}"
    return "limited by its chain of stages, not by a link"


def _runs(ranks: Sequence[int]) -> str:
    runs = [
        [rank for _, rank in run] for _, run in groupby(enumerate(ranks), lambda at: at[1] - at[0])
    ]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _time(microseconds: float) -> str:
    for unit, length in ("s", 1e6), ("ms", 1e3):
        if microseconds >= length:
            return f"{microseconds / length:,.2f} {unit}"
    return f"{microseconds:.1f} us"
