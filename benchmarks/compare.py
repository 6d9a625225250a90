"""Compares mycoll with Gloo, Open MPI or NCCL, and writes results.json, report.md and plots.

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
from torch.multiprocessing.spawn import ProcessRaisedException

from mycoll._cli import launch
from suite import compiled, parts, report, results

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
    add("--sharing", help=argparse.SUPPRESS)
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


def run_parts(chosen: list[parts.Part], options: argparse.Namespace) -> None:
    """Runs each chosen part as one job per number of ranks.

    `main` calls it in a re-executed process, which has --nccl preloaded and may be under MPS.
    """
    device = "cuda" if options.device == "gpu" else "cpu"
    for part in chosen:
        for ranks in rank_counts(options)[: part.most_jobs]:
            print(f"{part.name}, on {ranks} ranks", flush=True)
            recorder = results.Recorder(options.out, ranks, options.quick)
            if device == "cuda":
                parts.limit_blocks(ranks)
            main = functools.partial(parts.run_on_rank, part, recorder)
            try:
                status = launch.Job(main, ranks, device, start_method="fork").run()
            except ProcessRaisedException as error:
                print(error, file=sys.stderr)
                status = 1
            if status != 0:
                recorder.note_failure(part.name)
            elif part.name == "all_reduce":
                compiled.measure(recorder)


def main() -> int:
    options = parse_options()
    chosen = [
        part
        for part in parts.ALL
        if part.device == options.device and part.name in (options.only or NAMES)
    ]
    if options.sharing:
        time_sliced = options.sharing == "turns"
        run_parts([part for part in chosen if part.is_time_sliced == time_sliced], options)
        return 0

    results.clear(options.out)
    command = [sys.executable, *sys.argv, "--sharing"]
    environment = os.environ | ({"LD_PRELOAD": str(options.nccl.resolve())} if options.nccl else {})
    if any(part.is_time_sliced for part in chosen):
        first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        on_one_gpu = environment | {"CUDA_VISIBLE_DEVICES": first_gpu}
        subprocess.run([*command, "turns"], env=on_one_gpu, check=True)
    shares = options.device == "gpu" and max(rank_counts(options)) > torch.cuda.device_count()
    subprocess.run([*[str(WITH_MPS)] * shares, *command, "concurrent"], env=environment, check=True)

    from suite import plots  # Imported late because matplotlib is slow to import.

    run = results.gather(options.out)
    (options.out / "report.md").write_text(report.write(run, plots.draw(run, options.out)))
    print(f"{report.verdicts(run)}\n\nThe report is {options.out / 'report.md'}")
    return int(bool(run.failed_parts))


if __name__ == "__main__":
    sys.exit(main())
