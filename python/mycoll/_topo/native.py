"""Converts a `Machine` to the engine's C++ type."""

from typing import Any

from mycoll._topo.model import Device, Machine
from mycoll._torch import loader


def to_native(machine: Machine) -> Any:
    def place_of(device: Device) -> tuple[int, list[tuple[str, float]]]:
        uplinks = [(node.bus_id, node.link.gigabytes_per_second) for node in machine.chain(device)]
        return machine.numa_node_of(device).id, uplinks

    native = loader.load().Machine()
    native.cores = {node.id: node.cores for node in machine.numa_nodes.values()}
    for gpu in machine.gpus:
        each = gpu.gigabytes_per_nvlink
        direct = [(link.target, link.count * each) for link in gpu.nvlinks if not link.to_switch]
        switched = sum(link.count * each for link in gpu.nvlinks if link.to_switch)
        native.add_gpu(*place_of(gpu), direct, switched, gpu.sm)
    for nic in machine.nics:
        name = f"{nic.name}:{nic.port}" if nic.name and nic.is_rdma else nic.label
        native.add_nic(*place_of(nic), name, nic.megabits_per_second / 8000, nic.is_rdma)
    return native
