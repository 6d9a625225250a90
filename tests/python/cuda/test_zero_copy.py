"""Collectives on tensors from mycoll's allocator."""

import gc
import os
import threading
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import mycoll
import reference
from mycoll._cli.bench.cases import all_gather_single, reduce_scatter_single
from waiting import assert_fails

pytestmark = [pytest.mark.device("cuda"), pytest.mark.one_host, pytest.mark.ranks(2, 8)]

# Two-shot is forced: with very few blocks, as among many groups, the scheduler may pick a tree,
# which has no zero-copy form.
SETTINGS = {"MYCOLL_EXECUTOR": "fused", "MYCOLL_ALGO": "twoshot", "MYCOLL_MAX_CTAS": "4"}
GUARD = 64


def zero_copy_calls(rank, group):
    torch.cuda.synchronize()
    return group._get_backend(rank.device)._zero_copy_calls()


def from_pool(rank, pool, count, dtype=torch.float32):
    with torch.cuda.use_mem_pool(pool):
        return torch.ones(count, dtype=dtype, device=rank.device)


def show_to_peers(tensor, group):
    """Makes enough calls on `tensor` for each rank to announce its segment and map its peers'."""
    for _ in range(3):
        dist.all_reduce(tensor, dist.ReduceOp.MAX, group)
        dist.barrier()


@contextmanager
def sharing(rank, count, dtype=torch.float32):
    pool = torch.cuda.MemPool(mycoll.allocator())
    with rank.passing_group(SETTINGS, cuda_zero_copy_from=1) as group:
        memory = from_pool(rank, pool, count, dtype)
        show_to_peers(memory, group)
        yield group, memory


@pytest.mark.parametrize(
    ("dtype", "op"), [(torch.float32, "SUM"), (torch.bfloat16, "AVG"), (torch.float16, "MAX")]
)
def test_results_are_those_of_ordinary_tensors(rank, dtype, op):
    # Large enough that each warp loops several times.
    part, op_code = 400_008, getattr(dist.ReduceOp, op)
    whole = rank.size * part
    with sharing(rank, whole + 20 * GUARD, dtype) as (group, memory):
        start = GUARD * (1 + rank.index)

        def check(call, count):
            plain = reference.operands(count, dtype, op, rank.index).to(rank.device)
            shared = memory.fill_(7)[start : start + count].copy_(plain)
            before = zero_copy_calls(rank, group)
            assert torch.equal(call(shared), call(plain))
            assert zero_copy_calls(rank, group) == before + 1
            shared.fill_(7)
            assert bool((memory == 7).all())

        def all_reduce(tensor):
            dist.all_reduce(tensor, op_code, group)
            return tensor

        def all_gather(tensor):
            all_gather_single(tensor, tensor.chunk(rank.size)[rank.index], group=group)
            return tensor

        def reduce_scatter(tensor):
            output = tensor.new_empty(part)
            reduce_scatter_single(output, tensor, op_code, group)
            return output

        check(all_reduce, whole - 3)
        check(all_gather, whole)
        check(reduce_scatter, whole)


def test_ranks_may_differ_in_where_their_tensors_are_from(rank):
    with sharing(rank, 300_000) as (group, shared):
        plain, before = torch.empty_like(shared), zero_copy_calls(rank, group)
        # Each rank in turn passes a plain tensor in two calls, and a pooled one in the third.
        for step in range(3 * rank.size):
            tensor = plain if step % 3 != 2 and step // 3 == rank.index else shared
            tensor.fill_(step + rank.index)
            dist.all_reduce(tensor, group=group)
            assert tensor.unique().tolist() == [step * rank.size + sum(range(rank.size))]
        assert zero_copy_calls(rank, group) == before + rank.size


@pytest.mark.ranks(2, 3)
def test_replays(rank):
    with sharing(rank, 300_000) as (group, shared):
        graph, before = torch.cuda.CUDAGraph(), zero_copy_calls(rank, group)
        with torch.cuda.graph(graph):
            dist.all_reduce(shared, group=group)
            dist.all_reduce(shared, group=group)
        for step in range(4):
            shared.fill_(step)
            graph.replay()
            assert shared.unique().tolist() == [step * rank.size**2]
        assert zero_copy_calls(rank, group) == before + 8
        del graph


@pytest.mark.ranks(2, 2)
def test_peers_let_go_of_freed_memory(rank):
    free = []
    with rank.passing_group(SETTINGS) as group:
        for step in range(8):
            pool = torch.cuda.MemPool(mycoll.allocator())
            tensor = from_pool(rank, pool, 64 << 20)
            # Only a slice: staging the whole tensor is slow for time-sliced ranks.
            show_to_peers(tensor[: 1 << 20], group)
            before = zero_copy_calls(rank, group)
            dist.all_reduce(tensor.fill_(step), group=group)
            assert tensor.min() == tensor.max() == 2 * step
            assert zero_copy_calls(rank, group) == before + 1
            dist.barrier()
            free.append(torch.cuda.mem_get_info()[0])
            dist.barrier()
            del tensor, pool
            gc.collect()
            torch.cuda.empty_cache()
    assert free[1] - free[-1] < 256 << 20


@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize("fault", ["mismatch", "abort"])
def test_faults(rank, fault):
    pool = torch.cuda.MemPool(mycoll.allocator())
    with rank.doomed_group(SETTINGS, cuda_zero_copy_from=1) as group:
        shared = from_pool(rank, pool, 300_000)
        show_to_peers(shared, group)
        tensor = shared[: 200_000 + (rank.index == 1)]
        if fault == "abort" and rank.index == 0:
            threading.Timer(0.3, group.abort).start()
        if fault == "mismatch" or rank.index != 1:
            message = "rank 0 aborted" if fault == "abort" else "ranks disagree on CUDA call 5"
            assert_fails(rank, group, message, lambda: dist.all_reduce(tensor, group=group))
        assert bool((shared == 1).all())


@pytest.mark.ranks(2, 2)
@pytest.mark.parametrize("wrapper", ["ddp", "fsdp2"])
def test_training_takes_its_buffers_from_the_allocator(rank, wrapper):
    def train(group, shares):
        torch.manual_seed(0)
        model = torch.nn.Linear(1024, 2048, device=rank.device)
        if wrapper == "fsdp2":
            fully_shard(model, mesh=DeviceMesh.from_group(group, "cuda"))
            model.set_allocate_memory_from_process_group_for_comm(shares)
        with mock.patch.dict(os.environ, DDP_DISABLE_COMM_MEM=str(int(not shares))):
            if wrapper == "ddp":
                model = DistributedDataParallel(model, process_group=group)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for step in range(6):
                optimizer.zero_grad()
                batch = torch.full((4, 1024), 0.01 * (step + rank.index), device=rank.device)
                loss = model(batch).square().mean()
                loss.backward()
                optimizer.step()
                dist.barrier()
        return loss.item()

    with rank.passing_group(SETTINGS) as group:
        expected = train(group, shares=False)
        assert zero_copy_calls(rank, group) == 0
        assert train(group, shares=True) == expected
        assert zero_copy_calls(rank, group) >= 2
