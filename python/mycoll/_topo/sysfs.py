"""Reads NUMA nodes, the PCIe tree, GPUs and NICs from sysfs, where any file may be unreadable."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mycoll._topo.model import (
    NVIDIA,
    UNKNOWN_NUMA_ID,
    Nic,
    NumaNode,
    Parent,
    PcieLink,
    PciNode,
    default_numa_id,
    parse_bus_id,
    printable,
)


class Sysfs:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.numa_nodes = self._read_numa_nodes()
        self.default_numa_id = default_numa_id(self.numa_nodes.values())
        # Grows as devices are looked up, so that it holds only the branches that matter.
        self.pci_nodes: dict[str, PciNode] = {}

    def find_gpus(self) -> list[str]:
        """Returns the bus ids of the NVIDIA GPUs."""
        places = [
            self._locate(device)
            for device in _entries(self._root / "bus/pci/devices")
            if _text(device / "class").startswith("0x03") and _number(device / "vendor") == NVIDIA
        ]
        return [place for place in places if isinstance(place, str)]

    def find_nics(self) -> list[Nic]:
        ports = list(self._verbs_ports())
        cards = {port.bus_id for port in ports if port.bus_id}
        return ports + [nic for nic in self._interfaces() if nic.bus_id not in cards]

    def _read_numa_nodes(self) -> dict[int, NumaNode]:
        nodes = [
            NumaNode(int(match[1]), _cores(entry / "cpulist"))
            for entry in _entries(self._root / "devices/system/node")
            if (match := re.fullmatch(r"node([0-9]+)", entry.name))
        ] or [NumaNode(0, tuple(range(os.cpu_count() or 1)))]
        return {node.id: node for node in (*nodes, NumaNode(UNKNOWN_NUMA_ID))}

    def _verbs_ports(self) -> Iterator[Nic]:
        for device in _entries(self._root / "class/infiniband"):
            for port in _entries(device / "ports"):
                if port.name.isdecimal() and _text(port / "state").endswith(": ACTIVE"):
                    gigabits = re.match(r"\d+(\.\d+)?", _text(port / "rate"))
                    speed = round(float(gigabits[0]) * 1000) if gigabits else 0
                    parent = self._locate(device / "device")
                    yield Nic(parent, printable(device.name), int(port.name), speed)

    def _interfaces(self) -> Iterator[Nic]:
        for interface in _entries(self._root / "class/net"):
            is_physical = any(entry.name == "device" for entry in _entries(interface))
            # Drivers that do not track the carrier report "unknown" while the interface is up.
            if is_physical and _text(interface / "operstate") in ("up", "unknown"):
                speed = _number(interface / "speed")
                # Drivers report an unknown speed as -1, which may show as 16 or 32 unsigned bits.
                is_known = 0 < speed < 0xFFFFFFFF and speed != 0xFFFF
                parent = self._locate(interface / "device")
                yield Nic(parent, printable(interface.name), 0, speed if is_known else 0)

    def _locate(self, link: Path) -> Parent:
        """Adds the device at the sysfs symlink `link`, and the switches above it, to `pci_nodes`.

        Returns the device's bus id, or its NUMA node's id if it is not on PCI.
        """
        device = Path(os.path.realpath(link))  # Path.resolve may raise on a symlink loop.
        functions = _pci_functions(device)
        numa_id = _number((functions[0] if functions else device) / "numa_node", UNKNOWN_NUMA_ID)
        is_known = numa_id != UNKNOWN_NUMA_ID and numa_id in self.numa_nodes
        parent: Parent = numa_id if is_known else self.default_numa_id

        # Above the device, downstream ports alternate with the upstream ports of switches, and the
        # topmost function is a root port. Only the device and the upstream ports become nodes.
        for function in reversed(functions[:1] + functions[2:-1:2]):
            bus_id = parse_bus_id(function.name) or function.name
            if bus_id not in self.pci_nodes:
                link_up = _link(function).limited_by(_link(function.parent))
                pci_class, vendor = _number(function / "class"), _number(function / "vendor")
                self.pci_nodes[bus_id] = PciNode(bus_id, parent, link_up, pci_class, vendor)
            parent = bus_id
        return parent


def _pci_functions(device: Path) -> list[Path]:
    """Returns the folders of the PCI functions from a device up to its root complex.

    Folders of another bus below the first PCI function, such as virtio, are skipped.
    """
    functions = []
    for folder in (device, *device.parents):
        if parse_bus_id(folder.name):
            functions.append(folder)
        elif functions:
            break
    return functions


def _link(function: Path) -> PcieLink:
    """Returns a function's maximum link speed and width, since an idle GPU lowers the current."""
    width = _number(function / "max_link_width")
    return PcieLink.from_speed(_text(function / "max_link_speed"), width)


def _cores(cpulist: Path) -> tuple[int, ...]:
    runs = re.findall(r"(\d{1,5})(?:-(\d{1,5}))?", _text(cpulist))
    return tuple(core for first, last in runs for core in range(int(first), int(last or first) + 1))


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _text(file: Path) -> str:
    try:
        return file.read_bytes().decode("ascii", errors="replace").strip()
    except OSError:
        return ""


def _number(file: Path, default: int = 0) -> int:
    try:
        return int(_text(file), 0)
    except ValueError:
        return default
