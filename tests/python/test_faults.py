"""Calls that cannot finish end in an error that names a rank."""

import threading
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from scenario import Scenario

pytestmark = pytest.mark.ranks(2, 3)


def assert_fails(rank, group, message, call):
    """A CUDA call only fails on the GPU, so its error comes with the next one."""

    def call_and_go_on():
        call()
        for _ in range(2):
            dist.all_reduce(rank.tensor([0.0]), group=group)
            if rank.device.type == "cuda":
                torch.cuda.synchronize()

    with pytest.raises(dist.DistBackendError, match=message):
        call_and_go_on()


@pytest.mark.parametrize(
    ("count", "dtype", "op", "message"),
    [
        (1001, torch.float32, "SUM", r"rank 1 is in call 2, all_reduce\(SUM\) of 1001 float32"),
        (5_000_000, torch.float32, "SUM", "rank 1 is in .* of 5000000 float32"),
        (1000, torch.int32, "SUM", "rank 1 is in .* of 1000 int32"),
        (1000, torch.float32, "MAX", r"rank 1 is in call 2, all_reduce\(MAX\)"),
    ],
)
def test_ranks_that_disagree(rank, count, dtype, op, message):
    if rank.index != 1:
        count, dtype, op = 1000, torch.float32, "SUM"
    tensor = torch.ones(count, dtype=dtype, device=rank.device)
    with rank.doomed_group() as group:
        assert_fails(
            rank, group, message, lambda: dist.all_reduce(tensor, getattr(dist.ReduceOp, op), group)
        )
    Scenario("all_reduce").check(rank)


def test_ranks_that_disagree_and_all_only_listen(rank):
    with rank.doomed_group() as group:
        assert_fails(
            rank,
            group,
            "ranks disagree: .* broadcast of float32 with root",
            lambda: dist.broadcast(rank.tensor([1.0]), rank.neighbour(1), group),
        )


def test_a_rank_that_never_calls(rank):
    with rank.doomed_group() as group:
        group._get_backend(rank.device)._set_timeout(timedelta(seconds=0.3))
        if rank.index != 1:
            assert_fails(rank, group, "timeout of 0.3 s waiting for rank 1 in call 2", lambda: None)


def test_a_rank_that_left(rank):
    with rank.doomed_group() as group:
        if rank.index == 1:
            group.shutdown()
        else:
            assert_fails(rank, group, "rank 1 left the group while rank . waited", lambda: None)


def test_abort_ends_every_ranks_wait(rank):
    with rank.doomed_group() as group:
        if rank.index == 0:
            threading.Timer(0.2, group.abort).start()
        if rank.index != 1:
            assert_fails(rank, group, "rank 0 aborted the group", lambda: None)
    Scenario("all_reduce").check(rank)


@pytest.mark.device("cpu")
def test_futures_carry_the_error(rank):
    with rank.doomed_group() as group:
        if rank.index == 0:
            future = dist.all_reduce(torch.ones(1), group=group, async_op=True).get_future()
            group.abort()
            with pytest.raises(dist.DistBackendError, match="rank 0 aborted"):
                future.wait()
