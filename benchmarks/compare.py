"""Measures mycoll beside its peers, and writes results.json, report.md and plots.

    python benchmarks/compare.py cpu
    python benchmarks/compare.py gpu --nccl path/to/libnccl.so.2

Ranks get a GPU each if there are enough. Otherwise they share, which NCCL allows from 2.30 on.
"""

import argparse
import functools
import os
import subprocess
import sys
from pathlib import Path

import torch

from mycoll import _launch
from suite import mpi, parts, plots, report, results

WITH_MPS = Path(__file__).resolve().parents[1] / "tools" / "with-mps"
NAMES = [part.name for part in parts.ALL]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("device", choices=["cpu", "gpu"])
    add("--out", type=Path, help="the folder; by default build/benchmarks-cpu or -gpu")
    add("--ranks", type=int, nargs="+", help="default: 2 and 8, and on GPUs 4 too")
    add("--only", nargs="+", choices=sorted(set(NAMES)), help="these parts")
    add("--nccl", type=Path, help="a libnccl.so.2 to use instead of torch's")
    add("--quick", action="store_true", help="only the smallest cases, to try it out")
    add("--part", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.nccl and not options.nccl.is_file():
        parser.error(f"there is no file {options.nccl}")
    if options.ranks and min(options.ranks) < 2:
        parser.error("--ranks must be at least 2")
    if options.device == "gpu" and torch.cuda.device_count() == 0:
        parser.error("torch sees no GPU")
    options.out = options.out or Path("build", f"benchmarks-{options.device}")
    return options


def rank_counts(options: argparse.Namespace) -> list[int]:
    gpus = torch.cuda.device_count()
    usual = [2, 8] if options.device == "cpu" else [n for n in (2, 4, 8) if gpus == 1 or n <= gpus]
    return list(options.ranks or usual)


def run_part(part: parts.Part, options: argparse.Namespace) -> int:
    """In a process of its own, which is under MPS if the part wants that."""
    status, device = 0, "cuda" if options.device == "gpu" else "cpu"
    if part.takes_turns:
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[
            0
        ]
    for ranks in rank_counts(options)[: part.most_jobs]:
        recorder = results.Recorder(options.out, ranks, options.quick)
        if device == "cuda":
            parts.limit_blocks(ranks)
        main = functools.partial(parts.run_on_rank, part, recorder)
        status |= _launch.Job(main, ranks, device, start_method="fork").run()
        if part.name == "all_reduce":
            mpi.measure(recorder)
    return status


def main() -> int:
    options = parse_options()
    chosen = [
        part
        for part in parts.ALL
        if part.device == options.device and part.name in (options.only or NAMES)
    ]
    if options.part:
        return run_part(next(part for part in chosen if part.name == options.part), options)

    results.clear(options.out)
    environment = os.environ | ({"LD_PRELOAD": str(options.nccl.resolve())} if options.nccl else {})
    shares = options.device == "gpu" and max(rank_counts(options)) > torch.cuda.device_count()
    failed = []
    for number, part in enumerate(chosen, 1):
        print(f"[{number}/{len(chosen)}] {part.name}", flush=True)
        command = [sys.executable, *sys.argv, "--part", part.name]
        prefix = [str(WITH_MPS)] if shares and not part.takes_turns else []
        if subprocess.run([*prefix, *command], env=environment, check=False).returncode != 0:
            failed.append(part.name)

    run = results.gather(options.out, failed)
    (options.out / "report.md").write_text(report.write(run, plots.draw(run, options.out)))
    print(f"{report.verdicts(run)}\n\nThe report is {options.out / 'report.md'}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
