"""Behaviour specific to CUDA tensors: stream ordering, tensor lifetimes and transports."""

import json
import os
import tempfile
import time
import weakref
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from layouts import ForeignBuffer
from mycoll._cli.bench.cases import all_gather_single
from scenario import COLLECTIVES, Scenario
from waiting import A_WHILE, wait_until

pytestmark = pytest.mark.device("cuda")


def transports(rank, group):
    backend = group._get_backend(rank.device)
    return {backend._transport_to(peer, True) for peer in range(rank.size) if peer != rank.index}


@pytest.mark.ranks(2)
@pytest.mark.one_host
def test_links_through_pinned_host_memory(rank):
    group = rank.new_group(env={"MYCOLL_TRANSPORTS": "shm", "MYCOLL_MAX_CTAS": "4"})
    for seed, collective in enumerate(COLLECTIVES):
        for count in 1001, 400_000:
            Scenario(collective, torch.bfloat16, count, seed=seed).check(rank, group)
    assert transports(rank, group) == {"shm"}
    dist.destroy_process_group(group)


@pytest.mark.ranks(2, 4)
@pytest.mark.one_host
def test_uncoded_calls_through_host_memory_take_few_blocks(rank):
    env = {"MYCOLL_TRANSPORTS": "shm", "MYCOLL_EXECUTOR": "fused", "MYCOLL_COMPRESSION": "off"}
    with rank.passing_group(env) as group, tempfile.NamedTemporaryFile() as trace:
        dist.barrier(group)
        with torch.profiler.profile() as profiler:
            # A batch also sends to the rank itself, which crosses no link.
            for seed, collective in enumerate(sorted({*COLLECTIVES} - {"batch_isend_irecv"})):
                Scenario(collective, count=700_001, seed=seed).check(rank, group)
        profiler.export_chrome_trace(trace.name)
        events = json.loads(Path(trace.name).read_text())["traceEvents"]
    grids = [one["args"]["grid"][0] for one in events if "_mycoll_" in one.get("name", "")]
    assert max(grids) <= 8


@pytest.mark.ranks(2, 2)
def test_workers_that_wait_to_start_end_on_a_fault(rank):
    env = {"MYCOLL_TRANSPORTS": "shm", "MYCOLL_EXECUTOR": "fused"}
    with rank.doomed_group(env) as group:
        dist.all_reduce(torch.ones(700_000 + rank.index, device=rank.device), group=group)
        torch.cuda.synchronize()
        assert group._get_backend(rank.device)._has_failed()


@pytest.mark.ranks(2)
@pytest.mark.one_host
def test_p2p_is_preferred(rank):
    gpus = range(min(rank.size, torch.cuda.device_count()))
    with rank.passing_group({"NCCL_P2P_LEVEL": "SYS"}) as group:
        dist.all_reduce(rank.tensor([1.0]), group=group)
        if all(a == b or torch.cuda.can_device_access_peer(a, b) for a in gpus for b in gpus):
            assert transports(rank, group) == {"p2p"}


@pytest.mark.ranks(2, 4)
def test_neither_a_call_nor_its_wait_blocks_the_host(rank):
    tensor = rank.tensor([1.0])
    dist.all_reduce(tensor)
    torch.cuda.synchronize()
    if rank.index == 0:  # The peers make their call only after rank 0 has returned from wait().
        work = dist.all_reduce(tensor, async_op=True)
        work.wait()
        work.get_future().wait()
        assert not work.is_completed()
    dist.all_reduce(torch.zeros(1))
    if rank.index != 0:
        dist.all_reduce(tensor)
    assert tensor.item() == rank.size**2


@pytest.mark.ranks(2, 2)
def test_compute_overlaps_an_async_call(rank):
    tensor, matrix = rank.tensor([1.0]), torch.ones(256, 256, device=rank.device)
    dist.all_reduce(tensor)
    assert (matrix @ matrix)[0, 0].item() == 256  # Loads the kernels.
    if rank.index == 0:
        work = dist.all_reduce(tensor, async_op=True)
        assert (matrix @ matrix)[0, 0].item() == 256
        assert not work.is_completed()
    dist.all_reduce(torch.zeros(1))
    if rank.index == 0:
        work.wait()
    else:
        dist.all_reduce(tensor)
    assert tensor.item() == 4


@pytest.mark.parametrize("handle", ["work", "future"])
def test_a_call_waits_for_its_input_and_its_user_for_it(rank, handle):
    tensor = torch.zeros(100_000, device=rank.device)
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(producer):
        torch.cuda._sleep(A_WHILE)
        tensor += 1
        work = dist.all_reduce(tensor, async_op=True)
    with torch.cuda.stream(consumer):
        (work if handle == "work" else work.get_future()).wait()
        assert tensor.unique().tolist() == [rank.size]


def test_a_temporary_copy_outlives_a_wait_on_another_stream(rank):
    view = torch.ones(1000, 1000, device=rank.device).t()
    dist.all_reduce(view)
    torch.cuda._sleep(A_WHILE * rank.index)
    work = dist.all_reduce(view, async_op=True)
    with torch.cuda.stream(torch.cuda.Stream()):
        work.wait()
    torch.cuda._sleep(A_WHILE // 10)
    scribbles = [torch.full((1000, 1000), -1.0, device=rank.device) for _ in range(4)]
    torch.cuda.synchronize()
    assert view.unique().tolist() == [rank.size**2]
    assert torch.stack(scribbles).unique().tolist() == [-1]


def test_calls_on_different_streams_keep_their_order(rank):
    streams = [torch.cuda.Stream() for _ in range(3)]
    tensors = [torch.full((50_000,), float(i), device=rank.device) for i in range(9)]
    torch.cuda.synchronize()
    for i, tensor in enumerate(tensors):
        with torch.cuda.stream(streams[i % 3]):
            if i == rank.index:
                torch.cuda._sleep(A_WHILE)
            dist.all_reduce(tensor)
    torch.cuda.synchronize()
    assert [t.unique().tolist() for t in tensors] == [[i * rank.size] for i in range(9)]


def test_barrier_drains_the_current_stream(rank):
    torch.cuda._sleep(A_WHILE)
    dist.barrier()
    assert torch.cuda.current_stream().query()


@pytest.mark.ranks(2, 2)
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_another_librarys_buffer_outlives_a_dropped_handle(rank, library):
    if library == "cupy":
        cupy = pytest.importorskip("cupy")
        with cupy.cuda.Device(rank.device.index):
            owner = cupy.asarray([7.0] * 1000, cupy.float32)
    else:
        owner = ForeignBuffer(rank.tensor([7.0] * 1000))
    tensor, is_alive = torch.as_tensor(owner, device=rank.device), weakref.ref(owner)
    output = torch.zeros(2000, device=rank.device)
    dist.all_reduce(output)
    torch.cuda.synchronize()
    if rank.index == 0:
        all_gather_single(output, tensor, async_op=True)
        del owner, tensor
        time.sleep(0.1)
        assert is_alive() is not None
    dist.all_reduce(torch.zeros(1))
    if rank.index == 1:
        all_gather_single(output, tensor)
        del owner, tensor
    torch.cuda.synchronize()
    assert output.unique().tolist() == [7]
    wait_until(lambda: is_alive() is None)


@pytest.mark.ranks(3, 4)
def test_overlapping_groups_run_at_once_on_several_streams(rank):
    # Few enough blocks that all ranks' kernels fit one GPU together.
    memberships = [list(range(rank.size)), [0, 1], [1, 2], [0, 2]]
    with mock.patch.dict(os.environ, MYCOLL_MAX_CTAS="4"):
        groups = [dist.new_group(members) for members in memberships]
    groups = [group for group in groups if isinstance(group, dist.ProcessGroup)]
    tensors = [torch.ones(200_000, device=rank.device) for _ in groups]
    for group, tensor in zip(groups, tensors, strict=True):
        dist.all_reduce(tensor, dist.ReduceOp.MAX, group)
    torch.cuda.synchronize()
    streams = [torch.cuda.Stream() for _ in groups]
    for _ in range(5):
        for group, tensor, stream in zip(groups, tensors, streams, strict=True):
            with torch.cuda.stream(stream):
                dist.all_reduce(tensor, group=group)
    torch.cuda.synchronize()
    for group, tensor in zip(groups, tensors, strict=True):
        assert tensor.unique().tolist() == [group.size() ** 5]
        dist.destroy_process_group(group)


@pytest.mark.ranks(3, 3)
def test_ranks_with_different_shares_of_staging_memory(rank):
    """Ranks 0 and 1 have more groups than rank 2, and so smaller inboxes in the last."""
    groups = [dist.new_group([0, 1]) for _ in range(32)] + [rank.new_group()]
    groups = [group for group in groups if isinstance(group, dist.ProcessGroup)]
    for group in groups:
        dist.all_reduce(rank.tensor([0]), group=group)
    for seed, collective in enumerate(COLLECTIVES):
        Scenario(collective, count=700_001, seed=seed).check(rank, groups[-1])
    for group in groups:
        dist.destroy_process_group(group)


@pytest.mark.ranks(2, 4)
def test_back_to_back_calls_never_see_stale_data(rank):
    for count in 7, 30_000, 700_000:
        tensor, wrong = torch.empty(count, device=rank.device), rank.tensor(0)
        for step in range(60):
            tensor.fill_(step + rank.index)
            dist.all_reduce(tensor)
            wrong += (tensor != step * rank.size + sum(range(rank.size))).sum()
        assert wrong.item() == 0
