"""Small calls of a group that spans hosts, which have a kernel of their own."""

import itertools

import pytest
import torch
import torch.distributed as dist
from torch.profiler import profile

from scenario import REDUCTIONS, Scenario

pytestmark = [pytest.mark.device("cuda"), pytest.mark.one_host, pytest.mark.ranks(2)]

ONE_HOST_EACH, TWO_HOSTS, ONE_APART = "abcdefgh", "abababab", "baaaaaaa"


def settings_for(rank, hosts, algorithm, protocol):
    return {
        "MYCOLL_HOSTID": hosts[rank.index],
        "MYCOLL_ALGO": algorithm,
        "MYCOLL_PROTO": protocol,
        "NCCL_IB_DISABLE": "1",
    }


def kernels_of(call):
    with profile() as profiler:
        call()
        torch.cuda.synchronize()
    return [event.name for event in profiler.events() if event.name.startswith("ncclKernel")]


@pytest.mark.parametrize(
    ("hosts", "algorithm", "protocol"),
    [
        (ONE_HOST_EACH, "tree", "simple"),
        (TWO_HOSTS, "tree", "ll"),
        (TWO_HOSTS, "ring", "ll128"),
        (TWO_HOSTS, "pairwise", "simple"),
        (ONE_APART, "tree", "ll128"),
        (ONE_APART, "oneshot", "ll"),
    ],
)
def test_results_are_exact_at_any_size_and_address(rank, hosts, algorithm, protocol):
    """The sizes run from empty to several slices, and there are enough calls for flags to wrap."""
    kinds = itertools.cycle(
        itertools.product(
            [torch.float32, torch.bfloat16, torch.float16], ["SUM", "AVG", "MAX", "PREMUL_SUM"]
        )
    )
    calls = itertools.product([*REDUCTIONS, "broadcast", "all_gather"], [0, 1, 257, 2048, 9001])
    with rank.passing_group(
        settings_for(rank, hosts, algorithm, protocol), ll_flag_bits=2
    ) as group:
        for seed, ((name, count), (dtype, op)) in enumerate(zip(calls, kinds, strict=False)):
            Scenario(name, dtype, count, op, offset=seed % 3, seed=seed).check(rank, group)


@pytest.mark.parametrize("protocol", ["ll", "ll128"])
def test_it_gives_the_interpreters_bits_also_beside_it(rank, protocol):
    """Coalesced calls share one interpreted kernel, so rank 0 can run that beside the others."""
    random = torch.Generator(rank.device).manual_seed(rank.index)
    settings = settings_for(rank, TWO_HOSTS, "tree", protocol)
    with (
        rank.passing_group(settings) as group,
        rank.passing_group(settings, cuda_specialise=0) as interpreted,
    ):
        for dtype in torch.float32, torch.bfloat16:
            data = torch.randn(2, 500, generator=random, device=rank.device).to(dtype)
            alone, mixed, expected = (list(data.clone()) for _ in range(3))
            for row in expected:
                dist.all_reduce(row, group=interpreted)
            dist.all_reduce(alone[0], group=group)
            [kernel] = kernels_of(lambda row=alone[1]: dist.all_reduce(row, group=group))
            assert "serial" in kernel
            if rank.index == 0:
                group.allreduce_coalesced(mixed).wait()
            else:
                for row in mixed:
                    dist.all_reduce(row, group=group)
            assert all(map(torch.equal, alone + mixed, 2 * expected))


@pytest.mark.parametrize("counts", [(100, 101), (100, 100_000)])
def test_ranks_that_disagree_fail(rank, counts):
    with rank.doomed_group({"MYCOLL_HOSTID": TWO_HOSTS[rank.index]}) as group:
        count = counts[rank.index == rank.size - 1]
        dist.all_reduce(torch.ones(count, device=rank.device), group=group)
        torch.cuda.synchronize()
        assert group._get_backend(rank.device)._has_failed()
