"""Checks hosts and the links between ranks, and says what to do about each problem."""

import argparse
import os

import torch.distributed as dist

from mycoll._cli import launch
from mycoll._cli.arguments import parse_count
from mycoll._cli.doctor import report
from mycoll._cli.doctor.examination import Diagnosis, examine
from mycoll._cli.doctor.findings import merge, message_of, problem
from mycoll._cli.doctor.job import JobRank
from mycoll._cli.doctor.rank_pool import OwnRanks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-n", "--ranks", type=parse_count, help="default: one for each GPU, and at least 2")
    add("--json", action="store_true", help="print the report as JSON")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    if not (launch.is_under_torchrun() and {"MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()):
        return _present(examine(OwnRanks(options.ranks)), options)
    job = JobRank()
    try:
        job.connect()
        if job.rank != 0:
            return job.follow()
        status = _present(examine(job), options)
    except dist.DistError as error:
        return _present(_diagnose_alone(job, error), options)
    job.dismiss(status)
    return status


def _diagnose_alone(job: JobRank, error: Exception) -> Diagnosis:
    """Reports only this rank's own findings, after it has lost the store or rank 0."""
    cut_off = problem(
        "ranks",
        f"Rank {job.rank} is cut off from the job, and reports alone: {message_of(error)}",
        "Check that rank 0 runs, and that MASTER_ADDR and MASTER_PORT lead to it.",
    )
    placements = [job.member.placement if rank == job.rank else None for rank in range(job.ranks)]
    return Diagnosis(placements, merge(one.on(job.rank) for one in [*job.member.findings, cut_off]))


def _present(diagnosis: Diagnosis, options: argparse.Namespace) -> int:
    print(report.as_json(diagnosis) if options.json else report.as_text(diagnosis), flush=True)
    return int(diagnosis.problems > 0)
