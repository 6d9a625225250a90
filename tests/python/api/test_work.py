"""Asynchronous calls: handles, futures, and the order of things."""

import gc
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from reference import assert_equal
from scenario import COLLECTIVES, Run, Scenario
from waiting import wait_until


def test_many_calls_in_flight_and_waited_for_in_reverse(rank):
    tensors = [torch.full((1 + 977 * i,), float(i), device=rank.device) for i in range(30)]
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    for work in reversed(works):
        work.wait()
    assert [t.unique().tolist() for t in tensors] == [[i * rank.size] for i in range(30)]


def test_blocking_calls_queue_behind_async_ones(rank):
    first, second = torch.ones(2_000_000, device=rank.device), rank.tensor([2.0])
    work = dist.all_reduce(first, async_op=True)
    dist.all_reduce(second)
    work.wait()
    assert (first.unique().tolist(), second.item()) == ([rank.size], 2 * rank.size)


@pytest.mark.parametrize("last_is_async", [False, True])
def test_calls_on_one_view_see_each_others_results(rank, last_is_async):
    view = torch.full((500, 400), rank.index + 1.0, device=rank.device).t()
    works = [dist.all_reduce(view, async_op=True), dist.broadcast(view, 0, async_op=True)]
    works.append(dist.all_reduce(view, async_op=last_is_async))
    for work in filter(None, works):
        work.wait()
    assert view.unique().tolist() == [rank.size * sum(range(rank.size + 1))]


@pytest.mark.parametrize("handle", ["polled", "dropped"])
def test_each_call_completes_without_being_waited_for(rank, handle):
    for seed, collective in enumerate(COLLECTIVES):
        scenario = Scenario(collective, count=40_000, stride=1 + seed % 2, is_async=True, seed=seed)
        run = Run(scenario, rank, None)
        if handle == "polled":
            for work in run.start():
                wait_until(work.is_completed)
        else:
            run.start()
            # Calls finish in order, so waiting for a later call also covers the dropped one.
            Scenario(collective, is_async=True).check(rank)
        run.verify()


def test_futures_hold_the_outputs(rank):
    tensor = rank.tensor([1.0, 2.0])
    future = dist.all_reduce(tensor, async_op=True).get_future()
    halved = future.then(lambda done: done.value()[0] / rank.size)
    assert halved.wait().tolist() == [1, 2]
    assert future.value()[0].data_ptr() == tensor.data_ptr()

    outputs = [rank.tensor([-1]) for _ in range(rank.size)]
    work = dist.all_gather(outputs, rank.tensor([rank.index]), async_op=True)
    work.wait()
    assert torch.cat(work.get_future().value()).tolist() == list(range(rank.size))


def test_a_callback_may_wait_for_another_collective(rank):
    def reduce_again(done):
        return dist.all_reduce(done.value()[0], async_op=True).get_future().wait()[0]

    future = dist.all_reduce(rank.tensor([1.0]), async_op=True).get_future()
    assert future.then(reduce_again).wait().item() == rank.size**2


def test_dropped_handles_and_inputs(rank):
    outputs = [torch.zeros(100_000, device=rank.device) for _ in range(rank.size)]
    dist.all_gather(outputs, torch.full_like(outputs[0], rank.index), async_op=True)
    gc.collect()
    scribbles = [torch.full_like(outputs[0], -1) for _ in range(4)]
    dist.barrier()
    assert [output.unique().tolist() for output in outputs] == [[i] for i in range(rank.size)]
    assert_equal(torch.stack(scribbles).unique(), rank.tensor([-1.0]))


@pytest.mark.ranks(2)
@pytest.mark.parametrize("is_async", [False, True])
def test_no_rank_leaves_a_barrier_before_the_last_enters(rank, is_async):
    time.sleep(0.05 * (rank.index == rank.size - 1))
    entered = torch.tensor(time.monotonic(), dtype=torch.float64)
    if work := dist.barrier(async_op=is_async):
        work.wait()
    left = time.monotonic()
    dist.all_reduce(entered, dist.ReduceOp.MAX)
    assert left >= entered.item()


@pytest.mark.ranks(2, 2)
def test_a_wait_that_times_out_leaves_the_call_running(rank):
    tensor, side = rank.tensor([1.0]), rank.group()
    dist.all_reduce(rank.tensor([0.0]))
    if rank.index == 1:
        dist.all_reduce(torch.zeros(1), group=side)
    work = dist.all_reduce(tensor, async_op=True)
    if rank.index == 0:
        with pytest.raises(dist.DistBackendError, match="timed out after 20 ms"):
            work.wait(timedelta(milliseconds=20))
        dist.all_reduce(torch.zeros(1), group=side)
    work.wait()
    assert tensor.item() == 2


@pytest.mark.ranks(2, 4)
def test_a_background_thread_runs_cpu_collectives_meanwhile(rank):
    group = None if rank.device.type == "cuda" else rank.group()
    sums = []
    dist.all_reduce(rank.tensor([0.0]))

    def background():
        for step in range(50):
            tensor = torch.tensor([step])
            dist.all_reduce(tensor, group=group)
            sums.append(tensor.item())

    thread = threading.Thread(target=background)
    thread.start()
    tensor = rank.tensor([1.0])
    for _ in range(50):
        dist.all_reduce(tensor, dist.ReduceOp.AVG)
        dist.barrier()
    thread.join()
    assert (tensor.item(), sums) == (1, [step * rank.size for step in range(50)])
