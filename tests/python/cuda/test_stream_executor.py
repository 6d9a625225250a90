"""The stream-ordered executor. With time-sliced ranks, the other CUDA tests use it too."""

import itertools
import threading
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from scenario import COLLECTIVES, REDUCTIONS, Scenario
from waiting import assert_fails

pytestmark = [pytest.mark.device("cuda"), pytest.mark.one_host, pytest.mark.ranks(2, 4)]

STREAM = {"MYCOLL_EXECUTOR": "stream"}


def calls_in_stream(rank, group):
    return group._get_backend(rank.device)._stream_ordered_calls()


@pytest.mark.parametrize("algorithm", ["oneshot", "twoshot", "ring", "tree"])
def test_every_collective(rank, algorithm):
    settings = STREAM | {"MYCOLL_ALGO": algorithm}
    with rank.passing_group(settings, stream_staging_bytes=64 << 10) as group:
        for seed, (name, count) in enumerate(itertools.product(COLLECTIVES, [3, 50_001])):
            options = {"offset": seed % 2, "is_async": seed % 3 > 0, "seed": seed}
            Scenario(name, torch.bfloat16, count, **options).check(rank, group)
        for name, op in zip(REDUCTIONS, itertools.cycle(["AVG", "PREMUL_SUM"])):
            Scenario(name, torch.float16, 30_001, op).check(rank, group)
        assert calls_in_stream(rank, group) == 2 * (len(COLLECTIVES) - 2) + len(REDUCTIONS)


def test_it_is_picked_for_time_sliced_ranks(rank):
    for executor, sizes in ("auto", []), ("overlap", [4 << 20]), ("fused", []):
        with rank.passing_group({"MYCOLL_EXECUTOR": executor}) as group:
            for count in 1000, 1 << 20, 1000:
                Scenario("all_reduce", count=count, is_async=rank.index == 0).check(rank, group)
            expected = 3 if rank.is_time_sliced and executor != "fused" else len(sizes)
            assert calls_in_stream(rank, group) == expected


def test_replays_between_eager_calls(rank):
    small, large = (torch.zeros(count, device=rank.device) for count in (10, 5_000_000))
    with rank.passing_group(STREAM) as group:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            dist.all_reduce(small, group=group)
            dist.all_reduce(large, group=group, async_op=True).wait()
        for step in range(5):
            small.fill_(step)
            large.fill_(step + rank.index)
            graph.replay()
            for _ in range(step % 2):
                dist.all_reduce(small, dist.ReduceOp.MAX, group)
            assert small.unique().tolist() == [step * rank.size]
            assert large.unique().tolist() == [step * rank.size + sum(range(rank.size))]
        del graph


def test_abort_ends_a_queue_of_waits_and_replays(rank):
    tensor = torch.ones(1000, device=rank.device)
    with rank.doomed_group(STREAM) as group:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            dist.all_reduce(tensor, group=group)
        dist.barrier()
        if rank.index == 0:
            threading.Timer(0.3, group.abort).start()
        if rank.index != 1:
            works = [dist.all_reduce(tensor, group=group, async_op=True) for _ in range(10)]
            for _ in range(10):
                graph.replay()
            torch.cuda.synchronize()
            with pytest.raises(dist.DistBackendError, match="rank 0 aborted the group"):
                works[0].wait()
        del graph
    Scenario("all_reduce").check(rank)


def test_a_disagreement_stops_the_stream(rank):
    tensor = torch.ones(1000 + (rank.index == 1), device=rank.device)
    with rank.doomed_group(STREAM) as group:
        work = dist.all_reduce(tensor, group=group, async_op=True)
        torch.cuda.synchronize()
        with pytest.raises(dist.DistBackendError, match=r"rank 1: all_reduce\(SUM\) of 1001"):
            work.wait()


def test_a_timeout_names_the_absent_rank(rank):
    with rank.doomed_group(STREAM) as group:
        group._get_backend(rank.device)._set_timeout(timedelta(seconds=0.3))
        if rank.index != 1:
            assert_fails(rank, group, "0.3 s waiting for rank 1 in CUDA call 2", lambda: None)
