"""A machine: its NUMA nodes, the PCIe tree below each, and the GPUs and NICs in that tree."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

UNKNOWN_NUMA_ID = -1
MAX_NVLINKS = 64
NVIDIA = 0x10DE
GIGATRANSFERS_BY_GENERATION = {1: 2.5, 2: 5.0, 3: 8.0, 4: 16.0, 5: 32.0, 6: 64.0, 7: 128.0}

# The parent of a device or switch in the tree: a PCI node's bus id, or a NUMA node's id.
Parent = str | int


class TopologyError(Exception):
    pass


def parse_bus_id(text: str) -> str | None:
    """Returns a bus id in sysfs's spelling ("0000:3b:00.0"), or None if `text` is not one.

    Letter case does not matter, and the domain may be missing or have up to eight digits.
    """
    match = re.fullmatch(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-9a-f])", text.lower())
    return f"{int(match[1] or '0', 16):04x}:{match[2]}" if match else None


def is_masked(bus_id: str) -> bool:
    """Whether a bus id is all ones, as a virtual machine shows for a device it was not given."""
    return re.match(r"0*f+:f+:f+", bus_id.lower()) is not None


def printable(text: str) -> str:
    """Makes text from outside safe for a terminal, and legal in XML."""
    return "".join(character if character.isprintable() else "?" for character in text)


@dataclass(frozen=True)
class PcieLink:
    generation: int = 0  # 0 if unknown.
    width: int = 0  # In PCIe lanes; 0 if unknown.

    @classmethod
    def from_speed(cls, speed: str, width: int) -> "PcieLink":
        """Makes a link from a speed as sysfs words it, such as "16.0 GT/s PCIe", and a width."""
        match = re.match(r"\d+(\.\d+)?", speed)
        generations = {rate: number for number, rate in GIGATRANSFERS_BY_GENERATION.items()}
        return cls.plausible(generations.get(float(match[0]), 0) if match else 0, width)

    @classmethod
    def plausible(cls, generation: int, width: int) -> "PcieLink":
        """Makes a link in which values that cannot be true are replaced by 0, for unknown."""
        # Emulated bridges report generation 1 x1, whatever their real speed.
        if (generation, width) == (1, 1):
            return cls()
        return cls(
            generation if generation in GIGATRANSFERS_BY_GENERATION else 0,
            width if 0 < width <= 32 else 0,
        )

    @property
    def gigabytes_per_second(self) -> float:
        """The usable bandwidth each way. An unknown generation counts as 3, and a width as 16."""
        return 12 * 2.0 ** ((self.generation or 3) - 3) * (self.width or 16) / 16

    def completed_by(self, other: "PcieLink") -> "PcieLink":
        """Returns this link with its unknown fields taken from `other`."""
        return PcieLink.plausible(self.generation or other.generation, self.width or other.width)

    def limited_by(self, port: "PcieLink") -> "PcieLink":
        """Returns the lower generation and width of this end and the `port` it is plugged into."""
        ours, theirs = self.completed_by(port), port.completed_by(self)
        return PcieLink.plausible(
            min(ours.generation, theirs.generation), min(ours.width, theirs.width)
        )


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


@dataclass(frozen=True, order=True)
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

    @property
    def gigabytes_per_nvlink(self) -> float:
        """The bandwidth of one NVLink in each direction, in GB/s."""
        return 40.0 if self.sm >= 100 else 20.0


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
    """The topology of one host.

    Build it with `assemble`, which sorts everything, so that equal wiring compares equal.
    """

    numa_nodes: Mapping[int, NumaNode]
    pci_nodes: Mapping[str, PciNode]
    gpus: tuple[Gpu, ...]  # Sorted by bus id. A GPU's index here is its number in reports.
    nics: tuple[Nic, ...]
    file: str = field(default="", compare=False)
    is_probed: bool = field(default=False, compare=False)

    @classmethod
    def assemble(
        cls,
        numa_nodes: Iterable[NumaNode],
        pci_nodes: Iterable[PciNode],
        gpus: Iterable[Gpu],
        nics: Iterable[Nic],
        *,
        file: str = "",
        is_probed: bool = False,
    ) -> "Machine":
        return cls(
            {node.id: node for node in sorted(numa_nodes, key=lambda node: node.id)},
            {
                node.bus_id: node
                for node in sorted(pci_nodes, key=lambda node: _sort_key(node.bus_id))
            },
            _with_mutual_nvlinks(sorted(gpus, key=lambda gpu: _sort_key(gpu.bus_id))),
            tuple(sorted(nics, key=lambda nic: (_sort_key(nic.parent), nic.name, nic.port))),
            printable(file),
            is_probed,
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

    def pruned(self) -> "Machine":
        """Returns a copy without the PCI and NUMA nodes that lead to no GPU, NIC or core."""
        used: set[Parent] = {node.id for node in self.numa_nodes.values() if node.cores}
        for device in self.devices:
            used.add(self.numa_node_of(device).id)
            used.update(node.bus_id for node in self.chain(device))
        return replace(
            self,
            numa_nodes={key: node for key, node in self.numa_nodes.items() if key in used},
            pci_nodes={key: node for key, node in self.pci_nodes.items() if key in used},
        )


def default_numa_id(nodes: Iterable[NumaNode]) -> int:
    """Returns the NUMA id to assume for a device that reports none.

    It is the id of the only node with cores, or UNKNOWN_NUMA_ID unless there is exactly one.
    """
    with_cores = [node.id for node in nodes if node.cores]
    return with_cores[0] if len(with_cores) == 1 else UNKNOWN_NUMA_ID


def _sort_key(parent: Parent) -> tuple[int, Parent]:
    """A sort key: NUMA ids first, then bus ids in numeric order whatever their domains' length."""
    return (len(parent) if isinstance(parent, str) else 0, parent)


def _with_mutual_nvlinks(gpus: list[Gpu]) -> tuple[Gpu, ...]:
    """Makes direct NVLinks symmetric, and drops those that lead to a GPU not in `gpus`.

    If the two ends of a link list different counts, both get the lower.
    """
    counts: dict[str, dict[str, int]] = {gpu.bus_id: {} for gpu in gpus}
    for gpu in gpus:
        for link in gpu.nvlinks:
            if not link.to_switch and link.target in counts and link.target != gpu.bus_id:
                count = min(link.count, counts[gpu.bus_id].get(link.target, link.count))
                counts[gpu.bus_id][link.target] = counts[link.target][gpu.bus_id] = count

    def links_of(gpu: Gpu) -> tuple[NvLink, ...]:
        direct = [NvLink(target, count) for target, count in counts[gpu.bus_id].items()]
        switched = [link for link in gpu.nvlinks if link.to_switch]
        return tuple(sorted(link for link in direct + switched if link.count))

    return tuple(replace(gpu, nvlinks=links_of(gpu)) for gpu in gpus)
