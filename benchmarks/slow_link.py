"""Measures compression on a slow link, beside NCCL or Gloo, and writes results.json and report.md.

    python benchmarks/slow_link.py gpu --nccl path/to/libnccl.so.2
    python benchmarks/slow_link.py cpu --only table

The ranks act as several hosts, joined by a loopback interface that tools/with-slow-link limits to
10 Gbit/s for GPUs and 1 Gbit/s for CPUs. That needs root. The sections are:

    table      training steps and collectives, beside NCCL or Gloo
    overhead   what `auto` costs where it cannot gain
    rates      up to which rate of the link coding pays
    error      the error of a sum of gradients in each lossy mode
    loss       the loss of a training run in each lossy mode, beside exact runs
"""

import argparse
import os
import sys
from pathlib import Path
from typing import NoReturn

import torch

from suite import results
from suite.compression import jobs, journal, link, report, scales

WITH_MPS = Path(__file__).resolve().parents[1] / "tools" / "with-mps"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("device", choices=["cpu", "gpu"])
    add("--out", type=Path, help="the folder; by default build/compression-cpu or -gpu")
    add("--only", nargs="+", choices=jobs.SECTIONS, default=jobs.SECTIONS, help="these sections")
    add("--nccl", type=Path, help="a libnccl.so.2 to use instead of torch's")
    add("--timeout", type=float, metavar="SECONDS", help="for each job, instead of its own limit")
    add("--quick", action="store_true", help="a tiny model and few repeats, to try it out")
    add("--on-slow-link", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.nccl and not options.nccl.is_file():
        parser.error(f"there is no file {options.nccl}")
    if options.device == "gpu" and torch.cuda.device_count() == 0:
        parser.error("torch sees no GPU")
    options.out = options.out or Path("build", f"compression-{options.device}")
    return options


def restart_on_slow_link(options: argparse.Namespace) -> NoReturn:
    """Runs this command again in its own network namespace, and under MPS if ranks share GPUs."""
    if options.nccl:
        os.environ["LD_PRELOAD"] = str(options.nccl.resolve())
    shares = options.device == "gpu" and torch.cuda.device_count() < jobs.MOST_RANKS
    needs_mps = shares and "CUDA_MPS_PIPE_DIRECTORY" not in os.environ
    command = [*link.TOOL, "inf", *[str(WITH_MPS)] * needs_mps, sys.executable, *sys.argv]
    os.execv(command[0], [*command, "--on-slow-link"])


def main() -> int:
    options = parse_options()
    if not options.on_slow_link:
        restart_on_slow_link(options)

    scale = scales.GPU if options.device == "gpu" else scales.CPU
    if options.quick:
        scale = scales.shrunk(scale)
    results.clear(options.out)
    for job in jobs.ALL:
        if job.section in options.only and scale.device in job.devices:
            jobs.run(job, scale, options.out, options.timeout)

    run = journal.gather(options.out, scale)
    print(f"\n{report.write(run, options.out)}\nThe report is {options.out / 'report.md'}")
    return int(bool(run.failed_jobs))


if __name__ == "__main__":
    sys.exit(main())
