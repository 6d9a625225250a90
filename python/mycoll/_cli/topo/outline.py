"""A machine's PCIe tree as labelled branches, shared by the text report and the SVG drawing."""

import itertools
from collections import Counter
from dataclasses import dataclass, field

from mycoll._cli.terminal import counted
from mycoll._topo.model import UNKNOWN_NUMA_ID, Device, Gpu, Machine, Parent, PcieLink, PciNode
from mycoll._topo.survey import Survey

BRIDGE_SUBCLASS = 0x0604


@dataclass(frozen=True)
class Branch:
    title: str
    detail: str = ""
    node: PciNode | None = None
    device: Device | None = None
    children: list["Branch"] = field(default_factory=list)


def outline(machine: Machine) -> list[Branch]:
    """Returns the machine's tree, with a root branch for each NUMA node."""
    return [
        Branch(
            "NUMA node unknown" if node.id == UNKNOWN_NUMA_ID else f"NUMA node {node.id}",
            _cores(node.cores) if node.cores else "",
            children=_branches_below(machine, node.id),
        )
        for node in machine.numa_nodes.values()
    ]


def summary(machine: Machine) -> str:
    sources = ["the probe"] * machine.is_probed + [machine.file] * bool(machine.file)
    counts = f"{counted(len(machine.gpus), 'GPU')} and {counted(len(machine.nics), 'NIC')}"
    return f"{counts}, from {' and '.join(sources)}" if sources else counts


def notes(machine: Machine) -> list[str]:
    """Returns caveats about gaps in the description, lest they be taken for hardware facts."""
    found = []
    has_nvlinks = any(gpu.nvlinks for gpu in machine.gpus)
    if machine.gpus and not machine.is_probed and not has_nvlinks:
        found.append(
            "The file lists no NVLinks. On the machine itself, the probe adds any it finds."
        )
    if not all(node.link.generation and node.link.width for node in machine.pci_nodes.values()):
        found.append("An unknown PCIe generation (?) counts as 3, and an unknown width as 16.")
    return found


def distinct_rings(survey: Survey) -> list[tuple[tuple[int, ...], int]]:
    """Returns each distinct ring order, with the number of rings that use it."""
    return list(Counter(tuple(ring) for ring in survey.rings if len(ring) > 1).items())


def link_name(link: PcieLink) -> str:
    return f"PCIe {link.generation or '?'} x{link.width or '?'}"


def _cores(cores: tuple[int, ...]) -> str:
    groups = itertools.groupby(enumerate(cores), key=lambda pair: pair[1] - pair[0])
    runs = [[core for _, core in group] for _, group in groups]
    if len(runs) > 4:  # Some servers interleave their sockets' core numbers.
        return f"{len(cores)} cores among {cores[0]}-{cores[-1]}"
    return "cores " + ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def _branches_below(machine: Machine, parent: Parent) -> list[Branch]:
    branches = []
    for node in machine.pci_nodes_below(parent):
        if machine.pci_nodes_below(node.bus_id) or node.pci_class >> 8 == BRIDGE_SUBCLASS:
            children = _branches_below(machine, node.bus_id)
            branches.append(Branch("PCIe switch", node=node, children=children))
        else:
            branches += _devices_at(machine, node.bus_id) or [Branch("other device", node=node)]
    return branches + _devices_at(machine, parent)


def _devices_at(machine: Machine, parent: Parent) -> list[Branch]:
    node = machine.pci_nodes[parent] if isinstance(parent, str) else None
    branches = []
    for device in machine.devices_at(parent):
        if isinstance(device, Gpu):
            title = f"GPU {machine.gpus.index(device)}"
            facts = [device.name, f"sm_{device.sm}" if device.sm else "", _cuda(machine, device)]
        else:
            title = f"NIC {device.label}" if device.name else "NIC"
            speed = device.megabits_per_second
            facts = [f"{speed / 1000:g} Gb/s" if speed else "", "RDMA" if device.is_rdma else ""]
        branches.append(Branch(title, ", ".join(filter(None, facts)), node, device))
    return branches


def _cuda(machine: Machine, gpu: Gpu) -> str:
    if gpu.cuda_index is not None:
        return f"cuda:{gpu.cuda_index}"
    return "not visible" if machine.is_probed else ""
