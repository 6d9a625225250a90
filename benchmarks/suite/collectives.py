"""Benchmarks of single collective calls."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

import mycoll
from mycoll._cli.bench import timing
from mycoll._cli.bench.cases import Case, make_case
from suite.harness import Harness
from tune import group_for

KIB, MIB = 1 << 10, 1 << 20
SIZES = KIB, 8 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB, 64 * MIB, 256 * MIB
OTHERS = "all_gather", "reduce_scatter", "broadcast", "all_to_all", "sendrecv"


def on_cpu(harness: Harness) -> None:
    for size in harness.sizes(*SIZES):
        harness.compare_cases("all_reduce", harness.cases("all_reduce", size), size)
    host_time(harness)
    memory_bandwidth(harness)


def on_gpu(harness: Harness) -> None:
    first_call(harness)
    host_time(harness)
    memory_bandwidth(harness)
    for dtype in "float32", "bfloat16":
        for size in harness.sizes(*SIZES):
            harness.compare_cases(
                "all_reduce", harness.cases("all_reduce", size, dtype), size, dtype
            )
        for size in harness.sizes(16 * MIB, 256 * MIB):
            cases = harness.cases("all_reduce", size, dtype)
            pool = torch.cuda.MemPool(mycoll.allocator())
            cases["mycoll"] = pooled_case(harness, "mycoll", pool, size, dtype)
            harness.compare_cases("all_reduce from the allocator", cases, size, dtype)
    for collective in OTHERS:
        for size in harness.sizes(4 * KIB, 64 * KIB, MIB, 16 * MIB, 256 * MIB):
            harness.compare_cases(collective, harness.cases(collective, size), size)


def pooled_case(harness: Harness, library: str, pool: Any, size: int, dtype: str) -> Case:
    with torch.cuda.use_mem_pool(pool):
        return make_case(
            "all_reduce", size, getattr(torch, dtype), harness.device, harness.groups[library]
        )


def on_registered_buffers(harness: Harness) -> None:
    """Times zero-copy all_reduce against NCCL with registered buffers.

    NCCL's buffers also come from mycoll's allocator, since torch offers NCCL's own allocator only
    on GPUs with multicast.
    """
    if "NCCL" not in harness.groups:
        return
    dist.all_reduce(torch.zeros(1, device=harness.device), group=harness.groups["NCCL"])
    nccl: Any = harness.groups["NCCL"]._get_backend(harness.device)
    for size in harness.sizes(16 * MIB, 256 * MIB):
        pools = {name: torch.cuda.MemPool(mycoll.allocator()) for name in harness.groups}
        cases = {name: pooled_case(harness, name, pools[name], size, "float32") for name in pools}
        nccl.register_mem_pool(pools["NCCL"])
        harness.compare_cases("all_reduce on registered buffers", cases, size)
        harness.barrier_when_idle()
        nccl.deregister_mem_pool(pools["NCCL"])


def time_sliced(harness: Harness) -> None:
    """Times all_reduce among ranks that time-slice one GPU.

    It uses only eager calls and a few small sizes, since each NCCL call takes many milliseconds.
    """
    for size in harness.sizes(KIB, 64 * KIB, MIB):
        cases = harness.cases("all_reduce", size)
        for case in cases.values():
            case.call()
            assert case.count_wrong() == 0
        trials = [timing.eager_trial(case.call, harness.device) for case in cases.values()]
        times = [seconds * 1e6 for seconds in timing.median_times(trials)]
        harness.recorder.add(
            "all_reduce in turns", dict(zip(cases, times, strict=True)), size, "float32"
        )


def first_call(harness: Harness) -> None:
    """Records the time and the GPU memory that each library's first all_reduce takes.

    mycoll gets a new group with its default number of blocks, which takes the most memory.
    """
    fresh = group_for("MYCOLL_MAX_CTAS=")
    tensor = torch.randn(MIB, device=harness.device)
    sharers = -(-dist.get_world_size() // torch.cuda.device_count())
    seconds, mebibytes = {}, {}
    for name, group in (harness.groups | {"mycoll": fresh}).items():
        harness.barrier_when_idle()
        free = torch.cuda.mem_get_info()[0]
        harness.barrier_when_idle()
        began = time.perf_counter()
        dist.all_reduce(tensor, group=group)
        torch.cuda.synchronize()
        seconds[name] = timing.slowest(time.perf_counter() - began)
        mebibytes[name] = (free - torch.cuda.mem_get_info()[0]) / sharers / MIB
    harness.barrier_when_idle()
    dist.destroy_process_group(fresh)
    harness.recorder.add("first call", seconds, unit="s")
    harness.recorder.add("GPU memory", mebibytes, unit="MiB")


def host_time(harness: Harness) -> None:
    """Times a small all_reduce on the host, beside a no-op backend that shows torch's overhead."""
    import torch.testing._internal.distributed.fake_pg

    tensor = torch.zeros(256, device=harness.device)
    groups = harness.groups | {"an empty backend": dist.new_group(backend="fake")}

    def trial(call: Callable[[], object], calls: int = 200) -> float:
        call()
        harness.barrier_when_idle()
        began = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - began) / calls * 1e6

    trials = [
        partial(trial, partial(dist.all_reduce, tensor, group=one)) for one in groups.values()
    ]
    harness.recorder.add(
        "host time", dict(zip(groups, timing.median_times(trials), strict=True)), KIB
    )


def memory_bandwidth(harness: Harness) -> None:
    """Records the bandwidth of plain copies on a whole GPU or all cores, as read plus written."""
    source, target = torch.ones(2, 256 * MIB, dtype=torch.uint8, device=harness.device)
    copiers = dist.get_world_size() if harness.device.type == "cpu" else 1
    takes_part = dist.get_rank() < copiers
    torch.set_num_threads(max(len(os.sched_getaffinity(0)) // dist.get_world_size(), 1))
    trial = timing.eager_trial(lambda: takes_part and target.copy_(source), harness.device)
    gigabytes = 2 * copiers * len(source) / 1e9 / timing.median_times([trial])[0]
    torch.set_num_threads(1)
    harness.recorder.add("memory bandwidth", {"a copy": gigabytes}, unit="GB/s")
