"""The fused executor's wire protocols, interpreted and specialised."""

import itertools
import os

import pytest
import torch
import torch.distributed as dist

from mycoll._cli.bench.cases import all_gather_single
from scenario import COLLECTIVES, Scenario

pytestmark = [pytest.mark.device("cuda"), pytest.mark.one_host, pytest.mark.ranks(2)]

FLOATS = torch.float32, torch.bfloat16, torch.float16
OPS = "SUM", "AVG", "PRODUCT", "MIN", "MAX"


def forcing(protocol, **settings):
    return {"MYCOLL_EXECUTOR": "fused", "MYCOLL_PROTO": protocol} | settings


@pytest.mark.parametrize("protocol", ["simple", "ll", "ll128"])
def test_every_collective_by_a_forced_protocol(rank, protocol):
    dtypes = itertools.cycle([torch.int8, torch.complex128, torch.bfloat16])
    with rank.passing_group(forcing(protocol, MYCOLL_MAX_CTAS="2")) as group:
        for seed, (name, count) in enumerate(itertools.product(COLLECTIVES, [121, 40_003])):
            Scenario(name, next(dtypes), count, seed=seed).check(rank, group)


@pytest.mark.ranks(3, 4)
@pytest.mark.parametrize("algorithm", ["ring", "tree"])
def test_ll_carries_running_sums_in_the_wide_type(rank, algorithm):
    with rank.passing_group(forcing("ll", MYCOLL_ALGO=algorithm, MYCOLL_MAX_CTAS="2")) as group:
        for dtype, count in itertools.product([torch.bfloat16, torch.int8], [1, 500, 40_003]):
            Scenario("all_reduce", dtype, count, offset=count % 2).check(rank, group)


@pytest.mark.parametrize("protocol", ["ll", "ll128"])
@pytest.mark.parametrize("algorithm", ["oneshot", "twoshot"])
def test_the_specialised_all_reduce(rank, algorithm, protocol):
    sizes = 0, 6, 480, 1504, 4096, 40_002, 140_000, 900_016
    settings = forcing(protocol, MYCOLL_ALGO=algorithm, MYCOLL_MAX_CTAS="3")
    with rank.passing_group(settings, cuda_header_first_from=100_000) as group:
        for seed, (size, dtype) in enumerate(itertools.product(sizes, FLOATS)):
            count = size // dtype.itemsize
            # Unaligned tensors make a rank fall back to the interpreter kernel.
            offset = rank.index * (seed % 4 == 3)
            Scenario("all_reduce", dtype, count, OPS[seed % 5], offset, seed=seed).check(
                rank, group
            )
            # A broadcast is one-way, so it leaves the links' message counters unequal.
            Scenario("broadcast", count=count // 10, seed=seed).check(rank, group)


@pytest.mark.parametrize("protocol", ["ll", "ll128"])
def test_the_other_specialised_collectives(rank, protocol):
    names = "reduce_scatter_single", "all_gather_single"
    with rank.passing_group(forcing(protocol, MYCOLL_MAX_CTAS="3")) as group:
        for seed, (count, name) in enumerate(itertools.product([0, 8, 248, 1000, 70_008], names)):
            offset = rank.index * (seed % 5 == 4)
            scenario = Scenario(name, FLOATS[seed % 3], count, OPS[seed % 5], offset, seed=seed)
            scenario.check(rank, group)
            whole = torch.arange(rank.size**2 * count, device=rank.device)
            whole = whole.view(rank.size, rank.size, count)
            received = torch.empty_like(whole[0])
            dist.all_to_all_single(received, whole[rank.index], group=group)
            assert torch.equal(received, whole[:, rank.index])


@pytest.mark.ranks(2, 4)
@pytest.mark.parametrize("protocol", ["ll", "ll128"])
@pytest.mark.parametrize("specialise", [0, 1])
def test_flags_wrap(rank, protocol, specialise):
    # Flags repeat every 8 messages here, and every 8th message is long. Unless receivers zero
    # their slots, a long message finds the previous one's lines with the flag that it waits for.
    settings = forcing(protocol, MYCOLL_MAX_CTAS="1", MYCOLL_ALGO="oneshot")
    with rank.passing_group(settings, ll_flag_bits=3, cuda_specialise=specialise) as group:
        steps = torch.arange(96.0, device=rank.device)
        tensors = [step.repeat(256 if i % 8 == 0 else 1) for i, step in enumerate(steps)]
        for tensor in tensors:
            dist.all_reduce(tensor, group=group)
        assert all(bool((tensor == i * rank.size).all()) for i, tensor in enumerate(tensors))


@pytest.mark.ranks(2, 4)
@pytest.mark.parametrize("interpreted_on", [0, 1])
def test_transfers_and_the_interpreter_understand_each_other(rank, interpreted_on):
    """Coalesced broadcasts use the interpreter and single ones the transfer kernel. Flags wrap."""
    settings = forcing("ll", MYCOLL_MAX_CTAS="1", MYCOLL_ALGO="oneshot")
    with rank.passing_group(settings, ll_flag_bits=3) as group:
        steps = torch.arange(96.0, device=rank.device) + (1000 if rank.index else 0)
        tensors = [step.repeat(256 if i % 8 == 0 else 1) for i, step in enumerate(steps)]
        if rank.index == interpreted_on:
            with dist._coalescing_manager(group, rank.device, async_ops=True) as manager:
                for tensor in tensors:
                    dist.broadcast(tensor, 0, group, async_op=True)
            manager.wait()
        else:
            for tensor in tensors:
                dist.broadcast(tensor, 0, group)
        assert all(bool((tensor == i).all()) for i, tensor in enumerate(tensors))


def count_stale_words(rank, group, rounds):
    """Runs all_gathers under heavy memory traffic, and counts the wrong words on all ranks.

    Every word differs from the last few that passed through its slot, so a torn line shows.
    """
    words = torch.arange(1 << 19, dtype=torch.int32, device=rank.device)
    owners = torch.arange(rank.size, dtype=torch.int32, device=rank.device)[:, None]
    gathered = words.new_zeros(rank.size * len(words))
    stale = rank.tensor(0)
    ballast, side_stream = torch.zeros(8 << 20, device=rank.device), torch.cuda.Stream()
    for step in range(rounds):
        expected = words * 31 + owners + step * 1009
        with torch.cuda.stream(side_stream):
            ballast.add_(1)
        all_gather_single(gathered, expected[rank.index], group=group)
        stale += (gathered != expected.flatten()).sum()
    torch.cuda.synchronize()
    dist.all_reduce(stale)
    return stale.item()


@pytest.mark.skipif(
    torch.cuda.device_count() < 4 and "CUDA_MPS_PIPE_DIRECTORY" not in os.environ,
    reason="time-sliced ranks never read a line while it is being written",
)
@pytest.mark.ranks(2, 4)
def test_ll128_delivers_whole_lines_under_stress(rank):
    with rank.passing_group(forcing("ll128")) as group:
        assert count_stale_words(rank, group, 3000) == 0
    with rank.passing_group(forcing("ll128"), ll128_tears=1) as group:
        assert count_stale_words(rank, group, 300) > 0
