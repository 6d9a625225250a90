"""Calls that cannot finish end in an error that names a rank."""

import os
import signal
import threading
import time
from contextlib import contextmanager
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import mycoll
from scenario import Scenario
from waiting import assert_fails

pytestmark = pytest.mark.ranks(2, 3)


def call(rank, number):
    return f"{'CUDA ' * (rank.device.type == 'cuda')}call {number}"


@pytest.mark.parametrize(
    ("count", "dtype", "op", "odd_call"),
    [
        (1001, torch.float32, "SUM", r"all_reduce\(SUM\) of 1001 float32"),
        (5_000_000, torch.float32, "SUM", r"all_reduce\(SUM\) of 5000000 float32"),
        (1000, torch.int32, "SUM", r"all_reduce\(SUM\) of 1000 int32"),
        (1000, torch.float32, "MAX", r"all_reduce\(MAX\) of 1000 float32"),
    ],
)
def test_ranks_that_disagree(rank, count, dtype, op, odd_call):
    if rank.index != 1:
        count, dtype, op = 1000, torch.float32, "SUM"
    tensor = torch.ones(count, dtype=dtype, device=rank.device)
    others = "rank 0" if rank.size == 2 else "ranks 0, 2"
    message = (
        f"ranks disagree on {call(rank, 2)}: "
        rf"(?=.*rank 1: {odd_call})(?=.*{others}: all_reduce\(SUM\) of 1000 float32)"
    )
    with rank.doomed_group() as group:
        assert_fails(
            rank, group, message, lambda: dist.all_reduce(tensor, getattr(dist.ReduceOp, op), group)
        )
        assert mycoll.missing_ranks(group) == []
    Scenario("all_reduce").check(rank)


def test_ranks_that_disagree_and_all_only_listen(rank):
    with rank.doomed_group() as group:
        assert_fails(
            rank,
            group,
            f"ranks disagree on {call(rank, 2)}: rank .: broadcast of 1 float32 with root",
            lambda: dist.broadcast(rank.tensor([1.0]), rank.neighbour(1), group),
        )


def test_a_pair_that_disagrees_on_one_part(rank):
    sent = [
        torch.ones(5 + (rank.index == 1 and to == 0), device=rank.device) for to in range(rank.size)
    ]
    received = [torch.ones(5, device=rank.device) for _ in sent]
    message = "rank 1: all_to_all of 6 float32 in a part for which rank 0 expects 5"
    with rank.doomed_group() as group:
        assert_fails(rank, group, message, lambda: dist.all_to_all(received, sent, group))


@pytest.mark.parametrize("count", [99, 101, 5_000_000])
def test_a_message_of_another_size_than_expected(rank, count):
    tensor = torch.ones(count if rank.index == 0 else 100, device=rank.device)
    exchange = [dist.send, dist.recv, lambda *_: None][rank.index]
    message = f"disagree(?=.* {count} float32)(?=.* 100)"
    with rank.doomed_group() as group:
        assert_fails(rank, group, message, lambda: exchange(tensor, 1 - rank.index, group))


@pytest.mark.device("cuda")
@pytest.mark.parametrize("exchange", ["send", "recv"])
def test_small_messages_that_the_peer_never_matches(rank, exchange):
    def thrice():  # A link holds two messages, so the third send must wait.
        for _ in range(3):
            getattr(dist, exchange)(rank.tensor([0]), 1, group)

    with rank.doomed_group() as group:
        group._get_backend(rank.device)._set_timeout(timedelta(seconds=0.3))
        if rank.index == 0:
            assert_fails(rank, group, "timeout of 0.3 s waiting for rank 1 in .*message", thrice)


@pytest.mark.parametrize("is_first_call", [False, True])
def test_a_rank_that_skips_a_call_and_goes_on_to_a_barrier(rank, is_first_call):
    group = rank.new_group(env={"MYCOLL_ASYNC_ERROR_HANDLING": "0"})
    if not is_first_call:
        dist.all_reduce(rank.tensor([0.0]), group=group)
    dist.barrier()
    skip = (lambda: dist.barrier(group)) if rank.index == 1 else (lambda: None)
    assert_fails(rank, group, "ranks disagree on (?=.*rank 1: [^;]*barrier)(?=.*all_reduce)", skip)
    dist.barrier()
    dist.destroy_process_group(group)


def test_a_rank_that_never_calls(rank):
    message = (
        f"timeout of 0.3 s waiting for rank 1 in {call(rank, 2)}, .* Rank 1 \\(pid \\d+ on .*\\) "
        f"has not made that call, and its last call was {call(rank, 1)}, all_reduce"
    )
    with rank.doomed_group() as group:
        group._get_backend(rank.device)._set_timeout(timedelta(seconds=0.3))
        if rank.index != 1:
            assert_fails(rank, group, message, lambda: None)
            assert mycoll.missing_ranks(group) == [1]


@pytest.mark.device("cuda")
def test_a_rank_whose_gpu_never_gets_to_the_call(rank):
    tensor = rank.tensor([1.0])
    with rank.doomed_group() as group:
        group._get_backend(rank.device)._set_timeout(timedelta(seconds=0.3))
        if rank.index == 1:
            torch.cuda._sleep(4_000_000_000)
        message = "waiting for rank 1 in CUDA call 2, .* has enqueued that call, but the GPU is not"
        assert_fails(rank, group, message, lambda: dist.all_reduce(tensor, group=group))


def test_a_slow_rank_is_no_fault(rank):
    with rank.doomed_group() as group:
        time.sleep(0.9 * (rank.index == 1))
        Scenario("all_reduce").check(rank, group)
        dist.barrier(group)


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


@pytest.mark.device("cuda")
def test_work_whose_kernel_gave_up_does_not_pass_for_good(rank):
    with rank.doomed_group() as group:
        work = dist.all_reduce(rank.tensor([1.0] * (1 + rank.index)), group=group, async_op=True)
        torch.cuda.synchronize()
        with pytest.raises(dist.DistBackendError, match="ranks disagree"):
            work.wait()


@contextmanager
def sigint_handler(handler):
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def wait_for_future(rank, group):
    future = dist.all_reduce(rank.tensor([1.0]), group=group, async_op=True).get_future()
    future.wait()[0].item()


def wait_in_call(rank, group):
    tensor = rank.tensor([1.0])
    dist.all_reduce(tensor, group=group)
    tensor.item()


def press_ctrl_c_soon():
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()


@pytest.mark.ranks(2, 2)
@pytest.mark.parametrize("wait", [wait_in_call, wait_for_future])
def test_ctrl_c_ends_a_wait(rank, wait):
    def wait_until_interrupted():
        press_ctrl_c_soon()
        try:
            wait(rank, group)
        finally:
            time.sleep(0)  # Python raises a pending KeyboardInterrupt here at the latest.

    # Setting the handler after the group is made removes mycoll's, which must come back.
    with rank.doomed_group() as group, sigint_handler(signal.default_int_handler):
        if rank.index == 0:
            with pytest.raises(KeyboardInterrupt):
                wait_until_interrupted()
        dist.barrier()
        assert_fails(rank, group, "rank 0 was interrupted", lambda: None)


@pytest.mark.ranks(2, 2)
def test_a_program_with_its_own_handler_goes_on_after_ctrl_c(rank):
    presses = []
    with sigint_handler(lambda *_: presses.append(1)), rank.doomed_group() as group:
        if rank.index == 0:
            press_ctrl_c_soon()
        time.sleep(1.2 * rank.index)
        Scenario("all_reduce").check(rank, group)
        assert len(presses) == 1 - rank.index


@pytest.mark.device("cpu")
@pytest.mark.parametrize("culprit", [0, 1])
@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ({"MYCOLL_ALGO": "rung"}, "MYCOLL_ALGO is 'rung', but must be"),
        ({"MYCOLL_TOPO_FILE": "/no/such.xml"}, "/no/such.xml"),
        ({"MYCOLL_TOPO_FILE": "/no/b\udcf6x.xml"}, "/no/b.x.xml: No such file"),
    ],
)
def test_a_rank_that_fails_to_start_tells_the_others_why(rank, culprit, setting, reason):
    is_culprit = rank.index == culprit
    with pytest.raises(Exception, match=reason) as failure:
        rank.new_group(env=setting if is_culprit else None)
    assert isinstance(failure.value, dist.DistBackendError) != is_culprit
    assert is_culprit or f"rank {culprit}: " in str(failure.value)
