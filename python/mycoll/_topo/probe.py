"""Gets machines from the engine, which probes this one and reads topology files."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mycoll._topo.model import Machine, TopologyError, printable
from mycoll._torch import loader


def this_machine() -> Machine:
    """Returns the probed machine, merged with its topology file if it has one."""
    return _machine_from(loader.load().this_host)


def read_file(path: str | Path) -> Machine:
    return _machine_from(loader.load().read_topology_file, os.fsencode(path))


def from_xml(text: str | bytes, file: str = "<text>") -> Machine:
    return _machine_from(loader.load().parse_topology, text, file)


def with_cuda_indices(machine: Machine, indices: Mapping[str, int]) -> Machine:
    """Returns `machine` with each GPU's `cuda_index` set from `indices`, keyed by bus id."""
    return Machine.of(machine.inventory.with_cuda_indices(indices))


def _machine_from(read: Callable[..., Any], *arguments: object) -> Machine:
    try:
        inventory = read(*arguments)
    except ValueError as error:
        raise TopologyError(printable(error.args[0])) from None
    return Machine.of(inventory)
