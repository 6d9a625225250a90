"""Results of every collective, against references computed from the inputs."""

import random

import pytest
import torch
import torch.distributed as dist

import reference
from reference import assert_equal, assert_same_bits
from scenario import COLLECTIVES, MOVES, REDUCTIONS, Scenario

ALGORITHMS = ["oneshot", "twoshot", "ring", "tree", "hierarchical", "pairwise"]

# Tuning under which a few kilobytes take many passes through every slot, on several threads.
TINY_SLOTS = {
    "cpu_slot_limit": 2048,
    "cpu_lanes": 3,
    "cpu_help_from": 8192,
    "cuda_slot_limit": 2048,
    "ll_slot_payload": 512,
    "net_slot_limit": 2048,
}


def forcing(rank, algorithm):
    return rank.group({"MYCOLL_ALGO": algorithm})


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_each_collective(rank, collective):
    for seed, count in enumerate([0, 1, 1000, 300_001]):
        Scenario(collective, count=count, is_async=seed % 2 == 1, seed=seed).check(rank)


@pytest.mark.parametrize("dtype", reference.DTYPES, ids=str)
def test_each_reduction_on_each_dtype(rank, dtype):
    # Uses reduce_scatter, since torch refuses PRODUCT of complex numbers in all_reduce and reduce.
    for seed, op in enumerate(reference.ops_for(dtype)):
        # One size for the LL protocol, and one for Simple.
        for count in 333, 140_000 // dtype.itemsize + 1:
            Scenario("reduce_scatter_single", dtype, count, op, seed=seed).check(rank)


@pytest.mark.parametrize("algorithm", ["auto", *ALGORITHMS])
@pytest.mark.parametrize("slots", ["usual", "tiny"])
def test_random_calls(rank, algorithm, slots):
    environment = {"MYCOLL_ALGO": algorithm} | ({"MYCOLL_MAX_CTAS": "3"} if slots == "tiny" else {})
    tuning = TINY_SLOTS | {"ll_limit": 20_000} if slots == "tiny" else {}
    group = rank.group(environment, **tuning)
    chance = random.Random(f"{algorithm} {slots} {rank.size}")
    for seed in range(40):
        collective = chance.choice(2 * REDUCTIONS + MOVES)
        dtype = chance.choice(reference.DTYPES)
        ops = reference.ops_for(dtype)
        if dtype.is_complex and collective in ("all_reduce", "reduce"):
            ops.remove("PRODUCT")
        size = int(2 ** chance.uniform(0, 17 if slots == "tiny" else 20))
        Scenario(
            collective,
            dtype,
            count=size // dtype.itemsize,
            op=chance.choice(ops),
            offset=chance.choice([0, 0, 1, 2, 3, 4, 7]),
            stride=chance.choice([1, 1, 1, 2]),
            is_async=chance.random() < 0.5,
            seed=seed,
        ).check(rank, group)


@pytest.mark.ranks(2, 4)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_tensors_larger_than_all_staging_memory(rank, dtype):
    pattern = torch.arange(24_000_003, device=rank.device) % 31
    tensor = (pattern + rank.index).to(dtype)
    dist.all_reduce(tensor)
    assert torch.equal(tensor, (pattern * rank.size + sum(range(rank.size))).to(dtype))


@pytest.mark.ranks(3)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_narrow_floats_are_rounded_once(rank, algorithm):
    # At `large` the dtype's spacing is 2, so rounding after each addition would lose every 1.
    for dtype, large in (torch.bfloat16, 256), (torch.float16, 2048), (torch.float8_e4m3fn, 16):
        values = torch.ones(4096 * rank.size)
        values[rank.index :: rank.size] = large
        tensor = values.to(dtype).to(rank.device)
        dist.all_reduce(tensor, group=forcing(rank, algorithm))
        assert_equal(tensor, torch.full_like(values, large + rank.size - 1).to(dtype), dtype)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_all_ranks_and_both_devices_get_identical_bits(rank, algorithm):
    group = forcing(rank, algorithm)
    for dtype in torch.float32, torch.bfloat16, torch.float16:
        generators = [torch.Generator().manual_seed(seed) for seed in range(rank.size)]
        inputs = [torch.randn(100_001, generator=source).to(dtype) for source in generators]
        tensor, on_cpu = inputs[rank.index].to(rank.device, copy=True), inputs[rank.index].clone()
        dist.all_reduce(tensor, reference.premul_sum(0.3), group=group)
        dist.all_reduce(on_cpu, reference.premul_sum(0.3), group=group)
        torch.testing.assert_close(on_cpu, (0.3 * torch.stack(inputs).double().sum(0)).to(dtype))
        # Across hosts, CPU and CUDA rings use different channels, and so sum in different orders.
        if algorithm == "ring" and not rank.is_on_one_host:
            torch.testing.assert_close(tensor.cpu(), on_cpu)
            on_cpu = tensor.to("cpu", copy=True)
        dist.broadcast(on_cpu, 0)
        assert_same_bits(tensor, on_cpu, dtype)


@pytest.mark.ranks(2, 2)
@pytest.mark.parametrize("dtype", [*reference.FLOAT8, torch.float16, torch.bfloat16], ids=str)
def test_every_value_of_a_narrow_float_as_torch_treats_it(rank, dtype):
    """Reduces every bit pattern, which covers infinities, NaNs, subnormals, ties and overflow."""
    codes = torch.arange(2**16, dtype=torch.int32)
    if dtype.itemsize == 1:
        inputs = [(codes >> shift).to(torch.uint8).view(dtype) for shift in (0, 8)]
    else:
        inputs = [(codes * step).to(torch.int16).view(dtype) for step in (1, 40_503)]
    for op in reference.ops_for(dtype):
        tensor = inputs[rank.index].to(rank.device, copy=True)
        dist.all_reduce(tensor, reference.reduce_op(op, rank.index))
        assert_equal(tensor, reference.reduced(inputs, op), op)


def test_bools_sum_to_zero_or_one(rank):
    tensor = rank.tensor([0, 1, 2, 255], torch.uint8)
    dist.all_reduce(tensor.view(torch.bool))
    assert tensor.tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_premul_sum_with_a_tensor_factor(rank, dtype):
    tensor = rank.tensor([2.0, -4.0], dtype)
    dist.all_reduce(tensor, reference.premul_sum(rank.tensor([rank.index + 0.5], dtype)))
    assert tensor.tolist() == [rank.size**2, -2 * rank.size**2]


@pytest.mark.parametrize("collective", MOVES)
def test_types_without_arithmetic_can_be_moved(rank, collective):
    for dtype in torch.float8_e8m0fnu, torch.float4_e2m1fn_x2:
        Scenario(collective, dtype, count=77).check(rank)


@pytest.mark.skipif(not hasattr(dist, "gather_single"), reason="this torch has no gather_single")
def test_gather_into_one_tensor(rank):
    output = torch.zeros(rank.size, dtype=torch.int64, device=rank.device)
    dist.gather_single(rank.tensor([rank.index + 1]), output if rank.index == 0 else None, dst=0)
    assert output.tolist() == [index + 1 if rank.index == 0 else 0 for index in range(rank.size)]


def test_objects(rank):
    def of(index):
        return {"rank": index, "text": "é" * 1000 * index}

    everyones, is_root = [of(index) for index in range(rank.size)], rank.index == 0
    gathered = [None] * rank.size
    dist.all_gather_object(gathered, of(rank.index))
    assert gathered == everyones
    gathered = [None] * rank.size if is_root else None
    dist.gather_object(of(rank.index), gathered, dst=0)
    assert gathered == (everyones if is_root else None)

    received = [None]
    dist.scatter_object_list(received, everyones if is_root else None, src=0)
    assert received == [of(rank.index)]
    dist.broadcast_object_list(received, rank.size - 1, device=rank.device)
    assert received == everyones[-1:]
    if rank.index > 0:
        dist.recv_object_list(received, rank.index - 1, device=rank.device)
        assert received == [of(rank.index - 1)]
    if rank.index + 1 < rank.size:
        dist.send_object_list([of(rank.index)], rank.index + 1, device=rank.device)
