"""The kernel that the cost model prices is the one that the GPU runs."""

import itertools
import os
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.profiler import profile

from mycoll._cli.bench.cases import make_case
from mycoll._cli.explain.explanation import IN_PLACE
from mycoll._torch import loader

pytestmark = [pytest.mark.device("cuda"), pytest.mark.one_host, pytest.mark.ranks(2)]

# The explanation assumes that the group gets all the blocks it asks for. A process that has many
# groups gives a new one fewer, but never less than one.
SETTINGS = {"MYCOLL_EXECUTOR": "fused", "MYCOLL_MAX_CTAS": "1"}
LANES = 4  # Of one block.
COLLECTIVES = "all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all"
DIRECT_KERNELS = {
    "OneShotAllReduce": "one-shot all_reduce",
    "TwoShotAllReduce": "two-shot all_reduce",
    "ReduceScatter": "reduce_scatter",
    "Exchange": "exchange",
}
PREFIX = "ncclKernel_mycoll_"


def priced_kernel(rank, collective, part_bytes):
    adapter = loader.load()
    machine = adapter.this_host()
    with mock.patch.dict(os.environ, SETTINGS):
        call = collective, "float32", part_bytes
        return adapter.explain(machine, 1, rank.size, True, *call, True, adapter.Tuning())["kernel"]


def kernel_named(symbol):
    family = symbol.removeprefix(PREFIX).partition("_")[0]
    return DIRECT_KERNELS.get(family, family)


def test_the_priced_kernel_is_the_one_that_ran(rank):
    calls = list(itertools.product(COLLECTIVES, [20, 1 << 10, 64 << 10, 2 << 20]))
    with rank.passing_group(SETTINGS) as group:
        dist.all_reduce(rank.tensor([0.0]), group=group)
        cases = [
            make_case(
                name,
                part * (1 if name in IN_PLACE else rank.size),
                torch.float32,
                rank.device,
                group,
            )
            for name, part in calls
        ]
        torch.cuda.synchronize()
        with profile() as profiler:
            for case in cases:
                case.call()
            torch.cuda.synchronize()
    events = [event for event in profiler.events() if event.name.startswith(PREFIX)]
    events.sort(key=lambda event: event.time_range.start)
    by_rank = [None] * rank.size
    dist.all_gather_object(by_rank, [kernel_named(event.name) for event in events])

    priced = {call: priced_kernel(rank, *call) for call in calls}
    # Where ranks differ, the call is priced by the interpreter, since the others wait for it.
    ran = {
        call: "interpreter" if "interpreter" in kernels else " and ".join(set(kernels))
        for call, *kernels in zip(calls, *by_rank, strict=True)
    }
    assert ran == priced, {call: ran[call] for call in calls if ran[call] != priced[call]}
    assert ran["all_to_all", 1 << 10] == "exchange"
    assert ran["broadcast", 20] == ("transfer" if rank.size - 1 <= LANES else "interpreter")
    assert {"interpreter", *DIRECT_KERNELS.values()} <= set(ran.values())


def test_an_uneven_all_to_all_mixes_protocols(rank):
    """Each part travels by the protocol that suits its size, all in one interpreted kernel."""
    sizes = 0, 5, 256, 30_000, 262_144, 262_145, 2_000_000

    def part(sender, receiver, shift):
        count = sizes[(sender + 3 * receiver + shift) % len(sizes)]
        return torch.arange(count, device=rank.device, dtype=torch.int32) + 31 * sender + receiver

    with rank.passing_group(SETTINGS | {"MYCOLL_MAX_CTAS": "4"}) as group:
        for shift in range(len(sizes)):
            expected = [part(peer, rank.index, shift) for peer in range(rank.size)]
            received = [torch.zeros_like(one) for one in expected]
            sent = [part(rank.index, peer, shift) for peer in range(rank.size)]
            dist.all_to_all(received, sent, group=group)
            assert all(map(torch.equal, received, expected))
