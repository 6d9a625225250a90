"""Times an eager all_reduce with the history of calls over one without, in alternating turns.

    python benchmarks/bookkeeping.py --ranks 2

Without a history the watchdog has no bulletins to post or compare, so this is what fault detection
adds to the fast path, apart from the signature in each message's header.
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
GROUPS = 3  # Where a group's memory happens to lie matters more than what is measured here.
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
