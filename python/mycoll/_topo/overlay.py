"""Merges a topology file with the probed machine.

The file decides how things are wired. The probe decides which devices exist and what they are
called, since a file is often shared by many machines.
"""

from dataclasses import replace

from mycoll._topo.model import Gpu, Machine, Nic, NumaNode, PciNode


def overlay(described: Machine, live: Machine) -> Machine:
    numa_nodes = {key: _numa_node(node, live) for key, node in described.numa_nodes.items()}
    pci_nodes = {key: _pci_node(node, live) for key, node in described.pci_nodes.items()}
    return Machine.assemble(
        {**live.numa_nodes, **numa_nodes}.values(),
        {**live.pci_nodes, **pci_nodes}.values(),
        [_gpu(gpu, described) for gpu in live.gpus],
        [_nic(nic, described) for nic in live.nics],
        file=described.file,
        is_probed=True,
    ).pruned()


def _numa_node(described: NumaNode, live: Machine) -> NumaNode:
    return described if described.cores else live.numa_nodes.get(described.id, described)


def _pci_node(described: PciNode, live: Machine) -> PciNode:
    found = live.pci_nodes.get(described.bus_id, described)
    return replace(
        described,
        link=described.link.completed_by(found.link),
        pci_class=found.pci_class or described.pci_class,
        vendor=found.vendor or described.vendor,
    )


def _gpu(live: Gpu, described: Machine) -> Gpu:
    listed = next((gpu for gpu in described.gpus if gpu.bus_id == live.bus_id), live)
    return replace(
        live,
        name=live.name or listed.name,
        sm=live.sm or listed.sm,
        nvlinks=listed.nvlinks or live.nvlinks,
    )


def _nic(live: Nic, described: Machine) -> Nic:
    def is_the_same(nic: Nic) -> bool:
        has_the_address = nic.bus_id == live.bus_id if nic.bus_id else nic.name == live.name
        return has_the_address and nic.port in (0, live.port)

    listed = next(filter(is_the_same, described.nics), live)
    speed = listed.megabits_per_second or live.megabits_per_second
    return replace(live, parent=listed.parent, megabits_per_second=speed)
