"""The tables that `mycoll bench` prints."""

from collections.abc import Sequence
from dataclasses import dataclass

from mycoll._cli.bench.cases import BUS_FACTORS
from mycoll._cli.bench.wire import Traffic


@dataclass
class Measurement:
    seconds: float
    wrong: int  # Elements, over all ranks.


def heading(collective: str, backends: Sequence[str]) -> str:
    names = "".join(f"{name:^38}" for name in backends)
    columns = f"{'time':>12}{'algbw':>9}{'busbw':>9}{'#wrong':>8}" * len(backends)
    units = f"{'(us)':>12}{'(GB/s)':>9}{'(GB/s)':>9}{'':>8}" * len(backends)
    speedup = f"{'speedup':>9}" if len(backends) > 1 else ""
    lines = [
        f"\n# {collective:<22}{names}",
        f"#{'size':>11}{'count':>12}{columns}{speedup}",
        f"#{'(B)':>11}{'(elements)':>12}{units}",
    ]
    return "\n".join(line.rstrip() for line in lines)


def row(collective: str, ranks: int, size: int, count: int, results: Sequence[Measurement]) -> str:
    text = f"{size:>12}{count:>12}"
    for result in results:
        algorithm = size / result.seconds / 1e9
        bus = algorithm * BUS_FACTORS[collective](ranks)
        text += f"{result.seconds * 1e6:>12.2f}{algorithm:>9.2f}{bus:>9.2f}{result.wrong:>8}"
    if len(results) > 1:
        text += f"{results[1].seconds / results[0].seconds:>8.2f}x"
    return text


def wire_heading(compression: str) -> str:
    return (
        f"#\n# What all ranks of mycoll sent between hosts in one call, with {compression=!s}\n"
        f"#{'size (B)':>11}{'format':>12}{'payload (B)':>14}{'on wire (B)':>14}{'ratio':>9}"
    )


def wire_row(size: int, lossy_mode: str | None, traffic: Traffic) -> str:
    """Returns a comment line, so that programs that read the timings can skip it."""
    payload, sent = traffic.network_bytes, traffic.wire_bytes
    form = (lossy_mode or "lossless") if sent < payload else "plain"
    return f"#{size:>11}{form:>12}{payload:>14}{sent:>14}{payload / sent if sent else 1:>8.2f}x"
