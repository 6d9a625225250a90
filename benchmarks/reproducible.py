"""Prints how many times slower reproducible sums make all_reduce, on 1, 2 and 4 pretend hosts.

tools/with-mps python benchmarks/reproducible.py --ranks 8 --ctas 16
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist

from mycoll._cli import launch
from mycoll._cli.bench.command import measure, say

SIZES = 1 << 10, 1 << 20, 32 << 20


def group_with(reproducible: str) -> dist.ProcessGroup:
    os.environ["MYCOLL_REPRODUCIBLE"] = reproducible
    group = dist.new_group(backend="mycoll")
    assert isinstance(group, dist.ProcessGroup)
    return group


def run_rank(own_device: torch.device) -> int:
    say(f"{'tensors':<8}{'hosts':>6}" + "".join(f"{size:>10}" for size in SIZES))
    wrong = 0
    for hosts in 1, 2, 4:
        os.environ["MYCOLL_HOSTID"] = str(dist.get_rank() * hosts // dist.get_world_size())
        groups = [group_with("0"), group_with("1")]
        for device in dict.fromkeys([own_device, torch.device("cpu")]):
            row = f"{device.type:<8}{hosts:>6}"
            for size in SIZES:
                _, (usual, reproducible) = measure(
                    "all_reduce", size, torch.float32, device, groups
                )
                row += f"{reproducible.seconds / usual.seconds:>10.2f}"
                wrong += usual.wrong + reproducible.wrong
            say(row)
        dist.barrier()
        for group in groups:
            dist.destroy_process_group(group)
    say(f"{wrong} wrong elements")
    return int(wrong > 0)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--ranks", type=int, default=8)
    parser.add_argument("--ctas", default="32", help="thread blocks")
    options = parser.parse_args()
    os.environ["MYCOLL_MAX_CTAS"] = options.ctas
    return launch.Job(run_rank, options.ranks, "cuda" if torch.cuda.is_available() else "cpu").run()


if __name__ == "__main__":
    sys.exit(main())
