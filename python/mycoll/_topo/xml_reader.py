"""Reads NCCL's topology XML."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sized
from pathlib import Path

from mycoll._topo import xml_document
from mycoll._topo.model import (
    MAX_NVLINKS,
    NVIDIA,
    UNKNOWN_NUMA_ID,
    Gpu,
    Machine,
    Nic,
    NumaNode,
    NvLink,
    Parent,
    PcieLink,
    PciNode,
    is_masked,
    parse_bus_id,
)
from mycoll._topo.xml_document import Element, shortened

MAX_GPUS = 64
MAX_NICS = 256
MAX_NUMA_NODES = 256
MAX_PCI_NODES = 1024
MAX_CORES = 8192
MAX_MEGABITS = 100_000_000

NETWORK_CLASS = 0x02
DISPLAY_CLASS = 0x03
INFINIBAND_SUBCLASS = 0x0207
VGA_SUBCLASS = 0x0300
NVSWITCH_CLASS = 0x068000
PLACEHOLDER_VENDORS = (0x0000, 0xFFFF)

CHILDREN = {
    "system": ("cpu",),
    "cpu": ("pci", "nic"),
    "pci": ("pci", "gpu", "nic"),
    "gpu": ("nvlink",),
    "nic": ("net",),
    "nvlink": (),
    "net": (),
}


def read_file(path: str | Path) -> Machine:
    return from_xml(xml_document.read_bytes(Path(path)), str(path))


def from_xml(text: str | bytes, file: str = "<text>") -> Machine:
    system = xml_document.parse(text.encode() if isinstance(text, str) else text, file)
    if system.tag != "system":
        raise system.error(f"the root is <{shortened(system.tag)}>, but a topology's is <system>")
    return _Reader(system).machine(file)


class _Reader:
    def __init__(self, system: Element) -> None:
        self._numa_nodes: dict[int, NumaNode] = {}
        self._pci_nodes: dict[str, PciNode] = {}
        self._gpus: dict[str, Element] = {}
        self._nics: list[Nic] = []

        elements = list(_known_descendants(system))
        bus_ids = {_bus_id(element, "busid") for element in elements if element.tag == "pci"}
        made_up = (f"eeee:{number >> 5:02x}:{number & 31:02x}.0" for number in itertools.count())
        self._spare_bus_ids = (bus_id for bus_id in made_up if bus_id not in bus_ids)
        numa_ids = {_numa_id(cpu) for cpu in _children(system, "cpu")}
        self._spare_numa_ids = (number for number in itertools.count() if number not in numa_ids)

        for cpu in _children(system, "cpu"):
            self._add_cpu(cpu)

    def machine(self, file: str) -> Machine:
        gpus = [self._gpu(bus_id, element) for bus_id, element in self._gpus.items()]
        return Machine.assemble(
            self._numa_nodes.values(), self._pci_nodes.values(), gpus, self._nics, file=file
        )

    def _add_cpu(self, cpu: Element) -> None:
        _check_room(cpu, self._numa_nodes, MAX_NUMA_NODES, "NUMA nodes")
        if (numa_id := _numa_id(cpu)) is None:
            numa_id = next(self._spare_numa_ids)
        if numa_id in self._numa_nodes:
            raise cpu.error(f"NUMA node {numa_id} appears twice")
        self._numa_nodes[numa_id] = NumaNode(numa_id, _cores(cpu))
        for nic in _children(cpu, "nic"):
            self._add_nic(nic, numa_id, is_infiniband=False)
        for pci in _children(cpu, "pci"):
            self._add_pci(pci, numa_id)

    def _add_pci(self, pci: Element, parent: Parent) -> None:
        _check_room(pci, self._pci_nodes, MAX_PCI_NODES, "PCI devices")
        bus_id = _bus_id(pci, "busid") or next(self._spare_bus_ids)
        if bus_id in self._pci_nodes:
            raise pci.error(f"bus id {bus_id} appears twice")
        link = PcieLink.from_speed(pci.text("link_speed"), pci.number("link_width", 0, 255))
        pci_class, vendor = pci.hexadecimal("class", 6), pci.hexadecimal("vendor", 4)
        node = self._pci_nodes[bus_id] = PciNode(bus_id, parent, link, pci_class, vendor)

        gpus, nics, below = (_children(pci, tag) for tag in ("gpu", "nic", "pci"))
        # Cloud vendors' files often have bare <pci> leaves, where only the PCI class identifies the
        # device.
        if not (gpus or nics or below):
            gpus = [Element("gpu", {}, pci.place)] if _looks_like_a_gpu(node) else []
            nics = [Element("nic", {}, pci.place)] if pci_class >> 16 == NETWORK_CLASS else []
        for gpu in gpus:
            _check_room(gpu, self._gpus, MAX_GPUS, "GPUs")
            if bus_id in self._gpus:
                raise gpu.error(f"a second GPU has bus id {bus_id}")
            self._gpus[bus_id] = gpu
        for nic in nics:
            self._add_nic(nic, bus_id, is_infiniband=pci_class >> 8 == INFINIBAND_SUBCLASS)
        for child in below:
            self._add_pci(child, bus_id)

    def _add_nic(self, nic: Element, parent: Parent, is_infiniband: bool) -> None:
        for net in _children(nic, "net") or [Element("net", {}, nic.place)]:
            _check_room(net, self._nics, MAX_NICS, "NICs")
            is_rdma = is_infiniband or net.text("gdr") == "1"
            port = max(net.number("port", -1, 255, default=int(is_rdma)), 0)
            speed = max(net.number("speed", -1, MAX_MEGABITS), 0)
            self._nics.append(Nic(parent, net.text("name"), port, speed))

    def _gpu(self, bus_id: str, gpu: Element) -> Gpu:
        cuda_index = gpu.number("cuda_index", 0, 1023, default=-1)
        return Gpu(
            bus_id,
            gpu.text("name"),
            gpu.number("sm", 0, 9999),
            gpu.text("uuid"),
            cuda_index if cuda_index >= 0 else None,
            self._nvlinks(gpu),
        )

    def _nvlinks(self, gpu: Element) -> tuple[NvLink, ...]:
        counts: Counter[tuple[str, bool]] = Counter()
        for nvlink in _children(gpu, "nvlink"):
            target = "" if is_masked(nvlink.text("target")) else _bus_id(nvlink, "target")
            target_class = nvlink.hexadecimal("tclass", 6)
            to_switch = target not in self._gpus and target_class in (0, NVSWITCH_CLASS)
            if count := nvlink.number("count", 0, MAX_NVLINKS, default=1):
                counts[target, to_switch] += count
            if counts.total() > MAX_NVLINKS:
                raise nvlink.error(f"a GPU has more than {MAX_NVLINKS} NVLinks")
        return tuple(NvLink(target, count, switch) for (target, switch), count in counts.items())


def _known_descendants(element: Element) -> Iterator[Element]:
    """Yields the descendants whose tags are in CHILDREN, and skips unknown elements.

    A known element under the wrong parent is an error, since skipping it would lose a device.
    """
    for child in element.children:
        if child.tag in CHILDREN[element.tag]:
            yield child
            yield from _known_descendants(child)
        elif child.tag in CHILDREN:
            raise child.error(f"<{child.tag}> does not belong in <{element.tag}>")


def _children(element: Element, tag: str) -> list[Element]:
    return [child for child in element.children if child.tag == tag]


def _check_room(element: Element, found: Sized, most: int, what: str) -> None:
    if len(found) >= most:
        raise element.error(f"more than {most} {what}")


def _numa_id(cpu: Element) -> int | None:
    return cpu.number("numaid", UNKNOWN_NUMA_ID, 65535) if "numaid" in cpu.attributes else None


def _bus_id(element: Element, name: str) -> str:
    if name not in element.attributes:
        return ""
    if bus_id := parse_bus_id(element.attributes[name]):
        return bus_id
    raise element.bad_value(name, "a bus id such as 0000:3b:00.0")


def _cores(cpu: Element) -> tuple[int, ...]:
    """Parses a <cpu>'s affinity mask: hexadecimal 32-bit words between commas, highest first."""
    words = cpu.attributes.get("affinity", "0").lower().removeprefix("0x").split(",")
    digits = "".join(word.strip().zfill(8) for word in words)
    if not re.fullmatch(r"[0-9a-f]+", digits) or int(digits, 16) >> MAX_CORES:
        raise cpu.bad_value("affinity", f"a hexadecimal mask of up to {MAX_CORES} cores")
    bits = reversed(f"{int(digits, 16):b}")
    return tuple(core for core, bit in enumerate(bits) if bit == "1")


def _looks_like_a_gpu(node: PciNode) -> bool:
    if node.pci_class >> 16 != DISPLAY_CLASS:
        return False
    if node.vendor not in PLACEHOLDER_VENDORS:
        return node.vendor == NVIDIA
    # Workstation cards share their class with the VGA chip of a BMC, which has one lane.
    return node.pci_class >> 8 != VGA_SUBCLASS or node.link.width > 1
