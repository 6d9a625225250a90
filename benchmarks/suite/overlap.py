"""How much matrix products slow down beside an async all_gather, as in FSDP."""

import statistics
from collections.abc import Mapping

import torch
import torch.distributed as dist

from mycoll._cli.bench import command
from mycoll._cli.bench.cases import all_gather_single
from suite.harness import Harness
from tune import group_for

SIZE = 256 << 20
ROUNDS = 15
# Matrix products in a row, as in a model's layers. With only one, the all_gather would just wait
# for it instead of overlapping.
PRODUCTS = 8


def measure(harness: Harness) -> None:
    groups = {
        "alone": None,
        "stream-ordered": group_for("MYCOLL_EXECUTOR=overlap"),
    } | harness.groups
    times = times_beside_all_gather(groups, harness.device)
    for which, subject in enumerate(["products beside an all_gather", "products and all_gather"]):
        harness.recorder.add(subject, {name: times[name][which] for name in groups}, SIZE)


def times_beside_all_gather(
    groups: Mapping[str, dist.ProcessGroup | None], device: torch.device
) -> dict[str, list[float]]:
    """Returns each group's microseconds until the products have ended, and the all_gather too.

    A group of None makes no all_gather.
    """
    matrix = torch.randn(4096, 4096, dtype=torch.bfloat16, device=device)
    ranks = dist.get_world_size()
    gathered = torch.zeros(SIZE - SIZE % (16 * ranks), dtype=torch.uint8, device=device)
    own = gathered.chunk(ranks)[dist.get_rank()]
    computes = dist.get_rank() == 0 or not command.shares_a_gpu()

    def one_round(group: dist.ProcessGroup | None) -> tuple[float, float]:
        start, multiplied, done = (torch.cuda.Event(enable_timing=True) for _ in range(3))
        torch.cuda.synchronize()
        dist.barrier()
        torch.cuda._sleep(10_000_000)  # Stalls the GPU until the host has enqueued the round.
        dist.all_reduce(matrix[0, :8].clone())  # Lines up the ranks' GPUs before timing.
        start.record()
        work = group and all_gather_single(gathered, own, group=group, async_op=True)
        for _ in range(PRODUCTS * computes):
            torch.mm(matrix, matrix)
        multiplied.record()
        if work:
            work.wait()
        done.record()
        done.synchronize()
        return start.elapsed_time(multiplied) * 1e3, start.elapsed_time(done) * 1e3

    rounds = [{name: one_round(group) for name, group in groups.items()} for _ in range(ROUNDS)]
    return {
        name: [statistics.median(one[name][which] for one in rounds) for which in (0, 1)]
        for name in groups
    }
