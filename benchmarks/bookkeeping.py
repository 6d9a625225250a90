"""Prints the ratio of an eager all_reduce's time with a safeguard to its time without.

    python benchmarks/bookkeeping.py --ranks 2

The two are timed alternately. The safeguards are:

history     Without a call history the watchdog has no rank status to post or compare, so the ratio
            is what fault detection adds to the fast path, apart from each message's signature.
resumption  Keeping sent payloads, to send them again if a connection breaks. It is timed without
            compression, for CPU tensors on two pretend hosts.
"""

import argparse
import functools
import statistics
import sys
from dataclasses import dataclass

import torch
import torch.distributed as dist

from mycoll._cli import launch
from mycoll._cli.bench.cases import make_case
from mycoll._cli.bench.command import say
from mycoll._cli.bench.timing import eager_trial, slowest
from tune import group_for

# Pairs of groups to take the median over: where a group's memory happens to lie affects its time
# more than a safeguard does.
GROUPS = 3
TURNS = 100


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
        (1 << 10, 64 << 10, 1 << 20, 32 << 20),
        "MYCOLL_COMPRESSION=off,MYCOLL_TRANSPORTS=tcp",
        hosts=2,
        is_for_cuda=False,
    ),
}


def run_rank(name: str, own_device: torch.device) -> int:
    safeguard = SAFEGUARDS[name]
    variants = safeguard.settings, f"{safeguard.settings},{safeguard.switch}=0"
    pairs = [[group_for(variant) for variant in variants] for _ in range(GROUPS)]
    say(f"{name:<12}" + "".join(f"{size:>20}" for size in safeguard.sizes))
    for device in dict.fromkeys([own_device, torch.device("cpu")]):
        row = f"{device.type:<12}"
        for size in safeguard.sizes:
            ratios, times = [], []
            for pair in pairs:
                cases = [make_case("all_reduce", size, torch.float32, device, one) for one in pair]
                trials = [eager_trial(case.call, device) for case in cases]
                for turn in range(TURNS):
                    order = (0, 1) if turn % 2 == 0 else (1, 0)
                    seconds = {index: slowest(trials[index]()) for index in order}
                    ratios.append(seconds[0] / seconds[1])
                    times.append(seconds[0])
            row += f"{statistics.median(ratios):>7.3f} ({statistics.median(times) * 1e6:7.1f} us)"
        say(row)
    dist.barrier()
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--only", choices=SAFEGUARDS)
    options = parser.parse_args()
    for name in [options.only] if options.only else SAFEGUARDS:
        safeguard = SAFEGUARDS[name]
        device = "cuda" if safeguard.is_for_cuda and torch.cuda.is_available() else "cpu"
        job = launch.Job(functools.partial(run_rank, name), options.ranks, device, safeguard.hosts)
        if status := job.run():
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
