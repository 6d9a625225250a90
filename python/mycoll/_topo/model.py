"""A machine as reports show it: NUMA nodes, the PCIe tree below each, and the GPUs and NICs in it.

These classes are a read-only copy of the engine's `Inventory`, in csrc/topo/probe/inventory.h.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

UNKNOWN_NUMA_ID = -1

# The parent of a device or switch in the tree: a PCI node's bus id, or a NUMA node's id.
Parent = str | int


class TopologyError(Exception):
    pass


def printable(text: str | bytes) -> str:
    """Makes text from outside safe for a terminal, and legal in XML."""
    return "".join(letter if letter.isprintable() else "?" for letter in os.fsdecode(text))


@dataclass(frozen=True)
class PcieLink:
    generation: int = 0  # 0 if unknown.
    width: int = 0  # In PCIe lanes; 0 if unknown.
    gigatransfers: float = field(default=0, compare=False)  # Of one lane; 0 if unknown.
    gigabytes_per_second: float = field(default=0, compare=False)  # Usable, in each direction.


@dataclass(frozen=True)
class NumaNode:
    id: int
    cores: tuple[int, ...] = ()


@dataclass(frozen=True)
class PciNode:
    """A node of the PCIe tree: a device, or a whole switch under its upstream port's bus id."""

    bus_id: str
    parent: Parent
    link: PcieLink = PcieLink()  # To the parent.
    pci_class: int = 0  # 0 if unknown.
    vendor: int = 0  # 0 if unknown.


@dataclass(frozen=True)
class NvLink:
    """All of a GPU's links to one GPU or NVSwitch."""

    target: str  # A bus id. Empty for NVSwitches whose addresses are hidden.
    count: int
    to_switch: bool = False


@dataclass(frozen=True)
class Gpu:
    bus_id: str
    name: str = ""
    sm: int = 0  # 90 for compute capability 9.0; 0 if unknown.
    uuid: str = ""
    cuda_index: int | None = None
    nvlinks: tuple[NvLink, ...] = ()

    @property
    def parent(self) -> str:
        return self.bus_id


@dataclass(frozen=True)
class Nic:
    """One port of a verbs device, or one network interface."""

    parent: Parent
    name: str = ""
    port: int = 0  # The verbs port number, from 1. 0 for a network interface.
    megabits_per_second: int = 0  # 0 if unknown.

    @property
    def is_rdma(self) -> bool:
        return self.port > 0

    @property
    def bus_id(self) -> str | None:
        return self.parent if isinstance(self.parent, str) else None

    @property
    def label(self) -> str:
        name = self.name or self.bus_id or "unnamed"
        return f"{name}:{self.port}" if self.port > 1 else name


Device = Gpu | Nic


@dataclass(frozen=True)
class Machine:
    """The topology of one host. Everything is sorted, so that equal wiring compares equal."""

    numa_nodes: Mapping[int, NumaNode]
    pci_nodes: Mapping[str, PciNode]
    gpus: tuple[Gpu, ...]  # Sorted by bus id. A GPU's index here is its number in reports.
    nics: tuple[Nic, ...]
    file: str = field(compare=False)
    is_probed: bool = field(compare=False)
    inventory: Any = field(compare=False, repr=False)  # The original, which the scheduler takes.

    @classmethod
    def of(cls, inventory: Any) -> "Machine":
        contents = inventory.contents()
        return cls(
            {key: NumaNode(key, tuple(cores)) for key, cores in contents["cores"].items()},
            {
                bus_id: PciNode(bus_id, parent, PcieLink(*link), *ids)
                for bus_id, parent, link, *ids in contents["pci_nodes"]
            },
            tuple(_gpu(*fields) for fields in contents["gpus"]),
            tuple(Nic(parent, printable(name), *rest) for parent, name, *rest in contents["nics"]),
            printable(contents["file"]),
            contents["is_probed"],
            inventory,
        )

    def chain(self, device: Device) -> list[PciNode]:
        """Returns the device's PCI node, then the switches above it. Empty for a NIC not on PCI."""
        nodes = []
        parent = device.parent
        while isinstance(parent, str):
            nodes.append(self.pci_nodes[parent])
            parent = nodes[-1].parent
        return nodes

    def numa_node_of(self, device: Device) -> NumaNode:
        chain = self.chain(device)
        return self.numa_nodes[int((chain[-1] if chain else device).parent)]

    def pci_nodes_below(self, parent: Parent) -> list[PciNode]:
        return [node for node in self.pci_nodes.values() if node.parent == parent]

    def devices_at(self, parent: Parent) -> list[Device]:
        return [device for device in self.devices if device.parent == parent]

    @property
    def devices(self) -> tuple[Device, ...]:
        return (*self.gpus, *self.nics)


def _gpu(
    bus_id: str, name: bytes, sm: int, uuid: bytes, cuda_index: int | None, nvlinks: list[Any]
) -> Gpu:
    links = tuple(NvLink(*link) for link in nvlinks)
    return Gpu(bus_id, printable(name), sm, printable(uuid), cuda_index, links)
