"""Public functions that inspect a group: call history, totals and the ranks lost in a fault.

None of them is a collective, so any rank may call them alone, at any time. Each takes a mycoll
process group, or None for the default group, and raises ValueError for any other group.
"""

from dataclasses import dataclass, field, fields

import torch.distributed as dist

from mycoll._torch import loader
from mycoll._torch.backends import communicator_of

HISTORY_LENGTH = 64


@dataclass(frozen=True, kw_only=True)
class Call:
    """One collective, send or receive that this rank made, as listed by `history`."""

    description: str
    """The call as error messages word it: "call 7, all_reduce(SUM) of 1000 float32"."""
    name: str
    """The operation, such as "all_reduce" or "send"."""
    number: int | None
    """The sequence number, counted separately for CPU and CUDA. None for a send or receive."""
    bytes: int
    """The size of this rank's input or output, whichever is larger."""
    began: float
    """When the call was made, in seconds since the epoch, like `time.time()`."""
    seconds: float | None
    """How long the call took.

    None if it is unfinished or failed, and for every CUDA call, whose end the host does not see.
    """


@dataclass(frozen=True, kw_only=True)
class Stats:
    """What `stats` returns: totals since the group was created, or since `reset_stats`."""

    calls: int
    """How many calls this rank made. CUDA graph replays are not counted."""
    bytes: int
    """The sum of `Call.bytes` over this rank's calls."""
    seconds: float
    """How long this rank's CPU calls and kernels ran, including their waits.

    A CUDA call of under 4 MiB adds only its waits, since timing it would slow it down.
    """
    waited: float
    """The seconds that this rank's CPU calls and kernels spent waiting for other ranks."""
    straggler: int | None
    """The group rank that has waited least, and so is the one that the others wait for.

    None if no rank can be named, as in a group of one or after a fault.
    """
    delay: float
    """The longest `waited` of any rank minus the straggler's, in seconds. 0 with no straggler."""
    compression: str = field(default="auto", repr=False)
    """This rank's current mode, from MYCOLL_COMPRESSION or `set_compression`."""
    network_bytes: int = field(default=0, repr=False)
    """The payload that this rank sent to other hosts, before compression.

    Running sums of 16- and 8-bit floats count as float32.
    """
    wire_bytes: int = field(default=0, repr=False)
    """The same payload after compression."""
    outages: int = field(default=0, repr=False)
    """How often this rank has found its link to a peer broken, and has then gone on."""

    def __repr__(self) -> str:
        """Leaves out the fields about the network if they have nothing to tell."""
        names = [one.name for one in fields(self) if one.repr]
        if self.network_bytes:
            names += ["compression", "network_bytes", "wire_bytes"]
        if self.outages:
            names.append("outages")
        return f"Stats({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


def history(group: dist.ProcessGroup | None = None) -> list[Call]:
    """Returns this rank's last 64 calls in `group`, oldest first. Also works after a fault."""
    return [Call(**call) for call in loader.load().history(communicator_of(group), HISTORY_LENGTH)]


def stats(group: dist.ProcessGroup | None = None) -> Stats:
    """Returns this rank's totals in `group`, and which rank is the group's straggler.

    The other ranks need not call it: their watchdog threads report how long they have waited.
    Collecting the answers blocks for about 0.1 s, or 1 s if a rank is stopped.
    """
    return Stats(**loader.load().stats(communicator_of(group)))


def reset_stats(group: dist.ProcessGroup | None = None) -> None:
    """Resets this rank's totals in `group` to zero.

    Call it on all ranks, or `stats` will find the straggler by comparing different periods.
    """
    loader.load().reset_stats(communicator_of(group))


def missing_ranks(group: dist.ProcessGroup | None = None) -> list[int]:
    """Returns the ranks that caused `group` to fail by exiting, hanging or being unreachable.

    They are ranks within the group, ready to pass to `dist.shrink_group`. The list is empty while
    the group works, and if it failed through mismatched calls or an abort. The world's list also
    has the ranks that have caused any of this rank's subgroups to fail. If `dist.shrink_group`
    raises because more ranks are lost, the list grows by those.
    """
    return list(loader.load().missing_ranks(communicator_of(group)))
