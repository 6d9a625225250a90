"""Measures mycoll on small networks and in large groups, with CPU tensors.

    python benchmarks/networks.py
    python benchmarks/networks.py --only start-up

The hosts are network namespaces, which needs root. The sections are:

    links      all_reduce over several NICs and round a ring of cables, beside what they can carry
    start-up   the time, store traffic, descriptors and memory of joining a group of 32 and of 256
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store, TCPStore

from mycoll._cli.launch import run_processes
from mycoll._cli.terminal import format_size, table
from mycoll._torch import loader
from suite import namespaces
from suite.namespaces import Host

Result = TypeVar("Result")
Row = tuple[str, ...]

RANKS_PER_HOST = 8
FIRST_ADDRESS = "10.77.0.1"
STORE_PORT = 29500


def on_ranks(hosts: Sequence[Host], work: Callable[[int], Result]) -> list[Result]:
    """Runs `work(rank)` in a process on each of `hosts`, and returns the results by rank."""
    results = multiprocessing.get_context("fork").Manager().dict()

    def run(rank: int) -> None:
        hosts[rank].enter()
        torch.set_num_threads(1)
        results[rank] = work(rank)

    run_processes(run, len(hosts), "fork")
    return [results[rank] for rank in range(len(hosts))]


def bus_megabits(hosts: Sequence[Host], size: int) -> float:
    """The bus bandwidth of an all_reduce without compression, on the slowest rank."""
    ranks = len(hosts)

    def work(rank: int) -> float:
        dist.init_process_group("mycoll", f"file://{folder}/store", rank=rank, world_size=ranks)
        tensor = torch.zeros(size // 4)
        seconds = []
        for _ in range(4):
            dist.barrier()
            began = time.perf_counter()
            dist.all_reduce(tensor)
            seconds.append(time.perf_counter() - began)
        dist.destroy_process_group()
        return statistics.median(seconds[1:])

    with tempfile.TemporaryDirectory() as folder:
        return 8e-6 * size * 2 * (ranks - 1) / ranks / max(on_ranks(hosts, work))


def measure_links(is_quick: bool) -> list[Row]:
    size = 1 << 20 if is_quick else 24 << 20
    rows: list[Row] = [("Network, in Mbit/s", "Hosts", "Carries", "Measured", "Share")]

    def add(network: str, hosts: Sequence[Host], capacity: int) -> None:
        rate = bus_megabits(hosts, size)
        rows.append(
            (network, str(len(hosts)), str(capacity), f"{rate:.0f}", f"{rate / capacity:.2f}")
        )

    networks = (2, [200, 400]), (2, [400]), (2, [5, 500]), (2, [100, 200, 400]), (4, [100, 200])
    for count, rates in networks[: 1 if is_quick else None]:
        with namespaces.switched_hosts(count, rates) as hosts:
            add(f"NICs of {' + '.join(map(str, rates))}", hosts, sum(rates))
    with namespaces.unconnected_hosts(range(4)) as hosts:
        namespaces.cable_in_a_ring(hosts)
        for host in hosts:
            host.limit("next", 300)
            host.limit("previous", 300)
        add("a ring of cables of 300, one way", hosts, 300)
    return rows


class CountingStore(Store):
    """Counts the bytes that a rank reads from a store."""

    def __init__(self, inner: Store) -> None:
        super().__init__()
        self.inner, self.bytes_read = inner, 0

    def set(self, key: str, value: Any) -> None:
        self.inner.set(key, value)

    def append(self, key: str, value: Any) -> None:
        self.inner.append(key, value)  # type: ignore[attr-defined]

    def add(self, key: str, value: int) -> int:
        return self.inner.add(key, value)

    def check(self, keys: list[str]) -> bool:
        return self.inner.check(keys)

    def get(self, key: str) -> bytes:
        value = self.inner.get(key)
        self.bytes_read += len(value)
        return value


def descriptors_and_memory() -> tuple[int, int]:
    """The open descriptors, and the resident bytes that are not a file's."""
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    kibibytes = sum(int(status[kind].split()[0]) for kind in ("RssAnon", "RssShmem"))
    return len(list(Path("/proc/self/fd").iterdir())), kibibytes << 10


def start_up_row(hosts: Sequence[Host]) -> Row:
    places = [host for host in hosts for _ in range(RANKS_PER_HOST)]
    ranks = len(places)
    ready = multiprocessing.get_context("fork").Barrier(ranks)

    def work(rank: int) -> tuple[float, int, int, int]:
        if rank > 0:
            ready.wait()
        server = TCPStore(FIRST_ADDRESS, STORE_PORT, is_master=rank == 0)
        if rank == 0:
            ready.wait()
        store = CountingStore(server)
        ready.wait()
        before, began = descriptors_and_memory(), time.perf_counter()
        dist.init_process_group("mycoll", store=store, rank=rank, world_size=ranks)
        seconds = time.perf_counter() - began
        dist.all_reduce(total := torch.ones(1 << 18))
        assert total.eq(ranks).all()
        after = descriptors_and_memory()
        ready.wait()
        dist.destroy_process_group()
        return seconds, store.bytes_read, after[0] - before[0], after[1] - before[1]

    seconds, read, descriptors, memory = zip(*on_ranks(places, work), strict=True)
    traffic = format_size(sum(read[1:])), format_size(read[0])
    return (
        str(ranks),
        f"{max(seconds):.2f} s",
        *traffic,
        str(max(descriptors)),
        format_size(max(memory)),
    )


def measure_start_up(is_quick: bool) -> list[Row]:
    rows: list[Row] = [
        ("Ranks", "Time", "Read by ranks from 1", "by rank 0", "Descriptors", "Memory")
    ]
    for count in [2] if is_quick else [4, 32]:
        with namespaces.switched_hosts(count, [None]) as hosts:
            rows.append(start_up_row(hosts))
    return rows


SECTIONS = {"links": measure_links, "start-up": measure_start_up}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="these sections")
    add("--quick", action="store_true", help="small cases, to try it out")
    options = parser.parse_args()
    if reason := namespaces.why_no_namespaces():
        parser.error(reason)
    os.environ["MYCOLL_COMPRESSION"] = "off"
    loader.load()
    for section in options.only:
        print(*table(SECTIONS[section](options.quick)), "", sep="\n", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
