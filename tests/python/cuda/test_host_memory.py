"""The fused executor's links through host memory: multicast slots, and the throttle on writes."""

import itertools

import pytest
import torch
import torch.distributed as dist

from mycoll._cli.bench.cases import all_gather_single
from scenario import COLLECTIVES, Scenario

pytestmark = [pytest.mark.device("cuda"), pytest.mark.one_host, pytest.mark.ranks(2)]

# Few lanes with small slots, so that short tensors take many passes, and one writer at a time.
TUNING = {"pcie_lanes": 6, "pcie_slot_limit": 8192, "pcie_writer_rate": 10**6, "pcie_fence_ns": 0}


def through_host_memory(**settings):
    usual = {"MYCOLL_TRANSPORTS": "shm", "MYCOLL_EXECUTOR": "fused", "MYCOLL_PROTO": "simple"}
    return usual | settings


@pytest.mark.parametrize("algorithm", ["oneshot", "twoshot", "ring"])
def test_every_collective(rank, algorithm):
    dtypes = itertools.cycle([torch.float32, torch.int8, torch.bfloat16])
    with rank.passing_group(through_host_memory(MYCOLL_ALGO=algorithm), **TUNING) as group:
        for seed, (name, count) in enumerate(itertools.product(COLLECTIVES, [3, 100_003])):
            Scenario(name, next(dtypes), count, offset=seed % 2, seed=seed).check(rank, group)


@pytest.mark.parametrize("compression", ["off", "lossless"])
def test_a_slow_reader_sees_no_later_call(rank, compression):
    """One rank is late for each call, so that the others could run ahead and refill their slots."""
    settings = through_host_memory(MYCOLL_COMPRESSION=compression)
    results = []
    with rank.passing_group(settings, **TUNING) as group:
        for step, count in enumerate([12_288, 1, 36_864, 30_000, 12_288, 100_000] * 8):
            parts = torch.arange(count * rank.size, device=rank.device).view(-1, count) % 997 + step
            parts, mine = parts.float(), parts[rank.index].float()
            if step % rank.size == rank.index:
                torch.cuda._sleep(200_000)
            if step % 5 == 3:  # Uses only some of the links, so that their counters differ.
                dist.reduce(mine.clone(), step % rank.size, group=group)
            all_gather_single(gathered := torch.empty_like(parts).flatten(), mine, group=group)
            results.append((gathered, parts.flatten()))
            if step % 3 == 0:
                dist.all_reduce(mine, group=group)
                results.append((mine, parts.sum(0)))
        assert all(torch.equal(*pair) for pair in results)


def test_a_send_that_waits_for_its_receiver_holds_up_no_other_call(rank):
    with rank.passing_group(through_host_memory(), **TUNING) as group:
        dist.all_reduce(rank.tensor([0.0]), group=group)
        message = torch.full((1 << 24,), float(rank.index), device=rank.device)
        total = torch.ones(1 << 18, device=rank.device)
        sending = dist.isend(message, 1, group) if rank.index == 0 else None
        dist.all_reduce(total, group=group)
        assert total.min() == total.max() == rank.size
        if sending:
            sending.wait()
        elif rank.index == 1:
            dist.recv(message, 0, group)
            assert message.max() == 0
        torch.cuda.synchronize()
