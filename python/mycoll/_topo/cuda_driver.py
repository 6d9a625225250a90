"""Asks the CUDA driver which GPUs are visible, and under which device indices.

Asking initialises CUDA, which breaks it in processes forked later, so only the command line does.
"""

import ctypes
from collections.abc import Mapping
from dataclasses import replace

from mycoll._topo.driver import Library
from mycoll._topo.model import (
    UNKNOWN_NUMA_ID,
    Gpu,
    Machine,
    NumaNode,
    PciNode,
    default_numa_id,
    parse_bus_id,
)

LIBRARY = "libcuda.so.1"


def visible_gpus(cuda: Library | None = None) -> dict[str, int]:
    """Returns CUDA's device index for each visible GPU, by bus id.

    MIG instances share the bus id of their GPU, which gets the lowest of their indices.
    """
    cuda = cuda or Library.load(LIBRARY)
    if not cuda.call("cuInit", 0):
        return {}
    indices: dict[str, int] = {}
    for index in range(cuda.integer("cuDeviceGetCount")):
        device, text = ctypes.c_int(), ctypes.create_string_buffer(32)
        if (
            cuda.call("cuDeviceGet", ctypes.pointer(device), index)
            and cuda.call("cuDeviceGetPCIBusId", text, len(text), device)
            and (bus_id := parse_bus_id(text.value.decode(errors="replace")))
        ):
            indices.setdefault(bus_id, index)
    return indices


def with_cuda_indices(machine: Machine, indices: Mapping[str, int]) -> Machine:
    """Returns `machine` with each GPU's `cuda_index` set from `indices`, which is keyed by bus id.

    GPUs that only CUDA knows are added, as in a sandbox with neither sysfs nor NVML.
    """
    gpus = {bus_id: Gpu(bus_id) for bus_id in indices} | {gpu.bus_id: gpu for gpu in machine.gpus}
    numa_id = default_numa_id(machine.numa_nodes.values())
    pci_nodes = {bus_id: PciNode(bus_id, numa_id) for bus_id in indices}
    numa_nodes = {UNKNOWN_NUMA_ID: NumaNode(UNKNOWN_NUMA_ID), **machine.numa_nodes}
    return Machine.assemble(
        numa_nodes.values(),
        {**pci_nodes, **machine.pci_nodes}.values(),
        [replace(gpu, cuda_index=indices.get(bus_id)) for bus_id, gpu in gpus.items()],
        machine.nics,
        file=machine.file,
        is_probed=machine.is_probed,
    ).pruned()
