"""Finds out how this machine is wired."""

import functools
import os
import sys
from dataclasses import replace
from pathlib import Path

from mycoll._topo import nvml
from mycoll._topo.driver import Library
from mycoll._topo.model import Gpu, Machine, PciNode, TopologyError
from mycoll._topo.overlay import overlay
from mycoll._topo.sysfs import Sysfs
from mycoll._topo.xml_reader import read_file
from mycoll._torch import loader

# NVIDIA's topology daemon writes this file in virtual machines, and NCCL reads it by default.
VIRTUAL_TOPOLOGY = Path("/var/run/nvidia-topologyd/virtualTopology.xml")


@functools.cache
def this_machine() -> Machine:
    """Returns the probed machine, merged with its topology file if it has one."""
    described = _configured_file()
    return overlay(described, probe()) if described else probe()


def probe(sysfs_root: Path = Path("/sys"), library: Library | None = None) -> Machine:
    """Reads the machine from sysfs and NVML, omitting what they lack. Does not initialise CUDA."""
    sysfs = Sysfs(sysfs_root)
    gpus = {bus_id: Gpu(bus_id) for bus_id in sysfs.find_gpus()}
    nics = sysfs.find_nics()
    pci_nodes = dict(sysfs.pci_nodes)
    for gpu, link in nvml.find_cards(library or Library.load(nvml.LIBRARY), gpus):
        gpus[gpu.bus_id] = gpu
        node = pci_nodes.get(gpu.bus_id, PciNode(gpu.bus_id, sysfs.default_numa_id))
        pci_nodes[gpu.bus_id] = replace(node, link=node.link.completed_by(link))
    return Machine.assemble(
        sysfs.numa_nodes.values(), pci_nodes.values(), gpus.values(), nics, is_probed=True
    ).pruned()


def _configured_file() -> Machine | None:
    find_variable = loader.load().find_variable
    if ours := find_variable("MYCOLL_TOPO_FILE")[0].strip():
        try:
            return read_file(ours)
        except TopologyError as error:
            raise TopologyError(f"mycoll: MYCOLL_TOPO_FILE: {error}") from None

    nccls, configuration = find_variable("NCCL_TOPO_FILE")
    if not nccls and not os.access(VIRTUAL_TOPOLOGY, os.F_OK):
        return None
    try:
        return read_file(nccls.strip() or str(VIRTUAL_TOPOLOGY))
    except TopologyError as error:
        # Images name files that they lack, and NCCL runs on all the same.
        source = "NCCL_TOPO_FILE" if nccls else "the default topology file"
        where = f" in {configuration}" if configuration else ""
        print(f"mycoll: ignoring {source}{where}: {error}", file=sys.stderr)
        return None
