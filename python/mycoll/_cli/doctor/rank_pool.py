"""RankPool, the interface to the ranks under examination, and its form without torchrun."""

import functools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from torch._C._distributed_c10d import FileStore

from mycoll._cli.doctor.facts import Placement
from mycoll._cli.doctor.findings import Finding, problem
from mycoll._cli.doctor.isolation import Failure, run_isolated
from mycoll._cli.doctor.measuring import Assignment, Outcome, measure
from mycoll._cli.doctor.survey import Survey, take_survey

STEP_SECONDS = 180  # The first step may have to compile the adapter.


@dataclass(frozen=True)
class Member:
    """One rank's host findings and placement."""

    findings: list[Finding]
    placement: Placement | None  # None if the rank cannot join a group.


class RankPool(Protocol):
    """The ranks that the doctor examines. Every list passed or returned has an item per rank."""

    def survey(self) -> list[Member]: ...

    def measure(self, assignments: Sequence[Assignment]) -> list[Outcome]: ...


def survey_safely(ranks: int, local_rank: int, store_host: str) -> Survey:
    """Runs the host checks in a child process, so that a crash or a hang becomes a finding."""
    task = functools.partial(take_survey, ranks, local_rank, store_host)
    (result,) = run_isolated([task], STEP_SECONDS)
    if isinstance(result, Failure):
        remedy = "See whether `mycoll build`, `nvidia-smi` and `ibv_devinfo` work on this host."
        return Survey([problem("ranks", f"Checking the host failed: {result.reason}.", remedy)])
    return result


def as_outcome(result: Outcome | Failure) -> Outcome:
    return Outcome([], result.reason, is_lost=True) if isinstance(result, Failure) else result


class OwnRanks:
    """The RankPool outside torchrun: the doctor forks the ranks itself, on this host."""

    def __init__(self, ranks: int | None) -> None:
        self._ranks = ranks

    def survey(self) -> list[Member]:
        survey = survey_safely(self._ranks or 1, local_rank=0, store_host="")
        ranks = self._ranks or max(len(survey.placements), 2)
        return [Member(survey.findings, survey.placement_of(rank)) for rank in range(ranks)]

    def measure(self, assignments: Sequence[Assignment]) -> list[Outcome]:
        with tempfile.TemporaryDirectory() as folder:
            open_store = functools.partial(FileStore, str(Path(folder, "store")), len(assignments))
            tasks = [
                functools.partial(
                    measure, assignment, open_store, rank, len(assignments), local_rank=rank
                )
                for rank, assignment in enumerate(assignments)
            ]
            return [as_outcome(result) for result in run_isolated(tasks, STEP_SECONDS)]
