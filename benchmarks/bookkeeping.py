"""Prints the ratio of an eager all_reduce's time with the call history to its time without.

    python benchmarks/bookkeeping.py --ranks 2

The two are timed alternately. Without a history the watchdog has no rank status to post or compare,
so the ratio is what fault detection adds to the fast path, apart from each message's signature.
"""

import argparse
import statistics
import sys

import torch
import torch.distributed as dist

from mycoll._cli import launch
from mycoll._cli.bench.cases import make_case
from mycoll._cli.bench.command import say
from mycoll._cli.bench.timing import eager_trial, slowest
from tune import group_for

SIZES = 1 << 10, 64 << 10, 1 << 20
# Pairs of groups to take the median over: where a group's memory happens to lie affects its time
# more than the history does.
GROUPS = 3
TURNS = 100


def run_rank(own_device: torch.device) -> int:
    pairs = [(group_for(""), group_for("keeps_history=0")) for _ in range(GROUPS)]
    say(f"{'tensors':<8}" + "".join(f"{size:>18}" for size in SIZES))
    for device in dict.fromkeys([own_device, torch.device("cpu")]):
        row = f"{device.type:<8}"
        for size in SIZES:
            ratios, times = [], []
            for pair in pairs:
                cases = [make_case("all_reduce", size, torch.float32, device, one) for one in pair]
                trials = [eager_trial(case.call, device) for case in cases]
                for turn in range(TURNS):
                    order = (0, 1) if turn % 2 == 0 else (1, 0)
                    seconds = {index: slowest(trials[index]()) for index in order}
                    ratios.append(seconds[0] / seconds[1])
                    times.append(seconds[0])
            row += f"{statistics.median(ratios):>7.3f} ({statistics.median(times) * 1e6:5.1f} us)"
        say(row)
    dist.barrier()
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--ranks", type=int, default=2)
    ranks = parser.parse_args().ranks
    return launch.Job(run_rank, ranks, "cuda" if torch.cuda.is_available() else "cpu").run()


if __name__ == "__main__":
    sys.exit(main())
