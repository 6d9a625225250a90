"""Reproducible sums, against their definition, on numbers whose sum depends on the order."""

import functools

import pytest
import torch
import torch.distributed as dist

import reference
from mycoll._cli.bench.cases import reduce_scatter_single
from reference import assert_same_bits
from world import World

REPRODUCIBLE = {"MYCOLL_REPRODUCIBLE": "1"}
FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.complex64]


def noise(ranks, count, dtype=torch.float32):
    """Returns an input for each rank, such that the sum depends on the order of addition.

    Two large terms cancel in each element, so even a 16-bit result shows the bits lost on the way.
    """
    generator = torch.Generator().manual_seed(count)
    wide = reference.widen(torch.empty(0, dtype=dtype)).dtype
    terms = torch.randn(ranks, count, dtype=wide, generator=generator) / 64
    first = torch.randint(ranks, (1, count), generator=generator)
    second = (first + torch.randint(1, ranks, (1, count), generator=generator)) % ranks
    terms.scatter_(0, first, 30_000).scatter_(0, second, -30_000)
    return list(terms.to(dtype))


def check_every_collective(rank, group, part, dtype, op="SUM"):
    inputs = noise(rank.size, part * rank.size, dtype)
    expected, how = reference.reduced(inputs, op), reference.reduce_op(op, rank.index)
    note = f"{op} of {part} {dtype}"

    def own():
        return inputs[rank.index].to(rank.device, copy=True)

    dist.all_reduce(everywhere := own(), how, group)
    assert_same_bits(everywhere, expected, note)
    dist.reduce(at_root := own(), rank.size - 1, how, group)
    if rank.index == rank.size - 1:
        assert_same_bits(at_root, expected, note)
    reduce_scatter_single(scattered := own()[:part].clone(), own(), how, group)
    assert_same_bits(scattered, expected.view(rank.size, part)[rank.index], note)


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_the_inputs_tell_orders_apart(dtype):
    inputs = noise(4, 1000, dtype)
    in_a_row = functools.reduce(torch.add, map(reference.widen, inputs)).to(dtype)
    assert (in_a_row != reference.reduced(inputs, "SUM")).sum() > 100


@pytest.mark.ranks(3)
@pytest.mark.parametrize("algorithm", ["auto", "ring", "pairwise"])
def test_sums_follow_the_definition_at_any_size(rank, algorithm):
    group = rank.group(REPRODUCIBLE | {"MYCOLL_ALGO": algorithm})
    for dtype in FLOATS:
        # Sizes for the LL protocol and for Simple.
        for part in 1, 333, 140_000 // dtype.itemsize + 1:
            check_every_collective(rank, group, part, dtype)
    for op in "AVG", "PREMUL_SUM":
        check_every_collective(rank, group, 5000, torch.float32, op)


@pytest.mark.ranks(4)
def test_buckets_and_transports_change_no_bit(rank):
    inputs = noise(rank.size, 50_000)
    for transports in "p2p,shm,tcp", "shm,tcp", "tcp":
        group = rank.new_group(env=REPRODUCIBLE | {"MYCOLL_TRANSPORTS": transports})
        tensor = inputs[rank.index].to(rank.device, copy=True)
        for bucket in tensor.split([1, 999, 9000, 40_000]):
            dist.all_reduce(bucket, group=group)
        assert_same_bits(tensor, reference.reduced(inputs, "SUM"), transports)
        dist.destroy_process_group(group)


@pytest.mark.ranks(4)
def test_one_deterministic_rank_turns_it_on_for_the_group(rank):
    torch.use_deterministic_algorithms(rank.index == 2)
    try:
        group = rank.new_group(env={"MYCOLL_ALGO": "ring"})
    finally:
        torch.use_deterministic_algorithms(False)
    check_every_collective(rank, group, 5000, torch.float32)
    dist.destroy_process_group(group)

    inputs = noise(rank.size, 5000)
    dist.all_reduce(
        tensor := inputs[rank.index].to(rank.device, copy=True),
        group=rank.group({"MYCOLL_ALGO": "ring"}),
    )
    assert not torch.equal(tensor.cpu(), reference.reduced(inputs, "SUM"))


@pytest.mark.ranks(3)
@pytest.mark.parametrize("op", ["SUM", "AVG"])
def test_sparse_sums_follow_it_too(rank, op):
    inputs = noise(rank.size, 300)
    for index, dense in enumerate(inputs):
        dense[index::7] = 0
    tensor = inputs[rank.index].to(rank.device).to_sparse()
    dist.all_reduce(
        tensor,
        reference.reduce_op(op, rank.index),
        rank.group(REPRODUCIBLE | {"MYCOLL_ALGO": "auto"}),
    )
    assert_same_bits(tensor.to_dense(), reference.reduced(inputs, op))


@pytest.mark.ranks(2, 2)
@pytest.mark.device("cpu")
def test_flushing_denormals_in_torch_changes_no_sum(rank):
    tensor = torch.ones(100, dtype=torch.int32)
    torch.set_flush_denormal(rank.index == 0)
    try:
        dist.all_reduce(tensor.view(torch.float32))
    finally:
        torch.set_flush_denormal(False)
    assert tensor.tolist() == [2] * 100


@pytest.mark.ranks(2, 2)
@pytest.mark.device("cpu")
def test_ranks_must_agree_on_the_setting(rank):
    with pytest.raises(
        dist.DistBackendError,
        match="rank 1 has MYCOLL_REPRODUCIBLE=1 and rank 0 MYCOLL_REPRODUCIBLE=0",
    ):
        rank.new_group(env={"MYCOLL_REPRODUCIBLE": ("off", " True")[rank.index]})


def check_placements(rank):
    for hosts in "aaaaaaaaaaaaaaa", "aaaabbbbccccddd", "abcabcabcabcabc", "aabbbbbbbbbbbbc":
        group = rank.new_group(
            env=REPRODUCIBLE | {"MYCOLL_HOSTID": hosts[rank.index], "MYCOLL_MAX_CTAS": "4"}
        )
        for part, dtype in (3, torch.float32), (5000, torch.float32), (5000, torch.bfloat16):
            check_every_collective(rank, group, part, dtype)
        dist.destroy_process_group(group)


def test_fifteen_ranks_get_the_same_bits_wherever_they_are(device):
    world = World(device, "a" * 15)
    try:
        world.run(check_placements, {})
    finally:
        assert not any(world.stop())
