"""Finds the parts of mycoll inside a process group."""

from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

from mycoll._torch import loader


def backend_of(group: dist.ProcessGroup | None) -> Any:
    """Takes None for the default group. Raises ValueError if the group is not mycoll's."""
    group = checked_group(group)
    for backend in _backends_of(group):
        if isinstance(backend, loader.load().Backend):
            return backend
    raise ValueError(f"mycoll: this group's backend is {group.name()}, not mycoll")


def communicator_of(group: dist.ProcessGroup | None) -> Any:
    """Like `backend_of`, but returns the engine's object, also for "nccl" on mycoll's library."""
    adapter, backends = loader.load(), list(_backends_of(checked_group(group)))
    # Where "cpu:gloo,cuda:nccl" has been taken over, the GPU's calls are the ones that matter.
    for backend in backends:
        if hasattr(backend, "_comm_ptr") and (ours := adapter.communicator_of(backend._comm_ptr())):
            return ours
    if checked_group(group).name() == "nccl":
        raise ValueError(
            "mycoll: this group's backend is nccl, not mycoll; "
            "under `mycoll run`, a group is mycoll's from its first collective on"
        )
    return adapter.communicator_of(backend_of(group))


def checked_group(group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    if group is None:
        group = dist.distributed_c10d._get_default_group()
    if not isinstance(group, dist.ProcessGroup):
        raise ValueError(f"mycoll: {group!r} is not a process group of which this rank is a member")
    return group


def _backends_of(group: dist.ProcessGroup) -> Iterator[Any]:
    for device in group._device_types:
        backend = group._get_backend(device)
        # TORCH_DISTRIBUTED_DEBUG=DETAIL hides the backend inside a checking wrapper.
        yield getattr(backend, "wrapped_pg", backend)
