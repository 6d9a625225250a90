"""What mycoll does to a call's data on its way between ranks."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist

import mycoll
from mycoll._torch.backends import backend_of

TRANSPORTS = "p2p", "shm", "ib", "tcp"
NETWORKS = {"tcp", "ib"}
LOSSY_MODES = "narrow", "int8", "int4"
LOSSY_FROM = 64 << 10


@dataclass(frozen=True)
class Traffic:
    """What all ranks together sent to other hosts in one call."""

    network_bytes: int  # Before coding.
    wire_bytes: int


def is_mycoll(group: dist.ProcessGroup) -> bool:
    return dist.get_backend(group) == "mycoll"


def lossy_mode_for(compression: str, collective: str, size: int, dtype: torch.dtype) -> str | None:
    """Returns `compression` if it is lossy and rounds such a sum on its way between hosts."""
    halves = torch.float16, torch.bfloat16
    is_touched = (
        compression in LOSSY_MODES
        and collective in ("all_reduce", "reduce_scatter")
        and dtype in (halves if compression == "narrow" else (*halves, torch.float32))
        and size >= LOSSY_FROM
    )
    return compression if is_touched else None


def transports_of(group: dist.ProcessGroup, device: torch.device) -> list[str]:
    """The transports that any rank's calls have used so far. All ranks must call it."""
    backend = backend_of(group)
    peers = set(range(group.size())) - {group.rank()}
    own = {backend._transport_to(peer, device.type == "cuda") for peer in peers}
    used = torch.tensor([name in own for name in TRANSPORTS])
    dist.all_reduce(used, dist.ReduceOp.MAX)
    return list(itertools.compress(TRANSPORTS, used.tolist()))


def may_compress(group: dist.ProcessGroup, device: torch.device) -> bool:
    """Whether the links that calls have used so far may code data. All ranks must call it."""
    through_host_memory = {"shm"} if device.type == "cuda" else set()
    coding = NETWORKS | through_host_memory
    return is_mycoll(group) and not coding.isdisjoint(transports_of(group, device))


def traffic_of(call: Callable[[], object], group: dist.ProcessGroup) -> Traffic:
    """Makes the call once, and counts its bytes. All ranks must call it."""
    dist.barrier()
    mycoll.reset_stats(group)
    call()
    dist.barrier()
    stats = mycoll.stats(group)
    totals = torch.tensor([stats.network_bytes, stats.wire_bytes])
    dist.all_reduce(totals)
    return Traffic(*totals.tolist())
