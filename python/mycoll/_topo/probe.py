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
from mycoll._topo.xml_document import MissingFileError
from mycoll._topo.xml_reader import read_file


@functools.cache
def this_machine() -> Machine:
    """Returns the probed machine, merged with MYCOLL_TOPO_FILE or NCCL_TOPO_FILE if one is set."""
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
    for variable in ("MYCOLL_TOPO_FILE", "NCCL_TOPO_FILE"):
        if path := os.environ.get(variable, "").strip():
            try:
                return read_file(path)
            except TopologyError as error:
                # Container images may set NCCL_TOPO_FILE without having the file, so a missing file
                # is only a warning for that variable.
                if variable == "MYCOLL_TOPO_FILE" or not isinstance(error, MissingFileError):
                    raise TopologyError(f"mycoll: {variable}: {error}") from None
                print(f"mycoll: ignoring {variable}: {error}", file=sys.stderr)
    return None
