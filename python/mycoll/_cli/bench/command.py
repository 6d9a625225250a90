"""Checks and times collectives on mycoll and, in the same run, on Gloo or NCCL."""

import argparse
import ctypes
import functools
import os
from collections.abc import Iterator, Sequence

import torch
import torch.cuda.nccl
import torch.distributed as dist

import mycoll
from mycoll._cli import launch
from mycoll._cli.arguments import DTYPES, parse_count, parse_name, parse_size
from mycoll._cli.bench import report, timing, wire
from mycoll._cli.bench.cases import BUS_FACTORS, Case, make_case
from mycoll._torch import takeover

NCCL_THAT_SHARES_A_GPU = 23000


class BenchError(Exception):
    pass


def parse_collective(text: str) -> str:
    return parse_name(text, BUS_FACTORS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "collectives",
        nargs="*",
        type=parse_collective,
        metavar="COLLECTIVE",
        help=f"any of {', '.join(BUS_FACTORS)} (default: all_reduce)",
    )
    add("-n", "--ranks", type=parse_count, help="default: one for each GPU, and at least 2")
    add("--hosts", type=parse_count, help="split this machine's ranks into so many pretend hosts")
    add("--device", type=str.lower, choices=("cpu", "cuda"), help="default: cuda if there is a GPU")
    add("--dtype", type=str.lower, choices=DTYPES, default="float32")
    add("-b", "--min-size", type=parse_size, default="1K", metavar="BYTES", help="default: 1K")
    add("-e", "--max-size", type=parse_size, default="256M", metavar="BYTES", help="default: 256M")
    add(
        "-f",
        "--factor",
        type=functools.partial(parse_count, least=2),
        default=4,
        help="from one size to the next (default: 4)",
    )
    add("--ctas", type=parse_count, help="limit both libraries to this many thread blocks")
    add("--no-peer", action="store_true", help="leave out Gloo or NCCL")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    device_type = options.device or ("cuda" if gpus else "cpu")
    if device_type == "cuda" and not gpus:
        raise BenchError("mycoll bench: torch sees no GPU; use --device cpu")
    if options.min_size > options.max_size:
        raise BenchError("mycoll bench: --min-size is larger than --max-size")
    if launch.is_under_torchrun():
        ranks = int(os.environ["WORLD_SIZE"])
    else:
        ranks = options.ranks or max(gpus if device_type == "cuda" else 0, 2)
    if options.hosts and options.hosts > ranks:
        raise BenchError("mycoll bench: --hosts is larger than the number of ranks")
    if options.hosts and launch.local_ranks(ranks) < ranks:
        raise BenchError("mycoll bench: --hosts is for ranks on one machine")
    if ranks == 1 and "sendrecv" in options.collectives:
        raise BenchError("mycoll bench: sendrecv needs at least 2 ranks")

    if options.ctas:
        os.environ["MYCOLL_MAX_CTAS"] = os.environ["NCCL_MAX_CTAS"] = str(options.ctas)
    shares = device_type == "cuda" and launch.local_ranks(ranks) > gpus
    for name, value in best_nccl_environment(shares).items():
        os.environ.setdefault(name, value)
    main = functools.partial(run_rank, options)
    return launch.Job(main, ranks, device_type, options.hosts).run()


def best_nccl_environment(ranks_share_a_gpu: bool) -> dict[str, str]:
    """Returns the environment variables that give NCCL its best times in these benchmarks.

    Its support for mixing graphs with eager calls is not needed here, and slows replays
    severalfold.
    """
    sharing = {"NCCL_MULTI_RANK_GPU_ENABLE": "1"} if ranks_share_a_gpu else {}
    return {"NCCL_GRAPH_MIXING_SUPPORT": "0"} | sharing


def run_rank(options: argparse.Namespace, device: torch.device) -> int:
    ranks = dist.get_world_size()
    dtype = getattr(torch, options.dtype)
    hosts = f" on {options.hosts} pretend hosts" if options.hosts else ""
    say(f"# {ranks} ranks{hosts}, {options.dtype}, {describe(device)}, torch {torch.__version__}")
    say(f"# Times are the slowest rank's, and the median of {timing.REPEATS} repeats.")
    if device.type == "cuda":
        say("# Each is the better of eager calls and CUDA graph replay.")
    assert dist.group.WORLD is not None
    groups = {"mycoll": dist.group.WORLD} | ({} if options.no_peer else make_peer(device))
    dist.all_reduce(torch.zeros(1, device=device))  # Connects the ranks.
    transports = wire.transports_of(dist.group.WORLD, device)
    if transports:
        say(f"# mycoll's ranks are linked by {' and '.join(transports)}.")
    crosses_network = not wire.NETWORKS.isdisjoint(transports)
    compression = mycoll.stats().compression if crosses_network else "off"

    wrong = 0
    for collective in options.collectives or ["all_reduce"]:
        say(report.heading(collective, list(groups)))
        wire_rows = []
        for size in sizes(options.min_size, options.max_size, options.factor):
            cases = [
                make_case(collective, size, dtype, device, group, compression)
                for group in groups.values()
            ]
            count, results = cases[0].count, measure_cases(cases, device)
            size = count * dtype.itemsize
            say(report.row(collective, ranks, size, count, results))
            wrong += sum(result.wrong for result in results)
            if crosses_network:
                lossy_mode = wire.lossy_mode_for(compression, collective, size, dtype)
                wire_rows.append(report.wire_row(size, lossy_mode, traffic_of(cases[0])))
        if crosses_network:
            say("\n".join([report.wire_heading(compression), *wire_rows]))
    say(f"\n# {wrong} wrong elements")
    return int(wrong > 0)


def measure(
    collective: str,
    size: int,
    dtype: torch.dtype,
    device: torch.device,
    groups: Sequence[dist.ProcessGroup],
) -> tuple[int, list[report.Measurement]]:
    """Checks and times a collective on each group. Returns the element count and the results."""
    cases = [make_case(collective, size, dtype, device, group) for group in groups]
    return cases[0].count, measure_cases(cases, device)


def measure_cases(cases: Sequence[Case], device: torch.device) -> list[report.Measurement]:
    wrong = torch.zeros(len(cases), dtype=torch.int64)
    for index, case in enumerate(cases):
        case.call()
        wrong[index] = case.count_wrong()
    dist.all_reduce(wrong)

    ways = [timing.eager_trial] + ([timing.graph_trial] if device.type == "cuda" else [])
    trials = [
        way(case.call, device, refill)
        for case, refill in zip(cases, refills_for(cases, device), strict=True)
        for way in ways
    ]
    times = timing.median_times(trials)
    best = [min(times[at : at + len(ways)]) for at in range(0, len(times), len(ways))]
    return list(map(report.Measurement, best, wrong.tolist()))


def refills_for(cases: Sequence[Case], device: torch.device) -> list[timing.Refill | None]:
    """Returns how to restore each case's input while timing it. Each must have been called once.

    Summing one tensor again and again makes it equal on all ranks and then infinite, which would
    flatter compression. Where nothing is compressed the values cannot matter, and one tensor is
    kept, because going through several would add cache misses to the time.
    """
    values_matter = any(wire.may_compress(case.group, device) for case in cases)
    return [case.refill if values_matter else None for case in cases]


def traffic_of(case: Case) -> wire.Traffic:
    if case.refill:
        case.refill(1)
    return wire.traffic_of(case.call, case.group)


def make_peer(device: torch.device) -> dict[str, dist.ProcessGroup]:
    """Returns {name: group} for Gloo or NCCL, to compare with, or {} if it cannot run here."""
    backend = "gloo" if device.type == "cpu" else "nccl"
    if not dist.is_backend_available(backend):
        say(f"# No peer: this torch has no {backend}.")
        return {}
    if takeover.replaces(backend):
        say(f"# No peer: `mycoll run` or LD_PRELOAD has put mycoll in the place of {backend}.")
        return {}
    name = "Gloo"
    if backend == "nccl":
        version = loaded_nccl_version()
        name = f"NCCL {version // 10000}.{version // 100 % 100}.{version % 100}"
        if shares_a_gpu() and version < NCCL_THAT_SHARES_A_GPU:
            say(f"# No peer: {name} refuses ranks that share a GPU; preload 2.30 or later.")
            return {}
    group = dist.new_group(backend=backend)
    assert isinstance(group, dist.ProcessGroup)
    return {name: group}


def loaded_nccl_version() -> int:
    """Returns the version code of the NCCL in this process, such as 23000 for 2.30.0.

    The library is asked directly: torch reports the version it was built with, not a preloaded one.
    """
    try:
        version = ctypes.c_int()
        ctypes.CDLL("libnccl.so.2", os.RTLD_NOLOAD).ncclGetVersion(ctypes.byref(version))
    except OSError:  # NCCL is linked statically into torch.
        major, minor, patch = torch.cuda.nccl.version()[:3]
        return int(major * 10000 + minor * 100 + patch)
    return version.value


def shares_a_gpu() -> bool:
    return launch.local_ranks(dist.get_world_size()) > torch.cuda.device_count()


def describe(device: torch.device) -> str:
    if device.type == "cpu":
        return f"{len(os.sched_getaffinity(0))} CPU cores"
    return torch.cuda.get_device_name(device) + (", shared by ranks" if shares_a_gpu() else "")


def sizes(first: int, last: int, factor: int) -> Iterator[int]:
    while first <= last:
        yield first
        first *= factor


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)
