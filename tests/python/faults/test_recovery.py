"""Recovery from faults by shrinking or restarting, and a short soak test."""

import os
import re
import shutil
import sys

import pytest
import torch
import torch.distributed as dist

from benchmarks.suite.namespaces import why_no_namespaces
from fault_trial import LIMITS
from programs import ROOT, output_of
from scenario import Scenario
from soak import soak
from world import World


def skip_under_mps(device):
    if device == "cuda" and "CUDA_MPS_PIPE_DIRECTORY" in os.environ:
        pytest.skip("killing a client of MPS can take the others along")


def test_a_short_fault_campaign(device, unavailable):
    skip_under_mps(device)
    if device == "cpu" and (reason := why_no_namespaces() or not shutil.which("nft")):
        unavailable(f"partitions need namespaces and nftables: {reason}")
    kinds = [kind for kind in LIMITS if device == "cpu" or kind != "partition"]
    options = f"--faults={2 * len(kinds)}", "--most-ranks=4", f"--device={device}", "--untimed"
    script = ROOT / "tests/python/support/fault_campaign.py"
    output = output_of(sys.executable, script, *options, "--kinds", *kinds)
    assert re.findall(r"^([a-z]+) +2 ", output, re.MULTILINE) == kinds


def shrink_twice(rank):
    group = dist.new_group()
    Scenario("all_reduce").check(rank, group)
    for excluded, flags in (
        (3, dist.distributed_c10d.SHRINK_DEFAULT),
        (2, dist.distributed_c10d.SHRINK_ABORT),
    ):
        dist.barrier()
        if rank.index < excluded:
            group = dist.shrink_group([excluded], group, flags)
            assert (group.size(), group.rank()) == (excluded, rank.index)
            Scenario("all_gather").check(rank, group)
            on_cpu = torch.ones(1)
            dist.all_reduce(on_cpu, group=group)
            dist.barrier(group)
            assert on_cpu.item() == excluded


def test_a_group_that_works_can_shrink_too(device):
    world = World(device, "aabb")
    world.run(shrink_twice, {})
    assert world.stop() == [0] * 4


@pytest.mark.parametrize(
    ("launcher", "example", "ranks", "first_step"),
    [
        (
            "-m torch.distributed.run --standalone --nproc-per-node=3 --max-restarts=1",
            "restart",
            3,
            "10",
        ),
        ("", "shrink", 2, "1[34]"),
    ],
    ids=["restart", "shrink"],
)
def test_training_goes_on_after_a_kill(device, launcher, example, ranks, first_step):
    skip_under_mps(device)
    script = ROOT / "examples" / f"train_{example}.py"
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    output = output_of(
        sys.executable, *launcher.split(), script, "--steps=30", "--batch=4", env=hidden
    )
    assert re.search(f"{ranks} ranks start after step {first_step}\n", output), output
    losses = dict(re.findall(r"step +(\d+) +loss (\S+)", output))
    assert float(losses["30"]) < float(losses["10"])


@pytest.mark.ranks(4, 4)
def test_a_short_soak(rank):
    soak(rank, calls=8000)
