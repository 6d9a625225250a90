"""Times all_reduce under several settings of the engine's private thresholds, side by side.

    python benchmarks/tune.py --ranks 4 --sizes 64K,1M MYCOLL_PROTO=ll cuda_slot_limit=8K,ll_limit=1

Each argument is one variant; the names are settings, or fields of Tuning in csrc/base/settings.h.
The first column has the defaults, and the last Gloo or NCCL.
"""

import argparse
import functools
import os
import sys
from unittest import mock

import torch
import torch.distributed as dist

from mycoll._cli import launch
from mycoll._cli.arguments import parse_size
from mycoll._cli.bench.command import make_peer, measure, parse_collective, say
from mycoll._torch import loader


def group_for(variant: str) -> dist.ProcessGroup:
    """Creates a mycoll group with the comma-separated name=value pairs in `variant`.

    Upper-case names are environment variables, and the others are fields of Tuning.
    """
    tuning = loader.load().Tuning()
    with mock.patch.dict(os.environ):
        for setting in filter(None, variant.split(",")):
            name, value = setting.split("=")
            if name.isupper():
                os.environ[name] = value
            else:
                setattr(tuning, name, 0 if value == "0" else parse_size(value))
        group = dist.new_group(backend="mycoll", pg_options=tuning)
    assert isinstance(group, dist.ProcessGroup)
    return group


def run_rank(options: argparse.Namespace, device: torch.device) -> int:
    variants = ["", *options.variants]
    groups = [group_for(variant) for variant in variants]
    for name, group in make_peer(device).items():
        variants.append(name)
        groups.append(group)
    say(f"{options.collective}, {dist.get_world_size()} ranks, {options.dtype}, microseconds")
    for number, variant in enumerate(variants):
        say(f"  {number}: {variant or 'defaults'}")
    say(f"{'':>6}" + "".join(f"{number:>10}" for number in range(len(variants))))
    wrong = 0
    for size in options.sizes.split(","):
        dtype = getattr(torch, options.dtype)
        _, results = measure(options.collective, parse_size(size), dtype, device, groups)
        say(f"{size:>6}" + "".join(f"{result.seconds * 1e6:>10.1f}" for result in results))
        wrong += sum(result.wrong for result in results)
    say(f"{wrong} wrong elements")
    return int(wrong > 0)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("variants", nargs="*")
    parser.add_argument("--collective", type=parse_collective, default="all_reduce")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--hosts", type=int, help="pretend hosts")
    parser.add_argument("--sizes", default="1K,64K,1M,16M,256M")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    each_rank = functools.partial(run_rank, options)
    return launch.Job(each_rank, options.ranks, options.device, options.hosts).run()


if __name__ == "__main__":
    sys.exit(main())
