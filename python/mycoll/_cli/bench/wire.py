"""What mycoll does to a call's data on its way between ranks."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist

import mycoll
from mycoll._torch.backends import backend_of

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


def crosses_network(group: dist.ProcessGroup, device: torch.device) -> bool:
    """Whether any rank's calls so far have used a network. All ranks must call it."""
    return _any_rank_uses(NETWORKS, group, device)


def may_compress(group: dist.ProcessGroup, device: torch.device) -> bool:
    """Whether the links that calls have used so far may code data. All ranks must call it."""
    through_host_memory = {"shm"} if device.type == "cuda" else set()
    return is_mycoll(group) and _any_rank_uses(NETWORKS | through_host_memory, group, device)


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


def _any_rank_uses(transports: set[str], group: dist.ProcessGroup, device: torch.device) -> bool:
    backend = backend_of(group)
    peers = set(range(group.size())) - {group.rank()}
    used = {backend._transport_to(peer, device.type == "cuda") for peer in peers}
    answer = torch.tensor(bool(used & transports))
    dist.all_reduce(answer, dist.ReduceOp.MAX)
    return bool(answer)
