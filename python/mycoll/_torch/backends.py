"""Finds the mycoll backend inside a process group."""

from typing import Any

import torch.distributed as dist

from mycoll._torch import loader


def backend_of(group: dist.ProcessGroup | None) -> Any:
    """Takes None for the default group. Raises ValueError if the group is not mycoll's."""
    if group is None:
        group = dist.distributed_c10d._get_default_group()
    if not isinstance(group, dist.ProcessGroup):
        raise ValueError(f"mycoll: {group!r} is not a process group of which this rank is a member")
    for device in group._device_types:
        backend = group._get_backend(device)
        # TORCH_DISTRIBUTED_DEBUG=DETAIL hides the backend inside a checking wrapper.
        backend = getattr(backend, "wrapped_pg", backend)
        if isinstance(backend, loader.load().Backend):
            return backend
    raise ValueError(f"mycoll: this group's backend is {group.name()}, not mycoll")
