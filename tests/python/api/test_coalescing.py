"""Coalesced collectives and batched sends and receives."""

import contextlib
import random

import pytest
import torch
import torch.distributed as dist

from mycoll._cli.bench.cases import all_gather_single, reduce_scatter_single
from scenario import COLLECTIVES, Run, Scenario

pytestmark = pytest.mark.ranks(1, 4)


def test_coalesced_calls(rank):
    tensors = [rank.tensor([1.0, 2.0]), rank.tensor([3.0])]
    gathered = [torch.empty(rank.size * len(t), device=rank.device) for t in tensors]
    with dist._coalescing_manager(device=rank.device):
        for tensor in tensors:
            dist.all_reduce(tensor)
    with dist._coalescing_manager():
        for output, tensor in zip(gathered, tensors, strict=True):
            all_gather_single(output, tensor)
    with dist._coalescing_manager(async_ops=True) as manager:
        for whole, tensor in zip(gathered, tensors, strict=True):
            reduce_scatter_single(tensor, whole)
    manager.wait()
    with dist._coalescing_manager(device=rank.device):
        pass
    assert torch.cat(tensors).tolist() == [value * rank.size**2 for value in (1, 2, 3)]


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_all_gather_coalesced(rank):
    outputs = [[rank.tensor([0]), rank.tensor([0, 0])] for _ in range(rank.size)]
    dist.all_gather_coalesced(outputs, [rank.tensor([rank.index]), rank.tensor([7, rank.index])])
    assert [torch.cat(row).tolist() for row in outputs] == [[i, 7, i] for i in range(rank.size)]


@pytest.mark.parametrize(
    "collectives",
    [["all_reduce"], ["all_gather_single"], ["reduce_scatter_single"], None],
    ids=lambda names: names[0] if names else "mixed",
)
def test_many_calls_of_random_sizes(rank, collectives):
    # torch's coalescing manager queues these three collectives itself, and cannot mix them with
    # others in one block.
    queued = {"all_reduce", "all_gather_single", "reduce_scatter_single"}
    collectives = collectives or [name for name in COLLECTIVES[:-2] if name not in queued]
    chance, runs = random.Random(rank.size), []
    with dist._coalescing_manager(device=rank.device, async_ops=True) as manager:
        for seed in range(70):
            dtype = torch.float32 if seed % 30 < 27 else torch.bfloat16
            count = int(2 ** chance.uniform(0, 17 if seed % 10 == 9 else 10)) - 1
            # Ranks get strided tensors in different calls, and so fuse different runs of calls.
            stride = 2 if (seed + rank.index) % 23 == 0 else 1
            name = chance.choice(collectives)
            scenario = Scenario(name, dtype, count, stride=stride, is_async=True, seed=seed)
            runs.append(Run(scenario, rank, None))
            runs[-1].start()
    manager.wait()
    for run in runs:
        run.verify()


def test_calls_on_the_same_memory_keep_their_order(rank):
    tensor = torch.ones(3000, device=rank.device)
    with dist._coalescing_manager():
        for view in tensor, tensor[1000:], tensor[2000::2], tensor[2000:]:
            dist.all_reduce(view)
    powers = torch.tensor([1] * 1000 + [2] * 1000 + [4, 3] * 500)
    assert tensor.tolist() == (rank.size**powers).tolist()


@pytest.mark.ranks(2, 2)
def test_a_batch_has_as_many_handles_as_with_gloo_or_nccl(rank):
    sent, received = rank.tensor([rank.index]), rank.tensor([-1])
    peer = rank.neighbour(1)
    works = dist.batch_isend_irecv(
        [dist.P2POp(dist.isend, sent, peer), dist.P2POp(dist.irecv, received, peer)]
    )
    assert len(works) == {"cpu": 2, "cuda": 1}[rank.device.type]
    works[-1].wait()
    assert received.item() == peer


@pytest.mark.ranks(2)
def test_ranks_need_not_coalesce_alike(rank):
    tensors = [torch.ones(300 * count, device=rank.device) for count in range(40)]
    with dist._coalescing_manager() if rank.index == 0 else contextlib.nullcontext():
        for tensor in tensors:
            dist.all_reduce(tensor)
    assert torch.cat(tensors).unique().tolist() == [rank.size]
