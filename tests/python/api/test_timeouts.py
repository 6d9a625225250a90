"""The timeouts of single calls, and when messages can time out at all."""

import time
from contextlib import contextmanager
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch._C._distributed_c10d import ErrorType

from waiting import wait_until

pytestmark = pytest.mark.ranks(2, 2)

SHORT, LONG = timedelta(seconds=0.2), timedelta(seconds=60)
LARGE = 2_000_000  # Too many elements for the link's buffers, so that a send waits for its receive.


@contextmanager
def impatient_group(rank):
    with rank.doomed_group() as group:
        dist.barrier(group)
        dist.barrier()
        group._get_backend(rank.device)._set_timeout(SHORT)
        yield group


def outlast_the_timeout(rank):
    time.sleep(3 * SHORT.total_seconds() * rank.index)


def all_reduce_within(timeout, tensor, group):
    options = dist.AllreduceOptions()
    options.timeout = timeout
    group.allreduce([tensor], options).wait()


def barrier_within(timeout, tensor, group):
    options = dist.BarrierOptions()
    options.timeout, options.asyncOp = timeout, False
    if work := group.barrier(options):
        work.wait()


@pytest.mark.parametrize("call", [all_reduce_within, barrier_within])
def test_a_longer_timeout_replaces_the_groups(rank, call):
    with impatient_group(rank) as group:
        outlast_the_timeout(rank)
        call(LONG, tensor := rank.tensor([1.0]), group)
        assert tensor.item() == (2 if call is all_reduce_within else 1)
        assert group._get_backend(rank.device).get_error() == ErrorType.SUCCESS


@pytest.mark.device("cpu")
@pytest.mark.parametrize("call", [all_reduce_within, barrier_within])
def test_a_shorter_timeout_replaces_the_groups_and_names_the_rank(rank, call):
    with rank.doomed_group() as group:
        if rank.index == 0:
            with pytest.raises(dist.DistBackendError, match=r"of 0\.2 s waiting for rank 1"):
                call(SHORT, rank.tensor([1.0]), group)
        backend = group._get_backend(rank.device)
        wait_until(lambda: backend.get_error() == ErrorType.TIMEOUT)


def test_a_shorter_timeout_ends_an_async_call(rank):
    options = dist.AllreduceOptions()
    options.timeout = SHORT
    with rank.doomed_group() as group:
        if rank.index == 0:
            group.allreduce([rank.tensor([1.0])], options)
        wait_until(lambda: group._get_backend(rank.device).get_error() == ErrorType.TIMEOUT)
        with pytest.raises(dist.DistBackendError, match=r"of 0\.2 s waiting for rank 1"):
            dist.all_reduce(rank.tensor([1.0]), group=group)


def test_a_longer_wait_replaces_the_groups_timeout(rank):
    with impatient_group(rank) as group:
        outlast_the_timeout(rank)
        dist.all_reduce(tensor := rank.tensor([1.0]), group=group, async_op=True).wait(LONG)
        assert tensor.item() == 2


def test_an_ephemeral_timeout_lasts_for_one_call(rank):
    with impatient_group(rank) as group:
        backend = group._get_backend(rank.device)
        backend._add_ephemeral_timeout(LONG)
        assert backend.options._timeout == SHORT
        outlast_the_timeout(rank)
        dist.all_reduce(tensor := rank.tensor([1.0]), group=group)
        assert tensor.item() == 2
        if rank.index == 0:
            dist.all_reduce(tensor, group=group, async_op=True)
        began = time.monotonic()
        wait_until(lambda: backend.get_error() == ErrorType.TIMEOUT)
        assert time.monotonic() - began < LONG.total_seconds() / 2


@pytest.mark.parametrize("early", [dist.isend, dist.irecv])
def test_a_message_that_nobody_waits_for_does_not_time_out(rank, early):
    late = dist.irecv if early is dist.isend else dist.isend
    sender = 0 if early is dist.isend else 1
    tensor = torch.full((4 * LARGE,), rank.index, device=rank.device)
    with impatient_group(rank) as group:
        if rank.index == 0:
            work = early(tensor, 1, group)
            work.get_future_result()  # As the flight recorder does.
            wait_until(work.is_completed)
        else:
            outlast_the_timeout(rank)
            late(tensor, 0, group).wait(LONG)
        assert tensor.unique().tolist() == [sender]
        assert group._get_backend(rank.device).get_error() == ErrorType.SUCCESS


@pytest.mark.device("cuda")
@pytest.mark.parametrize("by_future", [False, True])
def test_a_cuda_message_times_out_once_a_stream_waits_for_it(rank, by_future):
    with impatient_group(rank) as group:
        if rank.index == 0:
            *_, last = [dist.irecv(rank.tensor([0]), 1, group) for _ in range(2)]
            (last.get_future() if by_future else last).wait()
        wait_until(lambda: group._get_backend(rank.device).get_error() == ErrorType.TIMEOUT)


@pytest.mark.device("cpu")
@pytest.mark.parametrize("exchange", [dist.isend, dist.irecv])
@pytest.mark.parametrize("by_future", [False, True])
def test_waiting_for_the_last_of_several_messages_times_out(rank, exchange, by_future):
    with impatient_group(rank) as group:
        if rank.index == 0:
            *_, last = [exchange(torch.zeros(LARGE), 1, group, tag) for tag in range(3)]
            with pytest.raises(RuntimeError, match=r"of 0\.2 s waiting for rank 1 in a message"):
                (last.get_future() if by_future else last).wait()


@pytest.mark.device("cpu")
def test_destroying_does_not_wait_for_sends_that_have_no_receive(rank):
    group, peer = rank.new_group(), 1 - rank.index
    works = [dist.isend(torch.zeros(count), peer, group) for count in (LARGE, 0, LARGE + 1)]
    dist.barrier()
    began = time.monotonic()
    dist.destroy_process_group(group)
    assert time.monotonic() - began < 30
    assert all(work.is_completed() for work in works)
