"""Prints the ratio of an eager call's time with a safeguard to its time without.

    python benchmarks/bookkeeping.py --ranks 2

The two are timed alternately. The safeguards are:

history     Without a call history the watchdog has no rank status to post or compare, so the ratio
            is what fault detection adds to the fast path, apart from each message's signature.
resumption  Keeping sent payloads, to send them again if a connection breaks. It is timed without
            compression, for CPU tensors on two pretend hosts.
"""

import argparse
import functools
import itertools
import statistics
import sys
from dataclasses import dataclass

import torch
import torch.distributed as dist

from mycoll._cli import launch
from mycoll._cli.bench import timing
from mycoll._cli.bench.cases import make_case
from mycoll._cli.bench.command import parse_collective, say
from tune import group_for

# Pairs of groups to take the median over: where a group's memory happens to lie affects its time
# more than a safeguard does.
PAIRS = 24
TURNS = 10


@dataclass
class Safeguard:
    switch: str  # The field of Tuning that turns it off.
    sizes: tuple[int, ...]
    settings: str = ""  # For both groups of a pair.
    hosts: int | None = None
    is_for_cuda: bool = True


SAFEGUARDS = {
    "history": Safeguard("keeps_history", (1 << 10, 64 << 10, 1 << 20)),
    "resumption": Safeguard(
        "keeps_payloads",
        (1 << 10, 64 << 10, 256 << 10, 1 << 20, 32 << 20),
        "MYCOLL_COMPRESSION=off,MYCOLL_TRANSPORTS=tcp",
        hosts=2,
        is_for_cuda=False,
    ),
}


def time_pair(
    safeguard: Safeguard, collective: str, device: torch.device
) -> list[list[tuple[float, float]]]:
    """Makes two groups. Returns, for each size and turn, the seconds with and without."""
    groups = [group_for(f"{safeguard.settings},{safeguard.switch}={on}") for on in (1, 0)]
    by_size = []
    for size in safeguard.sizes:
        cases = [make_case(collective, size, torch.float32, device, one) for one in groups]
        trials = [timing.eager_trial(case.call, device) for case in cases]
        turns = []
        for turn in range(TURNS):
            order = (0, 1) if turn % 2 == 0 else (1, 0)
            seconds = {index: timing.slowest(trials[index]()) for index in order}
            turns.append((seconds[0], seconds[1]))
        by_size.append(turns)
    for group in groups:
        dist.destroy_process_group(group)
    return by_size


def run_rank(name: str, collective: str, own_device: torch.device) -> int:
    safeguard = SAFEGUARDS[name]
    timing.REPEAT_SECONDS = 0.005  # Short turns are disturbed alike.
    say(f"{name:<12}" + "".join(f"{size:>20}" for size in safeguard.sizes))
    for device in dict.fromkeys([own_device, torch.device("cpu")]):
        row = f"{device.type:<12}"
        pairs = [time_pair(safeguard, collective, device) for _ in range(PAIRS)]
        for of_size in zip(*pairs, strict=True):
            turns = list(itertools.chain(*of_size))
            ratio = statistics.median(guarded / bare for guarded, bare in turns)
            time = statistics.median(guarded for guarded, _ in turns)
            row += f"{ratio:>7.3f} ({time * 1e6:7.1f} us)"
        say(row)
    dist.barrier()
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--only", choices=SAFEGUARDS)
    parser.add_argument("--collective", type=parse_collective, default="all_reduce")
    options = parser.parse_args()
    for name in [options.only] if options.only else SAFEGUARDS:
        safeguard = SAFEGUARDS[name]
        device = "cuda" if safeguard.is_for_cuda and torch.cuda.is_available() else "cpu"
        each_rank = functools.partial(run_rank, name, options.collective)
        if status := launch.Job(each_rank, options.ranks, device, safeguard.hosts).run():
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
