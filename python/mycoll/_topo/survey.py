"""What the scheduler makes of a machine. GPUs go by their place in `Machine.gpus`."""

from dataclasses import dataclass

from mycoll._topo.model import Machine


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
    trees: list[list[int]]  # Two, each as every GPU's parent, or -1 for the root.


def survey(machine: Machine) -> Survey:
    raise NotImplementedError
