"""The output of `mycoll topo --json`. Unknown values are null."""

import json
from dataclasses import asdict

from mycoll._cli.topo.outline import notes
from mycoll._topo.model import Gpu, Machine, Nic, PciNode
from mycoll._topo.survey import Path, Survey

FORMAT_VERSION = 1


def to_json(machine: Machine, survey: Survey) -> str:
    gpus = zip(machine.gpus, survey.nics, strict=True)
    report = {
        "format_version": FORMAT_VERSION,
        "file": machine.file or None,
        "probed": machine.is_probed,
        "notes": notes(machine),
        "numa_nodes": [asdict(node) for node in machine.numa_nodes.values()],
        "pci_nodes": [_pci_node(node) for node in machine.pci_nodes.values()],
        "gpus": [_gpu(machine, gpu, nic) for gpu, nic in gpus],
        "nics": [_nic(machine, nic) for nic in machine.nics],
        "paths": [[asdict(path) for path in row] for row in survey.paths],
        "rings": survey.rings,
        "ring_gigabytes_per_second": survey.ring_gigabytes_per_second,
        "trees": survey.trees,
    }
    return json.dumps(report, indent=2)


def _pci_node(node: PciNode) -> dict[str, object]:
    return {
        "bus_id": node.bus_id,
        "parent": node.parent,
        "class": f"0x{node.pci_class:06x}" if node.pci_class else None,
        "generation": node.link.generation or None,
        "width": node.link.width or None,
        "gigabytes_per_second": node.link.gigabytes_per_second,
    }


def _gpu(machine: Machine, gpu: Gpu, nic: tuple[str, Path] | None) -> dict[str, object]:
    return {
        "bus_id": gpu.bus_id,
        "numa_node": machine.numa_node_of(gpu).id,
        "name": gpu.name or None,
        "sm": gpu.sm or None,
        "uuid": gpu.uuid or None,
        "cuda_index": gpu.cuda_index,
        "nvlinks": [asdict(link) | {"target": link.target or None} for link in gpu.nvlinks],
        "nic": {"name": nic[0], "path": asdict(nic[1])} if nic else None,
    }


def _nic(machine: Machine, nic: Nic) -> dict[str, object]:
    return {
        "bus_id": nic.bus_id,
        "numa_node": machine.numa_node_of(nic).id,
        "name": nic.name or None,
        "rdma": nic.is_rdma,
        "port": nic.port or None,
        "megabits_per_second": nic.megabits_per_second or None,
    }
