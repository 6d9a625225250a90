"""The table that `mycoll bench` prints."""

from collections.abc import Sequence
from dataclasses import dataclass

from mycoll._cli.bench.cases import BUS_FACTORS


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
