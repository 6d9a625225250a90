"""The ranks of a job that torchrun started. Rank 0 assigns the work, and the others reply.

The ranks talk through PyTorch's store, which works even where mycoll does not. The keys and fields
of their messages never change, so that hosts with different releases still get a report. That is
why an Assignment is stored under "order", and a Placement under "seat".
"""

import contextlib
import functools
import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store, TCPStore

from mycoll._cli.doctor.facts import Gpu, Placement, Reading
from mycoll._cli.doctor.findings import Finding, problem
from mycoll._cli.doctor.isolation import run_isolated
from mycoll._cli.doctor.measuring import Assignment, Outcome, measure
from mycoll._cli.doctor.rank_pool import STEP_SECONDS, Member, as_outcome, survey_safely

CONNECT_TIMEOUT = timedelta(seconds=60)
REPLY_TIMEOUT = timedelta(seconds=STEP_SECONDS + 20)
# Before each assignment, rank 0 carries out its own and then waits for the replies.
ASSIGNMENT_TIMEOUT = timedelta(seconds=STEP_SECONDS) + REPLY_TIMEOUT
EXIT_BARRIER_TIMEOUT = timedelta(seconds=5)

SILENT = problem(
    "ranks",
    f"No report came within {REPLY_TIMEOUT.seconds} s.",
    "Start the same command on every host, and see what torchrun printed there.",
)


class JobRank:
    """This process's rank in a torchrun job. On rank 0 it is the RankPool; the others `follow`.

    The methods raise a DistError if the store or rank 0 is lost.
    """

    def __init__(self) -> None:
        self.rank, self.ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self._local_rank = int(os.environ.get("LOCAL_RANK", self.rank))
        self._address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        self._agent_serves = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        self._step = 0

    def connect(self) -> None:
        self._store = self._open_store("talk", serves=self.rank == 0 and not self._agent_serves)

    @functools.cached_property
    def member(self) -> Member:
        survey = survey_safely(self.ranks, self._local_rank, self._address[0])
        return Member(survey.findings, survey.placement_of(self._local_rank))

    def survey(self) -> list[Member]:
        """Collects every rank's host checks and placement. Only rank 0 calls it."""
        self._reply(_reply_for(self.member))
        return [
            _member_from(reply) if reply else Member([SILENT], None) for reply in self._collect()
        ]

    def measure(self, assignments: Sequence[Assignment]) -> list[Outcome]:
        """Hands out the assignments, runs rank 0's, and collects the outcomes. Rank 0 only."""
        self._send_assignments([asdict(assignment) for assignment in assignments])
        self._run_assignment(assignments[0])
        silent = Outcome([], "it did not reply", is_lost=True)
        return [_outcome_from(reply) if reply else silent for reply in self._collect()]

    def dismiss(self, status: int) -> None:
        """Sends every rank the exit status, which lets it exit. Only rank 0 calls it.

        Print the report first: torchrun kills all ranks as soon as one exits with an error.
        """
        with contextlib.suppress(dist.DistError):
            self._send_assignments([status] * self.ranks)
            self._exit_barrier()

    def follow(self) -> int:
        """Runs rank 0's assignments until it sends the exit status, which is returned."""
        self._reply(_reply_for(self.member))
        while isinstance(assignment := self._await_assignment(), dict):
            self._run_assignment(Assignment(**assignment))
        self._exit_barrier()
        return int(assignment)

    def _open_store(self, topic: str, serves: bool = False) -> Store:
        store = TCPStore(
            *self._address, is_master=serves, timeout=CONNECT_TIMEOUT, wait_for_workers=False
        )
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        return PrefixStore(f"mycoll-doctor/{attempt}/{topic}", store)

    def _send_assignments(self, assignments: Sequence[object]) -> None:
        self._step += 1
        for rank, assignment in enumerate(assignments):
            self._store.set(f"{self._step}/order/{rank}", json.dumps(assignment))

    def _await_assignment(self) -> Any:
        self._step += 1
        key = f"{self._step}/order/{self.rank}"
        self._store.wait([key], ASSIGNMENT_TIMEOUT)
        return json.loads(self._store.get(key))

    def _run_assignment(self, assignment: Assignment) -> None:
        open_store = functools.partial(self._open_store, f"group{self._step}")
        task = functools.partial(
            measure, assignment, open_store, self.rank, self.ranks, self._local_rank
        )
        (result,) = run_isolated([task], STEP_SECONDS)
        self._reply(asdict(as_outcome(result)))

    def _reply(self, reply: object) -> None:
        self._store.set(f"{self._step}/reply/{self.rank}", json.dumps(reply))

    def _collect(self) -> list[Any]:
        """Returns each rank's reply for this step, or None where none came within REPLY_TIMEOUT."""
        keys = [f"{self._step}/reply/{rank}" for rank in range(self.ranks)]
        with contextlib.suppress(dist.DistStoreError):
            self._store.wait(keys, REPLY_TIMEOUT)
        return [
            json.loads(self._store.get(key)) if self._store.check([key]) else None for key in keys
        ]

    def _exit_barrier(self) -> None:
        """Announces that this rank is leaving, and waits for the others if its exit ends the store.

        The store's server is rank 0, or else torchrun's agent, which stops when any of its ranks
        fails. The wait lets all ranks read the exit status first.
        """
        with contextlib.suppress(dist.DistError):
            if self._store.add("leaving", 1) == self.ranks:
                self._store.set("all leave", "")
            if self.rank == 0 or self._agent_serves:
                self._store.wait(["all leave"], EXIT_BARRIER_TIMEOUT)


def _reply_for(member: Member) -> dict[str, Any]:
    fields = asdict(member)
    return {"findings": fields["findings"], "seat": fields["placement"]}


def _member_from(reply: dict[str, Any]) -> Member:
    findings = [Finding(**finding).on() for finding in reply["findings"]]
    if not (placement := reply["seat"]):
        return Member(findings, None)
    return Member(
        findings, Placement(**placement | {"gpu": placement["gpu"] and Gpu(**placement["gpu"])})
    )


def _outcome_from(reply: dict[str, Any]) -> Outcome:
    readings = [Reading(**reading) for reading in reply["readings"]]
    return Outcome(readings, reply["error"], reply["is_lost"], reply.get("host"))
