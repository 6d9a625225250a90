"""Times a number of small all_reduce calls, made one by one and coalesced, beside Gloo or NCCL.

python benchmarks/coalescing.py --ranks 4 --calls 16 --size 4K
"""

import argparse
import functools
import sys

import torch
import torch.distributed as dist

from mycoll._cli import launch
from mycoll._cli.arguments import parse_size
from mycoll._cli.bench import timing
from mycoll._cli.bench.command import make_peer, say


def one_by_one(group: dist.ProcessGroup, tensors: list[torch.Tensor]) -> None:
    for tensor in tensors:
        dist.all_reduce(tensor, group=group)


def coalesced(group: dist.ProcessGroup, tensors: list[torch.Tensor]) -> None:
    options = dist.AllreduceCoalescedOptions()
    options.asyncOp = False
    if work := group.allreduce_coalesced(tensors, options):
        work.wait()


def run_rank(options: argparse.Namespace, device: torch.device) -> int:
    tensors = [torch.zeros(options.size // 4, device=device) for _ in range(options.calls)]
    trials = {"eager": timing.eager_trial}
    if device.type == "cuda":
        trials["graph"] = timing.graph_trial
    assert dist.group.WORLD is not None
    groups = {"mycoll": dist.group.WORLD} | make_peer(device)

    cases = {
        f"{name}, {way.__name__}, {mode}": trial(functools.partial(way, group, tensors), device)
        for name, group in groups.items()
        for way in (one_by_one, coalesced)
        for mode, trial in trials.items()
    }
    say(f"{options.calls} calls of {options.size} bytes, {options.ranks} ranks, microseconds")
    for label, seconds in zip(cases, timing.median_times(list(cases.values())), strict=True):
        say(f"{seconds * 1e6:10.1f}  {label}")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--calls", type=int, default=16)
    parser.add_argument("--size", type=parse_size, default="4K")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    return launch.Job(functools.partial(run_rank, options), options.ranks, options.device).run()


if __name__ == "__main__":
    sys.exit(main())
