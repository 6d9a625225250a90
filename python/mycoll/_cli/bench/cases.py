"""The collectives that can be timed: their buffers, their right answers and their traffic."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from mycoll._cli.bench import values, wire
from mycoll._cli.bench.values import Answer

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

    group: dist.ProcessGroup
    count: int  # Elements in the larger buffer.
    call: Callable[[], object]
    count_wrong: Callable[[], int]  # Valid after exactly one call.
    # Gives the next so many calls the first call's input. None if calls leave their input alone.
    refill: Callable[[int], None] | None = None


class Copies:
    """Copies of an input for calls that overwrite it, so that no copying has to be timed."""

    def __init__(self, make: Callable[[], Tensor]) -> None:
        self._make = make
        self.first = make()
        self._all = [self.first]
        self._turns = itertools.cycle([self.first])

    def take(self) -> Tensor:
        return next(self._turns)

    def refill(self, count: int) -> None:
        """Restores `count` copies. They keep their addresses, as CUDA graphs require."""
        original = self._make()
        self._all += [torch.empty_like(original) for _ in range(count - len(self._all))]
        for copy in self._all[:count]:
            copy.copy_(original)
        self._turns = itertools.cycle(self._all[:count])


def make_case(
    collective: str,
    size: int,
    dtype: torch.dtype,
    device: torch.device,
    group: dist.ProcessGroup,
    compression: str = "auto",
) -> Case:
    """`compression` is mycoll's mode between hosts, which decides how exact a sum must be."""
    rank, ranks = group.rank(), group.size()
    count = max(size // dtype.itemsize, 1)
    part = max(count // ranks, 1)
    if collective in ("all_gather", "reduce_scatter", "all_to_all"):
        count = part * ranks
    rounding: str | None = "narrow"  # Gloo and NCCL keep running sums in the tensor's type.
    if wire.is_mycoll(group):
        rounding = wire.lossy_mode_for(compression, collective, count * dtype.itemsize, dtype)

    def wrong_in_sum(result: Tensor, start: int = 0) -> int:
        return values.sum_of(ranks, dtype, start, rounding).count_wrong(result)

    def wrong_in_copy(result: Tensor, owner: int, start: int = 0) -> int:
        return Answer(values.period_of(owner, dtype, start)).count_wrong(result)

    def wrong_in_parts(result: Tensor, start: int = 0) -> int:
        parts = enumerate(result.split(part))
        return sum(wrong_in_copy(piece, owner, start) for owner, piece in parts)

    case = functools.partial(Case, group, count)
    period = values.period_of(rank, dtype).to(device)
    inputs = Copies(lambda: values.repeated(period, part if collective == "all_gather" else count))
    mine = inputs.first
    if collective == "all_reduce":
        return case(
            lambda: dist.all_reduce(inputs.take(), group=group),
            lambda: wrong_in_sum(mine),
            inputs.refill,
        )
    # Only the root is checked: Gloo leaves scratch values on the other ranks.
    if collective == "reduce":
        return case(
            lambda: dist.reduce(inputs.take(), 0, group=group),
            lambda: wrong_in_sum(mine) if rank == 0 else 0,
            inputs.refill,
        )
    if collective == "broadcast":
        return case(lambda: dist.broadcast(mine, 0, group=group), lambda: wrong_in_copy(mine, 0))

    length = part if collective == "reduce_scatter" else count
    out = torch.full((length,), 100, dtype=dtype, device=device)
    if collective == "reduce_scatter":
        return case(
            lambda: reduce_scatter_single(out, mine, group=group),
            lambda: wrong_in_sum(out, rank * part),
        )
    if collective == "all_gather":
        return case(lambda: all_gather_single(out, mine, group=group), lambda: wrong_in_parts(out))
    if collective == "all_to_all":
        return case(
            lambda: dist.all_to_all_single(out, mine, group=group),
            lambda: wrong_in_parts(out, rank * part),
        )

    def shift() -> None:
        send = dist.P2POp(dist.isend, mine, (rank + 1) % ranks, group)
        receive = dist.P2POp(dist.irecv, out, (rank - 1) % ranks, group)
        for work in dist.batch_isend_irecv([send, receive]):
            work.wait()

    return case(shift, lambda: wrong_in_copy(out, (rank - 1) % ranks))
