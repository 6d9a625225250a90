"""Writes NCCL's topology XML. A GPU's name, uuid and cuda_index are attributes of our own."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from mycoll._topo.model import Gpu, Machine, Nic, Parent, PciNode

GPU_CLASS = 0x030200
NVSWITCH_CLASS = 0x068000
MASKED_BUS_ID = "ffffffff:ff:ff.f"


def to_xml(machine: Machine) -> str:
    system = Element("system", version="1")
    for node in machine.numa_nodes.values():
        cpu = _add(system, "cpu", {"numaid": str(node.id), "affinity": _mask(node.cores)})
        _add_contents(cpu, machine, node.id)
    ElementTree.indent(system)
    document: bytes = ElementTree.tostring(system, encoding="us-ascii")
    return document.decode()


def _add(parent: Element, tag: str, attributes: dict[str, object]) -> Element:
    """Appends an element, omitting falsy attributes as unknown. Pass a real zero as "0"."""
    return SubElement(parent, tag, {key: str(value) for key, value in attributes.items() if value})


def _add_contents(element: Element, machine: Machine, parent: Parent) -> None:
    devices = machine.devices_at(parent)
    for gpu in (device for device in devices if isinstance(device, Gpu)):
        _add_gpu(element, gpu)
    if nics := [device for device in devices if isinstance(device, Nic)]:
        _add_nic(element, nics)
    for node in machine.pci_nodes_below(parent):
        _add_contents(_add_pci(element, node), machine, node.bus_id)


def _add_pci(parent: Element, node: PciNode) -> Element:
    rate = node.link.gigatransfers
    attributes: dict[str, object] = {
        "busid": node.bus_id,
        "class": node.pci_class and f"0x{node.pci_class:06x}",
        "vendor": node.vendor and f"0x{node.vendor:04x}",
        "link_speed": rate and f"{rate:.1f} GT/s PCIe",
        "link_width": node.link.width,
    }
    return _add(parent, "pci", attributes)


def _add_gpu(pci: Element, gpu: Gpu) -> None:
    index = None if gpu.cuda_index is None else str(gpu.cuda_index)
    element = _add(
        pci, "gpu", {"sm": gpu.sm, "name": gpu.name, "uuid": gpu.uuid, "cuda_index": index}
    )
    for link in gpu.nvlinks:
        target = link.target or MASKED_BUS_ID
        target_class = f"0x{NVSWITCH_CLASS if link.to_switch else GPU_CLASS:06x}"
        _add(element, "nvlink", {"target": target, "count": link.count, "tclass": target_class})


def _add_nic(parent: Element, ports: list[Nic]) -> None:
    element = SubElement(parent, "nic")
    for nic in ports:
        speed = nic.megabits_per_second
        _add(element, "net", {"name": nic.name, "port": str(nic.port), "speed": speed})


def _mask(cores: tuple[int, ...]) -> str:
    mask = sum(1 << core for core in cores)
    shifts = reversed(range(0, mask.bit_length(), 32))
    return ",".join(f"{mask >> shift & 0xFFFFFFFF:08x}" for shift in shifts)
