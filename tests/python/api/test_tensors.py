"""Tensors as users really pass them: each gives what a fresh contiguous copy would."""

import itertools
import os
import random

import pytest
import torch
import torch.distributed as dist

import layouts
from mycoll._cli.bench.cases import all_gather_single, reduce_scatter_single
from reference import assert_equal
from scenario import COLLECTIVES, Scenario

pytestmark = pytest.mark.ranks(1, 3)


@pytest.mark.parametrize("layout", [*layouts.VIEWS, "another on each rank"])
def test_each_layout_in_each_collective(rank, layout):
    by_rows = [name for name in layouts.VIEWS if layouts.row_size(name) > 1]
    counts = [1] if layout == "zero-dimensional" else [0, 1, 50]
    for seed, (collective, count) in enumerate(itertools.product(COLLECTIVES, counts)):
        ours = layout if layout in layouts.VIEWS else by_rows[(seed + rank.index) % len(by_rows)]
        options = {"offset": seed % 3, "is_async": seed % 2 == 1, "seed": seed}
        Scenario(collective, torch.int32, count, layout=ours, **options).check(rank)


@pytest.mark.device("cpu")
@pytest.mark.ranks(1, 1)
def test_outputs_are_refused_exactly_if_they_overlap(rank):
    chance, verdicts = random.Random(0), []
    for _ in range(2000):
        shape = [chance.randint(1, 3) for _ in range(chance.randint(1, 3))]
        strides = [chance.choice([0, 1, 2, 3, 4, 6, 12, 24]) for _ in shape]
        output = torch.arange(200).as_strided(shape, strides, chance.randrange(8))
        verdicts.append(output.unique().numel() < output.numel())
        assert is_refused(all_gather_single, output, output.clone()) == verdicts[-1]
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8


@pytest.mark.device("cpu")
@pytest.mark.ranks(2, 2)
def test_lists_of_outputs_are_refused_exactly_if_they_overlap(rank):
    chance, verdicts = random.Random(0), []
    memory = torch.empty(200, dtype=torch.int64)
    for _ in range(2000):
        torch.arange(200, out=memory)
        strides = [chance.choice([(1, 2), (3, 1), (4, 1), (6, 1), (6, 2), (12, 3)]) for _ in "ab"]
        outputs = [memory.as_strided((2, 3), each, chance.randrange(14)) for each in strides]
        verdicts.append(torch.cat(outputs).unique().numel() < 12)
        assert is_refused(dist.all_gather, outputs, outputs[0].clone()) == verdicts[-1]
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.9


def is_refused(collective, *arguments):
    try:
        collective(*arguments)
    except ValueError as error:
        return "share" in str(error)
    return False


def test_gathering_into_the_columns_of_a_matrix(rank):
    matrix = torch.zeros(100, 3 * rank.size, device=rank.device)
    dist.all_gather(list(matrix.chunk(rank.size, dim=1)), matrix[:, :3] + rank.index)
    assert matrix.unique(dim=0).tolist() == [[column // 3 for column in range(3 * rank.size)]]


def test_a_copy_on_write_tensor_leaves_its_original_alone(rank):
    original = torch.ones(1000, device=rank.device)
    copy = torch._lazy_clone(original)
    dist.all_reduce(copy)
    assert (original.unique().tolist(), copy.unique().tolist()) == ([1], [rank.size])


@pytest.mark.ranks(2, 2)
def test_more_elements_than_32_bits_can_count(rank):
    half = 2**31 + 1000
    if rank.device.type == "cpu":
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    else:
        memory = torch.cuda.get_device_properties(rank.device).total_memory
    if memory < 8 * half:
        pytest.skip("needs 16 GiB of memory")
    whole = torch.zeros(2 * half, dtype=torch.uint8, device=rank.device)
    own, nothing = whole.chunk(2)[rank.index], whole[:0]
    marks = rank.tensor([0, half - 1, half, 2**32 - 1, 2**32, 2 * half - 1])

    def outcome(call, *arguments):
        whole[marks] = 1 + rank.index
        call(*arguments)
        return whole[marks].tolist()

    assert outcome(dist.all_reduce, whole) == [3] * 6
    assert outcome(dist.broadcast, whole, 1) == [2] * 6
    assert outcome(all_gather_single, whole, own) == [1, 1, 2, 2, 2, 2]
    reduced = [[3, 3, 1, 1, 1, 1], [2, 2, 3, 3, 3, 3]][rank.index]
    assert outcome(reduce_scatter_single, own, whole) == reduced
    assert outcome([dist.send, dist.recv][rank.index], whole, 1 - rank.index) == [1] * 6
    lists = [[nothing, whole], [nothing, nothing], [whole, nothing]][rank.index : rank.index + 2]
    assert outcome(dist.all_to_all, *lists) == [2] * 6
    splits = [[0, 2 * half], [0, 0], [2 * half, 0]][rank.index : rank.index + 2]
    single = [whole, nothing, whole][rank.index : rank.index + 2]
    assert outcome(dist.all_to_all_single, *single, *splits) == [2] * 6
    assert outcome(dist.reduce, whole, 0) == [3 - rank.index] * 6
    halves = None if rank.index else list(whole.chunk(2))
    assert outcome(dist.gather, own, halves, 0) == [[1, 1, 2, 2, 2, 2], [2] * 6][rank.index]
    assert outcome(dist.scatter, own, halves, 0) == [[1] * 6, [2, 2, 1, 1, 1, 1]][rank.index]
    whole[marks] = 0
    assert not whole.view(torch.int64).any()


@pytest.mark.parametrize("algorithm", ["oneshot", "ring"])
def test_a_ranks_own_part_may_be_shared_by_input_and_output(rank, algorithm):
    group = rank.group({"MYCOLL_ALGO": algorithm})
    whole = torch.zeros(rank.size, 50_000, device=rank.device)
    whole[rank.index] = rank.index + 1
    all_gather_single(whole.view(-1), whole[rank.index], group=group)
    assert whole.mean(1).tolist() == list(range(1, rank.size + 1))
    reduce_scatter_single(whole[rank.index], whole.view(-1), group=group)
    assert whole[rank.index].unique().tolist() == [rank.size * (rank.index + 1)]


def test_other_overlaps_act_as_if_the_input_were_copied(rank):
    base = torch.arange(rank.size * 100_000, device=rank.device).view(rank.size, -1)
    table = base + 10**9 * rank.index
    dist.all_to_all_single(table, table)
    assert_equal(table, torch.stack([base[rank.index] + 10**9 * r for r in range(rank.size)]))

    table = base.clone()
    reduce_scatter_single(table.view(-1)[1:100_001] if rank.size > 1 else table[0], table.view(-1))
    start = min(rank.size - 1, 1)
    assert_equal(table.view(-1)[start : start + 100_000], base[rank.index] * rank.size)


def test_ranks_may_differ_in_memory_format(rank):
    base = torch.arange(120.0, device=rank.device).view(2, 3, 4, 5)
    tensor = base.clone(memory_format=torch.channels_last) if rank.index % 2 else base.clone()
    dist.all_reduce(tensor)
    assert_equal(tensor, base * rank.size)


def test_lazily_conjugated_and_expanded_inputs(rank):
    output = torch.empty(2, dtype=torch.complex64, device=rank.device)
    reduce_scatter_single(output, rank.tensor([1 + 2j]).conj().expand(2 * rank.size))
    assert output.tolist() == [rank.size * (1 - 2j)] * 2


def test_parameters_and_inference_tensors(rank):
    with torch.inference_mode():
        inferred = torch.ones(2, 2, device=rank.device)
    for tensor in torch.ones(2, 2, device=rank.device, requires_grad=True), inferred:
        dist.all_reduce(tensor[:, 0], async_op=True).wait()
        assert tensor.tolist() == [[rank.size, 1]] * 2
