"""The collectives that can be timed: their buffers, their right answers and their traffic."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

# Renamed in torch 2.14, which warns about the old names.
all_gather_single = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
reduce_scatter_single = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor

# Bus bandwidth over algorithm bandwidth, for n ranks, as nccl-tests defines it.
BUS_FACTORS: dict[str, Callable[[int], float]] = {
    "all_reduce": lambda n: 2 * (n - 1) / n,
    "all_gather": lambda n: (n - 1) / n,
    "reduce_scatter": lambda n: (n - 1) / n,
    "all_to_all": lambda n: (n - 1) / n,
    "broadcast": lambda n: 1.0,
    "reduce": lambda n: 1.0,
    "sendrecv": lambda n: 1.0,
}


@dataclass
class Case:
    """One collective on prepared buffers: a way to call it, and a way to check its result."""

    count: int  # Elements in the larger buffer.
    call: Callable[[], object]
    count_wrong: Callable[[], int]  # Valid after exactly one call.


def make_case(
    collective: str, size: int, dtype: torch.dtype, device: torch.device, group: dist.ProcessGroup
) -> Case:
    rank, ranks = group.rank(), group.size()
    count = max(size // dtype.itemsize, 1)
    part = max(count // ranks, 1)
    if collective in ("all_gather", "reduce_scatter", "all_to_all"):
        count = part * ranks

    def data(owner: int, start: int = 0, length: int = count) -> Tensor:
        # Small whole numbers, so that any order of summation gives the exact sum.
        period = (torch.arange(start, start + 251, device=device) % 251 * (owner + 3)) % 13 - 6
        return period.to(dtype).repeat(length // 251 + 1)[:length]

    def total(start: int = 0, length: int = count) -> Tensor:
        result = data(0, start, length)
        for owner in range(1, ranks):
            result += data(owner, start, length)
        return result

    def case(call: Callable[[], object], output: Tensor, right: Callable[[], Tensor]) -> Case:
        return Case(count, call, lambda: int(torch.count_nonzero(output != right())))

    mine = data(rank, length=part if collective == "all_gather" else count)
    if collective == "all_reduce":
        return case(lambda: dist.all_reduce(mine, group=group), mine, total)
    if collective == "broadcast":
        return case(lambda: dist.broadcast(mine, 0, group=group), mine, lambda: data(0))
    # Only the root is checked: Gloo leaves scratch values on the other ranks.
    if collective == "reduce":
        right = total if rank == 0 else lambda: mine
        return case(lambda: dist.reduce(mine, 0, group=group), mine, right)

    length = part if collective == "reduce_scatter" else count
    out = torch.full((length,), 100, dtype=dtype, device=device)
    if collective == "reduce_scatter":
        return case(
            lambda: reduce_scatter_single(out, mine, group=group),
            out,
            lambda: total(rank * part, part),
        )
    if collective == "all_gather":
        return case(
            lambda: all_gather_single(out, mine, group=group),
            out,
            lambda: torch.cat([data(owner, 0, part) for owner in range(ranks)]),
        )
    if collective == "all_to_all":
        return case(
            lambda: dist.all_to_all_single(out, mine, group=group),
            out,
            lambda: torch.cat([data(owner, rank * part, part) for owner in range(ranks)]),
        )

    def shift() -> None:
        send = dist.P2POp(dist.isend, mine, (rank + 1) % ranks, group)
        receive = dist.P2POp(dist.irecv, out, (rank - 1) % ranks, group)
        for work in dist.batch_isend_irecv([send, receive]):
            work.wait()

    return case(shift, out, lambda: data((rank - 1) % ranks))
