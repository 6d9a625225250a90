"""Recovery from faults by shrinking or restarting, and a short soak test."""

import os
import re
import shutil
import sys

import pytest
import torch
import torch.distributed as dist

from benchmarks.suite.namespaces import switched_hosts, why_no_namespaces
from fault_trial import LIMITS, NEED_TWO_MACHINES
from programs import ROOT, assert_all_succeed, output_of, run_ranks
from scenario import Scenario
from soak import soak
from world import World

# A kernel's timeout goes on running while its process is suspended.
ONLY_FOR_THE_CPU = *NEED_TWO_MACHINES, "suspension"


def skip_under_mps(device):
    if device == "cuda" and "CUDA_MPS_PIPE_DIRECTORY" in os.environ:
        pytest.skip("killing a client of MPS can take the others along")


def test_a_short_fault_campaign(device, unavailable):
    skip_under_mps(device)
    if device == "cpu" and (reason := why_no_namespaces() or not shutil.which("nft")):
        unavailable(f"partitions need namespaces and nftables: {reason}")
    kinds = [kind for kind in LIMITS if device == "cpu" or kind not in ONLY_FOR_THE_CPU]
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


RECOVERY = """
    import mycoll
    def recover(groups):
        try:
            for group in groups * 3:
                dist.all_reduce(torch.ones(9), group=group)
        except dist.DistBackendError:
            try:
                dist.shrink_group(mycoll.missing_ranks())
            except dist.DistBackendError as error:
                print(error)
                dist.shrink_group(mycoll.missing_ranks())
        dist.all_reduce(count := torch.ones(1))
        return count.item()

    join()
    dist.all_gather_object(pids := [None] * size, os.getpid())
"""


def test_a_second_loss_gives_a_longer_list_to_retry_with(tmp_path):
    body = """
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=4))
    if rank in (1, 3):
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL if rank == 1 else signal.SIGSTOP)
    try:
        assert recover([None]) == 3
    finally:
        if rank == 0:
            os.kill(pids[3], signal.SIGKILL)
    """
    results = run_ranks(RECOVERY + body, tmp_path, size=5)
    assert_all_succeed(results[::2])
    assert "try again without ranks 1, 3, which" in results[0][1]


@pytest.mark.parametrize("hosts", ["aaaa", "abcd"])
def test_the_world_shrinks_after_a_death_that_only_subgroups_have_seen(tmp_path, hosts):
    body = """
    rows = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])]
    columns = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])]
    dist.barrier()
    if rank == 3:
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)
    assert recover([rows[rank // 2], columns[rank % 2]]) == 3
    """
    prefixes = [("env", f"MYCOLL_HOSTID={host}") for host in hosts]
    assert_all_succeed(run_ranks(RECOVERY + body, tmp_path, size=4, prefixes=prefixes)[:3])


def test_a_rank_that_is_cut_off_does_not_go_on_alone(tmp_path, unavailable):
    if reason := why_no_namespaces():
        unavailable(reason)
    body = """
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=4))
    time.sleep(0.5)
    if rank == 0:
        os.system("ip link set eth0 down")
    time.sleep(1.5 if rank else 0.5)
    print("the world has", recover([None]))
    """
    with switched_hosts(3, megabits=[None]) as hosts:
        prefixes = [host.prefix for host in hosts]
        (status, output), *others = run_ranks(RECOVERY + body, tmp_path, size=3, prefixes=prefixes)
    assert status == 1
    assert "already been shrunk without rank 0" in output
    assert "so more likely rank 0 is cut off" in output
    assert_all_succeed(others)
    assert all("the world has 2" in output for _, output in others)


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
    assert example != "shrink" or "3 ranks start after step 20\n" in output
    losses = dict(re.findall(r"step +(\d+) +loss (\S+)", output))
    assert float(losses["30"]) < float(losses["10"])


@pytest.mark.ranks(4, 4)
def test_a_short_soak(rank):
    soak(rank, calls=8000)
