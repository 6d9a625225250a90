"""The jobs that make up the sections, each a set of ranks that is forked from this process."""

import functools
import gc
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
import torch._dynamo  # Optimizers import it, which would otherwise take seconds in every job.

from mycoll._cli import launch
from suite import parts, results
from suite.compression import accuracy, break_even, table
from suite.compression.rig import Rig
from suite.compression.scales import Scale

TIMEOUT_SECONDS = {"cuda": 75, "cpu": 300}


@dataclass(frozen=True)
class Job:
    section: str
    hosts: int
    ranks_per_host: int
    measure: Callable[[Rig], None]
    devices: tuple[str, ...] = ("cpu", "cuda")
    patience: float = 1  # Multiplies the timeout.

    @property
    def ranks(self) -> int:
        return self.hosts * self.ranks_per_host

    def __str__(self) -> str:
        return f"{self.section}, on {self.hosts} x {self.ranks_per_host} ranks"


ALL = [
    Job("table", 2, 1, table.steps_on_two_hosts),
    Job("table", 3, 1, table.steps_on_three_hosts),
    Job("table", 2, 2, table.collectives),
    Job("overhead", 2, 1, break_even.overhead),
    Job("overhead", 2, 1, break_even.overhead_on_a_fast_link, patience=2),
    Job("rates", 2, 1, break_even.rates),
    Job("rates", 1, 2, break_even.through_host_memory, devices=("cuda",)),
    Job("error", 2, 1, accuracy.error),
    Job("error", 2, 2, accuracy.error),
    Job("error", 4, 1, accuracy.error),
    # With one rank on each of two hosts, no running sum would cross the network for `narrow`.
    Job("loss", 2, 2, accuracy.loss, patience=3),
]
SECTIONS = list(dict.fromkeys(job.section for job in ALL))
MOST_RANKS = max(job.ranks for job in ALL)


def run(job: Job, scale: Scale, folder: Path, timeout: float | None) -> None:
    """Runs the job. If it fails or takes too long, the journal says so and keeps its rows."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The ranks must not outlive us.
    print(f"{job}: ", end="", flush=True)
    began = time.monotonic()
    leader = multiprocessing.get_context("fork").Process(target=_lead, args=(job, scale, folder))
    leader.start()
    try:
        leader.join(timeout or TIMEOUT_SECONDS[scale.device] * job.patience)
        status = leader.exitcode
    finally:
        assert leader.pid is not None
        with suppress(ProcessLookupError):
            os.killpg(leader.pid, signal.SIGKILL)
        leader.kill()  # In case it has not made its process group yet.
        leader.join()
    outcome = {0: "done", None: "timed out"}.get(status, "failed")
    print(f"{outcome} after {time.monotonic() - began:.0f} s", flush=True)
    if status != 0:
        results.append(folder, {"failures": [f"{job} ({outcome})"]})


def _lead(job: Job, scale: Scale, folder: Path) -> None:
    os.setpgid(0, 0)  # So that one signal reaches all the ranks.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.environ |= {
        "MYCOLL_COMPRESSION": "auto",
        # All traffic between hosts must take the limited link.
        "MYCOLL_TRANSPORTS": "p2p,shm,tcp" if job.hosts > 1 else "shm",
        "NCCL_IB_DISABLE": "1",
    } | {f"{library}_SOCKET_IFNAME": "lo" for library in ("MYCOLL", "NCCL", "GLOO")}
    if scale.device == "cuda":
        parts.limit_blocks(job.ranks)
    gc.freeze()  # Otherwise a collection during a timed step would walk all of torch's objects.
    main = functools.partial(_run_on_rank, job, scale, folder)
    sys.exit(launch.Job(main, job.ranks, scale.device, job.hosts, start_method="fork").run())


def _run_on_rank(job: Job, scale: Scale, folder: Path, device: torch.device) -> int:
    if device.type == "cpu":
        torch.set_num_threads(max(len(os.sched_getaffinity(0)) // (2 * job.ranks), 1))
    job.measure(Rig(job.section, job.hosts, scale, folder, device))
    return 0
