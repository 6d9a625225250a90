"""The paths, NICs, rings and trees that the engine's scheduler finds for a machine.

GPUs are identified by their index in `Machine.gpus`.
"""

from dataclasses import dataclass

from mycoll._topo.model import Machine
from mycoll._torch import loader


@dataclass(frozen=True)
class Path:
    # "same GPU", "NVLink", "PCIe switch", "host bridge", "across sockets" or "network"
    kind: str
    gigabytes_per_second: float


@dataclass(frozen=True)
class Survey:
    paths: list[list[Path]]  # From each GPU to each GPU.
    nics: list[tuple[str, Path] | None]  # Each GPU's NIC: its name, and the path to it.
    rings: list[list[int]]
    ring_gigabytes_per_second: float  # Of all rings together.
    trees: list[list[int]]  # Two trees. Each lists every GPU's parent, with -1 for the root.


def survey(machine: Machine) -> Survey:
    if not machine.gpus:
        return Survey([], [], [], 0, [])
    found = loader.load().survey(machine.inventory)
    is_alone = len(machine.gpus) == 1
    nics: list[tuple[str, Path] | None] = [
        (machine.nics[index].label, Path(*path)) for index, path in found["nics"]
    ]
    return Survey(
        paths=[[Path(*path) for path in row] for row in found["paths"]],
        nics=nics or [None] * len(machine.gpus),
        rings=[] if is_alone else found["rings"],
        ring_gigabytes_per_second=found["ring_bandwidth"],
        trees=[] if is_alone else list(found["trees"]),
    )
