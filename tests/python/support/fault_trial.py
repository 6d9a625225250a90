"""One trial of fault_campaign.py: the fault, what the ranks do, and any error they must get."""

import itertools
import os
import random
import re
import signal
import socket
import threading
import time
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist

import mycoll
import resources
from resets import reset_connections
from scenario import COLLECTIVES, Scenario
from world import Rank, device_for

# The group's timeout in seconds, for faults that only a timeout reveals. All others must be
# detected under NO_TIMEOUT.
TIMEOUT = 1.5
NO_TIMEOUT = timedelta(seconds=600)

# The seconds within which every surviving rank must be told.
LIMITS = {
    "kill": 2,
    "exit": 2,
    "mismatch": 2,
    "stop": TIMEOUT + 2,
    "absence": TIMEOUT + 2,
    "partition": TIMEOUT + 2,
    "abort": 1,
    "interrupt": 1,
}

# Faults that only delay calls, with the seconds from a fault's end within which they must go on.
OUTAGES = {"reset": 2, "flap": 4, "unplug": 6, "suspension": 2}
LIMITS |= OUTAGES
NEED_TWO_MACHINES = "partition", "flap", "unplug"
SUSPENSION = 4  # In seconds, which is also the group's timeout in that trial.

# Collectives with equal parts, in which another count is always a mismatch. With uneven parts, two
# counts can give the same call.
EVEN = ["all_reduce", "reduce", "reduce_scatter_single", "broadcast", "all_gather_single"]
ROOTED = ["reduce", "broadcast", "gather", "scatter"]


@dataclass(frozen=True)
class Trial:
    seed: int
    kind: str
    machines: tuple  # For each rank, the namespace in which it runs.
    hosts: str  # For each rank, a letter: its MYCOLL_HOSTID within its namespace.
    transports: str
    algorithm: str
    victim: int
    # When the fault comes: after so many calls if a rank causes it, or so many times 10 ms if it is
    # injected from outside.
    moment: int
    shrinks: bool

    @classmethod
    def draw(cls, seed, kind, transports, machine_count, most_ranks):
        chance = random.Random(seed)
        size = chance.randint(2, most_ranks)
        machines = [0] * size
        if machine_count > 1 and (kind in NEED_TWO_MACHINES or chance.random() < 0.3):
            machines = [0, 1] + [chance.randrange(2) for _ in range(size - 2)]
            chance.shuffle(machines)
        letters = chance.choice(["ab", "abcdef"] if kind == "reset" else ["a", "a", "ab", "abcdef"])
        return cls(
            seed,
            kind,
            tuple(machines),
            "".join(chance.choice(letters) for _ in range(size)),
            chance.choice(transports),
            chance.choice(["auto", "auto", "ring", "tree", "hierarchical", "twoshot"]),
            victim=chance.randrange(size),
            moment=chance.randrange(12),
            shrinks=kind in ("kill", "exit") and chance.random() < 0.5,
        )

    @property
    def size(self):
        return len(self.hosts)

    @property
    def survivors(self):
        is_fatal = self.kind in ("kill", "exit")
        return [rank for rank in range(self.size) if not (is_fatal and rank == self.victim)]

    @property
    def second_victim(self):
        """The rank that ends while the others shrink the group, or None."""
        return self.survivors[self.moment % 2] if self.shrinks and self.size > 3 else None

    @property
    def finishers(self):
        return [rank for rank in self.survivors if rank != self.second_victim]

    @property
    def absentee(self):
        """The rank that stops making calls, or None.

        In an "absence" it is the victim. In an "interrupt" it is the next rank, so that SIGINT
        finds the victim waiting in a call.
        """
        return {"absence": self.victim, "interrupt": (self.victim + 1) % self.size}.get(self.kind)

    def call(self, index):
        chance = random.Random(f"{self.seed} {index}")
        return Scenario(
            chance.choice(COLLECTIVES),
            chance.choice([torch.float32, torch.bfloat16, torch.int64]),
            chance.choice([1, 1000, 1000, 40_000, 150_000]),
            is_async=chance.random() < 0.3,
            seed=index,
        )

    def disagreement(self):
        """Returns two mismatched calls: the other ranks' and the victim's. None means a barrier."""
        chance = random.Random(f"{self.seed} disagreement")
        even = Scenario(chance.choice(EVEN), count=chance.choice([1, 1000, 40_000]))
        rooted = replace(even, collective=chance.choice(ROOTED))
        summed = replace(even, collective=chance.choice(EVEN[:3]))
        other = chance.choice([name for name in EVEN + ROOTED if name != even.collective])
        return chance.choice(
            [
                (even, replace(even, count=even.count + 1)),
                (rooted, replace(rooted, count=300_000)),
                (even, replace(even, count=300_000)),
                (even, replace(even, dtype=torch.int32)),
                (summed, replace(summed, op="MAX")),
                (rooted, replace(rooted, seed=1)),
                (even, replace(even, collective=other)),
                (even, None),
            ]
        )

    def missing_for(self, rank):
        if self.kind == "partition":
            return [
                other for other in range(self.size) if self.machines[other] != self.machines[rank]
            ]
        return [] if self.kind in ("mismatch", "abort", "interrupt") else [self.victim]

    def expected_report(self, victim_pid):
        victim = f"rank {self.victim}"
        process = f"pid {victim_pid} on {re.escape(socket.gethostname())}"
        if self.kind == "mismatch":
            calls = [self.call(index).collective for index in range(self.moment)]
            number = 2 + sum("recv" not in name for name in calls)
            return rf"ranks disagree on (CUDA )?call {number}: .*{victim}: "
        # A rank on another host may report an early death before it has heard of any call.
        last_call = "its last (known )?call was|was not seen to make a call"
        exited = rf"{victim} exited while .* It was {process}, and ({last_call})"
        late = rf"timeout of {TIMEOUT} s waiting for {victim} in .*\({process}\)"
        return {
            "kill": exited,
            "exit": exited,
            "stop": f"{late} does not answer",
            "absence": f"{late} .* last call",
            "partition": f"timeout of {TIMEOUT} s .* stopped or cut off",
            "abort": f"{victim} aborted the group",
            "interrupt": f"{victim} was interrupted",
        }[self.kind]


class TrialRank:
    """One rank's side of a trial, which reports each step to the Campaign through `pipe`."""

    def __init__(self, trial, index, device, folder, pipe):
        self.trial, self.index, self.folder, self.pipe = trial, index, folder, pipe
        self.rank = Rank(index, trial.size, device)
        self.is_victim = index == trial.victim

    def run(self):
        trial = self.trial
        settings = {"MYCOLL_HOSTID": trial.hosts[self.index], "MYCOLL_ALGO": trial.algorithm}
        with mock.patch.dict(os.environ, settings | {"MYCOLL_TRANSPORTS": trial.transports}):
            self.join("first", range(trial.size))
            self.report_and_wait("ready")
            if trial.kind in OUTAGES:
                self.work_through_outage()
                return
            if trial.kind in ("stop", "absence", "partition"):
                dist.group.WORLD._get_backend(self.rank.device)._set_timeout(
                    timedelta(seconds=TIMEOUT)
                )
            try:
                report = self.work_until_told()
            except KeyboardInterrupt:
                report = self.await_report()
            self.report_and_wait("told", time.monotonic(), report, mycoll.missing_ranks())
            self.recover()

    def report_and_wait(self, *message):
        self.pipe.send(message)
        assert self.pipe.recv() == "go on"

    def join(self, name, members):
        store = Path(self.folder, name).as_uri()
        place = members.index(self.index)
        dist.init_process_group("mycoll", store, NO_TIMEOUT, world_size=len(members), rank=place)
        Scenario("all_reduce").check(self.rank)

    def work_through_outage(self):
        """Makes checked calls until the Campaign says that the outage is over."""
        kind = self.trial.kind
        if kind == "suspension":
            dist.group.WORLD._get_backend(self.rank.device)._set_timeout(
                timedelta(seconds=SUSPENSION)
            )
        resetter = threading.Thread(target=self.reset_at_random)
        resetter.start()
        for index in itertools.count():
            self.trial.call(index).check(self.rank)
            is_over = torch.tensor(Path(self.folder, "over").exists() and not resetter.is_alive())
            dist.all_reduce(is_over, dist.ReduceOp.MIN)
            if is_over:
                break
        self.report_and_wait("survived", time.monotonic())
        dist.destroy_process_group()

    def reset_at_random(self):
        chance = random.Random(f"{self.trial.seed} {self.index}")
        for _ in range(chance.randrange(self.is_victim, 4) if self.trial.kind == "reset" else 0):
            time.sleep(chance.random() / 20)
            reset_connections()

    def work_until_told(self):
        try:
            for index in itertools.count():
                scenario = self.trial.call(index)
                if index == self.trial.moment:
                    scenario = self.misbehave(scenario)
                self.make(scenario)
        except dist.DistBackendError as error:
            return str(error)

    def make(self, scenario):
        try:
            scenario.check(self.rank) if scenario else dist.barrier()
        except AssertionError:
            # A failed CUDA call leaves wrong results without raising. That is acceptable only if
            # the next call raises at once.
            if self.rank.device.type == "cuda":
                dist.all_reduce(self.rank.tensor([0.0]))
            raise

    def misbehave(self, scenario):
        """Causes the fault if it is this rank's to cause, and returns the call to make next."""
        kind = self.trial.kind
        if self.index == self.trial.absentee:
            self.pipe.send(("fault", time.monotonic()))
            raise dist.DistBackendError(self.await_report())
        if self.is_victim and kind in ("exit", "mismatch", "abort"):
            self.pipe.send(("fault", time.monotonic()))
        if self.is_victim and kind == "exit":
            os._exit(0)
        if self.is_victim and kind == "abort":
            threading.Timer(0.005, dist.group.WORLD.abort).start()
        return self.trial.disagreement()[self.is_victim] if kind == "mismatch" else scenario

    def await_report(self):
        backend = dist.group.WORLD._get_backend(self.rank.device)
        while not backend._has_failed():
            time.sleep(0.005)
        try:
            dist.barrier()
        except dist.DistBackendError as error:
            return str(error)
        return "a call succeeded after the fault"

    def recover(self):
        if self.index == self.trial.second_victim:
            os._exit(0)
        if self.trial.shrinks:
            try:
                dist.shrink_group(mycoll.missing_ranks())
            except dist.DistBackendError:
                assert self.trial.second_victim is not None
                dist.shrink_group(mycoll.missing_ranks())
        else:
            dist.destroy_process_group()
            self.join("second", self.trial.survivors)
        assert dist.get_world_size() == len(self.trial.finishers)
        Scenario("all_to_all_single", count=10_000).check(self.rank)
        dist.destroy_process_group()


def serve(machine, device_type, gpu, pipe):
    """A worker's main loop: runs one trial after another in one process, so that leaks add up."""
    if machine:
        machine.enter()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    torch.set_num_threads(1)
    os.environ |= {"MYCOLL_ASYNC_ERROR_HANDLING": "0", "MYCOLL_DEBUG": "none"}
    # For stack traces, the flight recorder's dump imports modules of torch that keep the default
    # group for ever, as a default argument.
    os.environ["TORCH_INCLUDE_STACK_TRACE"] = "0"
    # Its usual 2,000 entries take hundreds of trials to fill 3 MB, which would look like a leak.
    os.environ["TORCH_FR_BUFFER_SIZE"] = "16"
    device = device_for(device_type, gpu)
    dist.init_process_group("mycoll", store=dist.HashStore(), rank=0, world_size=1)
    dist.all_reduce(torch.ones(1, device=device))
    dist.destroy_process_group()
    time.sleep(0.1)
    baseline = resources.handles()
    for trial, index, folder in iter(pipe.recv, None):
        TrialRank(trial, index, device, folder, pipe).run()
        pipe.send(("done", resources.handles_beyond(baseline), resources.heap_bytes()))
