"""Measures all_reduce by every algorithm and protocol, beside what was predicted for each.

    python benchmarks/predictions.py --ranks 4 --ctas 16

The output ends with the errors of the cost model and of the simulator, and with how much slower the
scheduler's choice is than the fastest plan. On GPUs, times are those of graph replays.
"""

import argparse
import functools
import os
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from unittest import mock

import torch
import torch.distributed as dist

from mycoll._cli import launch
from mycoll._cli.arguments import parse_size
from mycoll._cli.bench import timing
from mycoll._cli.bench.cases import make_case
from mycoll._cli.bench.command import refills_for, say
from mycoll._cli.explain.explanation import Call, Candidate, explain
from mycoll._topo.probe import this_machine

# The largest size in bytes at which each protocol is measured.
PROTOCOLS = {"Simple": 1 << 40, "LL": 4 << 20, "LL128": 1 << 40}


@dataclass
class Row:
    size: int
    predicted: Candidate
    microseconds: float


def predict(options: argparse.Namespace, size: int) -> Candidate:
    hosts = options.hosts or 1
    call = Call("all_reduce", size, "float32", options.device, hosts, options.ranks // hosts)
    return explain(call, this_machine()).chosen


def measure(
    options: argparse.Namespace, device: torch.device, algorithm: str, protocol: str
) -> Iterator[Row]:
    trial = timing.graph_trial if device.type == "cuda" else timing.eager_trial
    with mock.patch.dict(os.environ, MYCOLL_ALGO=algorithm, MYCOLL_PROTO=protocol):
        group = dist.new_group(backend="mycoll")
        assert isinstance(group, dist.ProcessGroup)
        for size in options.sizes:
            predicted = predict(options, size)
            is_forced = (predicted.algorithm, predicted.protocol) == (algorithm, protocol)
            if is_forced and size <= PROTOCOLS[protocol]:
                case = make_case("all_reduce", size, torch.float32, device, group)
                case.call()
                timed = trial(case.call, device, *refills_for([case], device))
                yield Row(size, predicted, 1e6 * timing.median_times([timed])[0])
    dist.barrier()
    dist.destroy_process_group(group)


def summary(name: str, ratios: list[float]) -> str:
    errors = [abs(ratio - 1) for ratio in ratios]
    return (
        f"{name}: median {statistics.median(errors):.0%} off; "
        f"{min(ratios):.2f} to {max(ratios):.2f} times the measured time"
    )


def run_rank(options: argparse.Namespace, device: torch.device) -> int:
    timing.REPEAT_SECONDS = 0.003
    say(f"{'bytes':>10} {'plan':<22}{'measured':>10}{'model':>10}{'simulator':>10}  microseconds")
    rows = []
    for algorithm in "oneshot", "twoshot", "ring", "tree", "hierarchical":
        for protocol in PROTOCOLS:
            for row in measure(options, device, algorithm, protocol):
                times = (
                    row.microseconds,
                    row.predicted.microseconds,
                    row.predicted.simulated_microseconds,
                )
                say(
                    f"{row.size:>10} {f'{algorithm} {protocol}':<22}"
                    + "".join(f"{time or 0:>10.1f}" for time in times)
                )
                rows.append(row)

    say(
        summary(
            "cost model", [(row.predicted.microseconds or 0) / row.microseconds for row in rows]
        )
    )
    say(
        summary(
            "simulator",
            [(row.predicted.simulated_microseconds or 0) / row.microseconds for row in rows],
        )
    )
    losses = []
    for size in options.sizes:
        times_of = {
            (row.predicted.algorithm, row.predicted.protocol): row.microseconds
            for row in rows
            if row.size == size
        }
        chosen = predict(options, size)
        losses.append(times_of[chosen.algorithm, chosen.protocol] / min(times_of.values()))
    say("chosen over fastest, by size: " + " ".join(f"{loss:.2f}" for loss in losses))
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--hosts", type=int, help="pretend hosts")
    parser.add_argument("--ctas", default="32", help="thread blocks")
    parser.add_argument(
        "--sizes",
        type=lambda text: [parse_size(size) for size in text.split(",")],
        default="1K,16K,64K,256K,1M,4M,32M",
    )
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    os.environ["MYCOLL_MAX_CTAS"] = options.ctas
    each_rank = functools.partial(run_rank, options)
    return launch.Job(each_rank, options.ranks, options.device, options.hosts).run()


if __name__ == "__main__":
    sys.exit(main())
