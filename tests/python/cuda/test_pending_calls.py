"""A CUDA call that waits for its peer holds up no other kernel, thread or group.

Each test runs torch's kernels once beforehand, since loading a kernel waits for all that run.
"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import mycoll
from programs import assert_all_succeed, run_ranks
from scenario import COLLECTIVES, Scenario
from world import TIMEOUT

pytestmark = pytest.mark.device("cuda")

FUSED = {"MYCOLL_EXECUTOR": "fused"}
LARGE = 1 << 22


def bound_group(rank, env=FUSED):
    with mock.patch.dict(os.environ, env):
        return dist.new_group(timeout=TIMEOUT, device_id=rank.device)


@contextmanager
def bound_groups(rank, count, env=FUSED):
    groups = [bound_group(rank, env) for _ in range(count)]
    yield groups
    for group in groups:
        dist.destroy_process_group(group)


def holds(tensor, value):
    return bool((tensor.cpu() == value).all())


def meet_on_the_cpu():
    dist.all_reduce(torch.zeros(1))


@contextmanager
def pending_on_rank_0(rank, start):
    """Rank 0 calls `start` before the block and the others after it, so that its Work must wait."""
    works = start() if rank.index == 0 else []
    yield
    assert not any(work.is_completed() for work in works)
    meet_on_the_cpu()
    for work in works or start():
        work.wait()


@pytest.mark.ranks(2, 2)
def test_compute_and_collectives_pass_many_pending_receives(rank):
    # On a large GPU, these are more than torch's pool has streams.
    count = min(torch.cuda.get_device_properties().multi_processor_count // 3, 40)
    messages = [torch.full((LARGE // 4,), rank.index, device=rank.device) for _ in range(count)]
    matrix = torch.ones(2048, 2048, dtype=torch.float16, device=rank.device)
    total, post = torch.ones(LARGE, device=rank.device), dist.isend if rank.index else dist.irecv
    assert holds(matrix @ matrix, 2048)
    with bound_groups(rank, count + 1) as (ours, *others):

        def start():
            calls = zip(messages, others, strict=True)
            return [post(message, 1 - rank.index, group) for message, group in calls]

        with pending_on_rank_0(rank, start):
            assert holds(matrix @ matrix, 2048)
            dist.all_reduce(total, group=ours)
            dist.all_reduce(total, group=ours, async_op=True).wait()
            assert holds(total, 4)
    assert all(holds(message, 1) for message in messages)


@pytest.mark.ranks(2, 4)
def test_a_rank_whose_budget_of_blocks_is_used_up_gets_the_same_results(rank):
    pool = torch.cuda.MemPool(mycoll.allocator())
    with torch.cuda.use_mem_pool(pool):
        shared = torch.empty(LARGE, device=rank.device)
    tensors = [torch.ones(LARGE, device=rank.device) for _ in range(8)]

    def check_calls(group):
        for seed, collective in enumerate(COLLECTIVES):
            for count in 3000, 300_000:
                Scenario(collective, count=count, seed=seed).check(rank, group)
        for _ in range(3):
            dist.all_reduce(shared.fill_(1), group=group)
            assert holds(shared, rank.size)

    def start():
        calls = zip(tensors, others, strict=True)
        return [dist.all_reduce(tensor, group=group, async_op=True) for tensor, group in calls]

    with bound_groups(rank, 1 + len(tensors)) as (ours, *others):
        check_calls(ours)
        with pending_on_rank_0(rank, start):
            check_calls(ours)
    assert all(holds(tensor, rank.size) for tensor in tensors)


@pytest.mark.ranks(2, 2)
@pytest.mark.parametrize("transports", ["p2p,tcp", "shm,tcp", "tcp"])
def test_groups_come_and_go_beside_a_pending_receive(rank, transports):
    message, total = rank.tensor([rank.index]), torch.ones(LARGE, device=rank.device)
    post = dist.isend if rank.index else dist.irecv
    with (
        bound_groups(rank, 1) as [busy],
        pending_on_rank_0(rank, lambda: [post(message, 1 - rank.index, busy)]),
    ):
        for executor in "fused", "stream":
            env = {"MYCOLL_EXECUTOR": executor, "MYCOLL_TRANSPORTS": transports}
            with rank.passing_group(env) as group:
                dist.all_reduce(total, group=group)
        assert holds(total, 4)
    assert holds(message, 1)


@pytest.mark.ranks(2, 4)
def test_no_first_call_blocks_in_a_group_with_a_device_id(rank):
    total, message = rank.tensor([1]), rank.tensor([rank.index])

    def start():
        works = [dist.all_reduce(total, group=first, async_op=True)]
        if rank.index < 2:
            works.append(
                (dist.isend if rank.index else dist.irecv)(message, 1 - rank.index, second)
            )
        return works

    with bound_groups(rank, 2) as (first, second), pending_on_rank_0(rank, start):
        pass
    assert holds(total, rank.size)
    assert holds(message, max(rank.index, 1))


@pytest.mark.ranks(2, 2)
def test_only_some_ranks_may_pass_a_device_id(rank):
    group = dist.new_group(timeout=TIMEOUT, device_id=rank.device if rank.index else None)
    dist.barrier(group)
    dist.all_reduce(total := rank.tensor([1]), group=group)
    assert holds(total, 2)
    dist.destroy_process_group(group)


@pytest.mark.ranks(2, 2)
def test_a_thread_that_copies_a_pending_result_to_the_host_holds_up_no_other(rank):
    message, total = rank.tensor([rank.index]), rank.tensor([1])

    def receive():
        with torch.cuda.stream(torch.cuda.Stream()):
            dist.recv(message, 1, theirs)
            return holds(message, 1)

    with bound_groups(rank, 2) as (ours, theirs), ThreadPoolExecutor(1) as thread:
        dist.all_reduce(total, group=ours)
        receiving = thread.submit(receive) if rank.index == 0 else None
        time.sleep(0.2)
        dist.all_reduce(total, group=ours)
        assert holds(total, 4)
        if receiving:
            assert receiving.result()
        else:
            dist.send(message, 0, theirs)


@pytest.mark.ranks(3, 3)
@pytest.mark.one_host
def test_a_thread_that_waits_to_connect_holds_up_no_other(rank):
    early, late = rank.tensor([rank.index]), rank.tensor([rank.index])
    with rank.passing_group() as group, ThreadPoolExecutor(1) as thread:
        if rank.index == 0:
            receiving = thread.submit(dist.irecv, late, 2, group)
            time.sleep(0.1)
            dist.recv(early, 1, group)
            assert holds(early, 1)
            assert not receiving.done()
        elif rank.index == 1:
            dist.send(early, 0, group)
        meet_on_the_cpu()
        if rank.index == 0:
            receiving.result().wait()
            assert holds(late, 2)
        elif rank.index == 2:
            dist.send(late, 0, group)


@pytest.mark.ranks(2, 2)
@pytest.mark.parametrize(
    "calls",
    [(dist.irecv, dist.irecv), (dist.isend, dist.isend), (dist.irecv, None), (dist.isend, None)],
)
def test_destroying_does_not_wait_for_messages_that_nobody_matches(rank, calls):
    group, tensor = bound_group(rank), torch.zeros(8 * LARGE, device=rank.device)
    call = calls[rank.index]
    work = call and call(tensor, 1 - rank.index, group)
    meet_on_the_cpu()
    if not call:
        time.sleep(0.2)  # A peer that leaves first would be a fault.
    began = time.monotonic()
    dist.destroy_process_group(group)
    assert time.monotonic() - began < 30
    torch.cuda.synchronize()
    assert not work or not work.is_success()


@pytest.mark.ranks(2, 2)
def test_destroying_does_not_wait_for_a_batch_behind_an_unmatched_receive(rank):
    group, peer = bound_group(rank), 1 - rank.index
    group._register_on_completion_hook(lambda info: None)
    tensors = [rank.tensor([0]) for _ in range(3)]
    dist.irecv(tensors[0], peer, group)
    dist.batch_isend_irecv(
        [
            dist.P2POp(dist.irecv, tensors[1], peer, group),
            dist.P2POp(dist.isend, tensors[2], peer, group),
        ]
    )
    began = time.monotonic()
    dist.destroy_process_group(group)
    assert time.monotonic() - began < TIMEOUT.total_seconds() / 2


@pytest.mark.ranks(2, 2)
def test_destroying_waits_for_a_send_that_is_received_late(rank):
    group, tensor = bound_group(rank), torch.full((8 * LARGE,), rank.index, device=rank.device)
    if rank.index == 0:
        time.sleep(1.5)
        dist.recv(tensor, 1, group)
    else:
        dist.isend(tensor, 0, group)
    dist.destroy_process_group(group)
    assert holds(tensor, 1)


def test_a_stall_by_lazy_loading_is_reported_with_its_remedy(tmp_path, device):
    program = """
        join(seconds=10)
        ours, theirs = torch.ones(1000, device=device), torch.zeros(1000, device=device)
        dist.all_reduce(ours)
        if rank == 0:
            early = dist.irecv(theirs, 1)
            dist.send(ours.flip(0), 1)
            early.wait()
        else:
            dist.recv(theirs, 0)
            dist.send(theirs, 0)
        torch.cuda.synchronize()
    """
    results = run_ranks(program, tmp_path, device, env={"CUDA_MODULE_LOADING": "LAZY"})
    if not any(status for status, _ in results):
        pytest.skip("this driver loads kernels without waiting")
    assert "A CUDA call of rank 0 is waiting for its peer" in results[1][1]
    assert "CUDA_MODULE_LOADING=EAGER" in results[1][1]


def test_a_message_that_outlasts_the_timeout_unawaited_gets_one_warning(tmp_path, device):
    program = """
        join()
        dist.all_reduce(tensor := torch.ones(1, device=device))
        dist.barrier()
        dist.group.WORLD._get_backend(tensor.device)._set_timeout(timedelta(seconds=0.2))
        work = None if rank else dist.irecv(tensor, 1)
        time.sleep(1)
        (work or dist.isend(tensor, 0)).wait(timedelta(seconds=60))
    """
    results = run_ranks(program, tmp_path, device)
    assert_all_succeed(results)
    assert results[0][1].count("between rank 0 and rank 1 has outlasted the timeout") == 1
