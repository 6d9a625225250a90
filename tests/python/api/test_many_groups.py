"""The threads, descriptors and memory that groups use, in fresh processes with no other groups."""

import gc
import os
import re
import time
from pathlib import Path

import torch
import torch.distributed as dist

from world import World

MIB = 1 << 20


def count_in(folder):
    return len(os.listdir(folder))  # noqa: PTH208


def staging_bytes(rank):
    if rank.device.type == "cuda":
        free, total = torch.cuda.mem_get_info()
        return total - free
    return int(re.search(r"RssShmem:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def hundred_groups(rank):
    tensor = torch.ones(MIB, device=rank.device)

    def used_group():
        group = rank.new_group()
        dist.all_reduce(tensor, dist.ReduceOp.MAX, group)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, group, async_op=True).wait()
        return group

    def measure():
        dist.barrier()
        mappings = Path("/proc/self/maps").read_text().count("memfd:mycoll")
        usage = (
            count_in("/proc/self/task"),
            count_in("/proc/self/fd"),
            mappings,
            staging_bytes(rank),
        )
        dist.barrier()
        return dict(zip(("threads", "descriptors", "mappings", "bytes"), usage, strict=True))

    def measure_at_rest():
        """Returns the lowest of five samples: a thread may briefly hold on to a destroyed group."""
        samples = []
        for _ in range(5):
            samples.append(measure())
            time.sleep(0.1)
        return min(samples, key=lambda usage: usage["mappings"])

    def assert_falls_to(**limits):
        """Polls until all ranks are within `limits`, since threads and memory are freed lazily."""
        for _ in range(50):
            usage = measure()
            excess = {
                key: usage[key] - limit for key, limit in limits.items() if usage[key] > limit
            }
            offenders = torch.tensor(len(excess))
            dist.all_reduce(offenders)
            if offenders == 0:
                return
            time.sleep(0.1)
        raise AssertionError(f"over {limits} by {excess}")

    # Warm up, so that the baseline has the lazily loaded code, and the streams, which stay.
    for group in [used_group() for _ in range(50)]:
        dist.destroy_process_group(group)
    del group
    none = measure_at_rest()
    groups = [used_group()]
    one = measure()["bytes"] - none["bytes"]
    groups += [used_group() for _ in range(99)]
    assert measure()["threads"] <= none["threads"] + 4
    assert_falls_to(bytes=none["bytes"] + 40 * one)
    for group in groups:
        tensor.fill_(1)
        dist.all_reduce(tensor, group=group)
        assert bool((tensor == rank.size).all())
        dist.destroy_process_group(group)

    del group, groups
    gc.collect()
    assert_falls_to(**none | {"bytes": none["bytes"] + one})


def test_a_hundred_groups_cost_far_less_than_a_hundred_times_one(device):
    world = World(device, "aa")
    world.run(hundred_groups, {})
    assert world.stop() == [0, 0]
