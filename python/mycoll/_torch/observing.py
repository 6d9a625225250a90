"""Looks into a group. None of this is a collective: any rank may ask, at any time."""

from dataclasses import dataclass

import torch.distributed as dist

from mycoll._torch import loader

HISTORY_LENGTH = 64


@dataclass(frozen=True, kw_only=True)
class Call:
    """One of this rank's calls."""

    description: str
    """As in a report: "call 7, all_reduce(SUM) of 1000 float32"."""
    name: str
    """Such as "all_reduce" or "send"."""
    number: int | None
    """Its place among the collectives of its device. None for a message."""
    bytes: int
    """The larger of this rank's input and output."""
    began: float
    """As `time.time()` counts."""
    seconds: float | None
    """None unless it has succeeded, and for a CUDA call, whose end the host does not see."""


@dataclass(frozen=True, kw_only=True)
class Stats:
    """Totals since the group was made, or since `reset_stats`."""

    calls: int
    bytes: int
    seconds: float
    """How long this rank's CPU calls and kernels ran."""
    waited: float
    """For how many seconds they waited for other ranks."""
    straggler: int | None
    """The rank of the group that has waited least, and so is the one that the others wait for."""
    delay: float
    """How many seconds longer than the straggler any rank has waited."""


def history(group: dist.ProcessGroup | None = None) -> list[Call]:
    """This rank's last calls, the oldest first. They can still be read after a fault."""
    return [Call(**call) for call in loader.load().history(_backend_of(group), HISTORY_LENGTH)]


def stats(group: dist.ProcessGroup | None = None) -> Stats:
    """This rank's totals, and the group's straggler.

    Other ranks answer in the background. That takes about 0.1 s, or 1 s if one is stopped.
    """
    return Stats(**loader.load().stats(_backend_of(group)))


def reset_stats(group: dist.ProcessGroup | None = None) -> None:
    """Starts this rank's totals anew. For their waits to be comparable, all ranks must do so."""
    loader.load().reset_stats(_backend_of(group))


def missing_ranks(group: dist.ProcessGroup | None = None) -> list[int]:
    """The ranks of the group that its fault is blamed on, as `dist.shrink_group` takes them.

    The list is empty while the group works, and after a disagreement or an abort.
    """
    return list(loader.load().missing_ranks(_backend_of(group)))


def _backend_of(group: dist.ProcessGroup | None) -> object:
    if group is None:
        group = dist.distributed_c10d._get_default_group()
    if not isinstance(group, dist.ProcessGroup):
        raise ValueError(f"mycoll: {group!r} is not a process group of which this rank is a member")
    for device in group._device_types:
        backend = group._get_backend(device)
        backend = getattr(backend, "wrapped_pg", backend)  # With TORCH_DISTRIBUTED_DEBUG=DETAIL.
        if isinstance(backend, loader.load().Backend):
            return backend
    raise ValueError(f"mycoll: this group's backend is {group.name()}, not mycoll")
