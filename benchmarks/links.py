"""Measures how well CUDA calls fill each kind of link.

    tools/with-mps python benchmarks/links.py
    python benchmarks/links.py --only proxy

Ranks get a GPU each if there are enough, and otherwise need MPS. The sections are:

    pcie        calls through host memory, beside the copy engines; what compute loses
    latency     a large message and all_reduce; compare with a build that delays the links
    hosts       a small all_reduce on 2 hosts of 1 rank, and on 2 hosts of 4
    allocator   all_reduce on mycoll's allocator, beside torch's symmetric memory
    proxy       the proxy thread over a wire that costs nothing; needs no GPU
"""

import argparse
import gc
import os
import sys
from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist

import mycoll
from mycoll._cli import launch
from mycoll._cli.bench import command, timing
from mycoll._cli.bench.cases import Case, make_case
from mycoll._cli.terminal import format_size, table
from suite import compiled, overlap, pcie
from tune import group_for

KIB, MIB = 1 << 10, 1 << 20

Row = Sequence[str]
Measure = Callable[[torch.device], list[Row]]


def seconds_of(cases: Sequence[Case], device: torch.device) -> list[float]:
    results = command.measure_cases(cases, device)
    if any(result.wrong for result in results):
        raise SystemExit("a result was wrong")
    return [result.seconds for result in results]


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us"


def sum_of(size: int, device: torch.device, dtype: torch.dtype = torch.float32) -> Case:
    assert dist.group.WORLD is not None
    return make_case("all_reduce", size, dtype, device, dist.group.WORLD)


def through_pcie(device: torch.device) -> list[Row]:
    group = group_for("MYCOLL_TRANSPORTS=shm,MYCOLL_COMPRESSION=off")
    rows: list[Row] = [("Call", "Time", "Copy rate", "Share of it")]
    calls = [("all_reduce", size) for size in (128 * KIB, MIB, 64 * MIB)]
    for name, size in *calls, ("all_gather", 64 * MIB):
        rate = pcie.duplex_copy_rate(device)
        [time] = seconds_of([make_case(name, size, torch.float32, device, group)], device)
        share = pcie.bytes_each_way(name, size) / time / rate
        call = f"{name} of {format_size(size)}"
        rows.append((call, microseconds(time), f"{rate / 1e9:.1f} GB/s", f"{share:.0%}"))
    by_copies = group_for("MYCOLL_TRANSPORTS=shm,MYCOLL_EXECUTOR=overlap")
    groups = {"alone": None, "fused": group, "stream-ordered": by_copies}
    times = overlap.times_beside_all_gather(groups, device)
    alone = times.pop("alone")[0]
    slowdowns = {name: beside[0] / alone - 1 for name, beside in times.items()}
    return rows + [(f"Products, {name}", f"{one:+.1%}", "", "") for name, one in slowdowns.items()]


def large_calls(device: torch.device) -> list[Row]:
    size, rank = 256 * MIB, dist.get_rank()
    data = torch.full((size,), rank + 1, dtype=torch.uint8, device=device)

    def send_to_rank_1() -> None:
        if rank < 2:
            (dist.recv if rank else dist.send)(data, 1 - rank)
        else:
            data[0].zero_()  # A graph cannot be empty.

    assert dist.group.WORLD is not None
    message = Case(
        dist.group.WORLD, size, send_to_rank_1, lambda: int((data != 1).sum()) if rank < 2 else 0
    )
    # Only a collective tells a rank how many others share its GPU, and so cuts its blocks.
    [alone] = seconds_of([message], device)
    [total] = seconds_of([sum_of(size, device)], device)
    [shared] = seconds_of([message], device)
    as_for_nvlink = group_for("MYCOLL_PROTO=simple,cuda_shared_slot_limit=1M")
    [wide] = seconds_of(
        [make_case("all_reduce", size, torch.float32, device, as_for_nvlink)], device
    )
    return [
        ("A message of 256 MiB", f"{size / alone / 1e9:.0f} GB/s"),
        ("The same after a collective", f"{size / shared / 1e9:.0f} GB/s"),
        ("all_reduce of 256 MiB", microseconds(total)),
        ("The same, as NVLink would run it", microseconds(wide)),
    ]


def small_calls(device: torch.device) -> list[Row]:
    dtypes = torch.float32, torch.bfloat16
    times = seconds_of([sum_of(KIB, device, dtype) for dtype in dtypes], device)
    return [
        (f"1 KiB of {one}", microseconds(time)) for one, time in zip(dtypes, times, strict=True)
    ]


def from_the_allocator(device: torch.device) -> list[Row]:
    from torch.distributed import _symmetric_memory

    assert dist.group.WORLD is not None
    name, pool = dist.group.WORLD.group_name, torch.cuda.MemPool(mycoll.allocator())

    def row_for(size: int) -> Row:
        with torch.cuda.use_mem_pool(pool):
            ours = sum_of(size, device, torch.bfloat16)
        tensor = _symmetric_memory.empty(size // 2, dtype=torch.bfloat16, device=device).normal_()
        _symmetric_memory.rendezvous(tensor, name)
        seconds_of([ours], device)  # Also gives the peers time to map the tensor.
        calls = ours.call, lambda: torch.ops.symm_mem.two_shot_all_reduce_(tensor, "sum", name)
        own, theirs = timing.median_times([timing.graph_trial(call, device) for call in calls])
        return format_size(size), microseconds(own), microseconds(theirs), f"{theirs / own:.2f}x"

    heading = "bfloat16", "mycoll", "torch's two-shot", "Speedup"
    return [heading, *(row_for(256 * KIB << step) for step in range(5))]


# For each section: what to measure, and the numbers of ranks and of pretend hosts.
ON_GPUS: dict[str, tuple[Measure, list[tuple[int, int | None]]]] = {
    "pcie": (through_pcie, [(2, None), (4, None)]),
    "latency": (large_calls, [(2, None), (4, None), (8, None)]),
    "hosts": (small_calls, [(2, 2), (8, 2)]),
    "allocator": (from_the_allocator, [(2, None), (4, None)]),
}


def run_on_gpus(section: str) -> int:
    measure, placements = ON_GPUS[section]

    def main(device: torch.device) -> int:
        gc.freeze()  # Otherwise each graph capture's collection walks all of torch's objects.
        command.say("\n".join([*table(measure(device)), ""]))
        return 0

    status = 0
    for ranks, hosts in placements:
        print(f"{section}, on {ranks} ranks{f' and {hosts} hosts' if hosts else ''}", flush=True)
        status |= launch.Job(main, ranks, "cuda", hosts, start_method="fork").run()
    return status


def run_proxy() -> int:
    rows = [
        (str(ranks), f"{rate:.0f} GB/s", f"{window:.0f} MiB")
        for ranks, (rate, window) in compiled.proxy_rates([16, 1024]).items()
    ]
    print(*table([("Ranks", "One proxy thread", "In flight"), *rows]), "", sep="\n")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    sections = [*ON_GPUS, "proxy"]
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    chosen = parser.parse_args().only
    if set(chosen) & set(ON_GPUS) and torch.cuda.device_count() == 0:
        parser.error("torch sees no GPU")
    os.environ["TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES"] = "1"
    timing.REPEAT_SECONDS = 0.01  # A GPU's times vary less than a processor's.
    return max(run_on_gpus(name) if name in ON_GPUS else run_proxy() for name in chosen)


if __name__ == "__main__":
    sys.exit(main())
