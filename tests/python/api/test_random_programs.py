"""Seeded random programs over overlapping groups and several threads must run through."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import torch
import torch.distributed as dist

pytestmark = [pytest.mark.device("cpu"), pytest.mark.ranks(2)]

PROGRAMS = 12
STEPS = 25
COUNTS = 1, 300, 20_000, 300_000


@dataclass
class Pending:
    work: object
    tensor: torch.Tensor
    expected: float

    def check(self):
        if self.work is not None:
            self.work.wait()
        assert self.tensor.min() == self.tensor.max() == self.expected


def run_thread(me, seed, groups):
    """Every rank draws the same steps, and takes those that involve it.

    A receive is posted at once, but its send up to the end of the program later.
    """
    choices, pending, owed = random.Random(seed), [], []
    for step in range(STEPS):
        members, group = choices.choice(groups)
        kind = choices.choice(["all_reduce", "broadcast", "message", "send", "compute"])
        count, is_async = choices.choice(COUNTS), choices.random() < 0.7
        first, second = choices.sample(members, 2)
        tensor = torch.full((count,), float(me + step))
        if kind == "compute":
            torch.ones(64, 64) @ torch.ones(64, 64)
        elif kind == "send" and owed:
            owed.pop()()
        elif kind == "message" and me == first:

            def send(tensor=tensor, to=second, group=group, step=step):
                pending.append(Pending(dist.isend(tensor, to, group, step), tensor, me + step))

            owed.append(send)
        elif kind == "message" and me == second:
            pending.append(Pending(dist.irecv(tensor, first, group, step), tensor, first + step))
        elif kind == "all_reduce" and me in members:
            work = dist.all_reduce(tensor, group=group, async_op=is_async)
            pending.append(Pending(work, tensor, sum(members) + step * len(members)))
        elif kind == "broadcast" and me in members:
            work = dist.broadcast(tensor, first, group, is_async)
            pending.append(Pending(work, tensor, first + step))
    for send in owed:
        send()
    for call in random.Random(me).sample(pending, len(pending)):
        call.check()


def new_group_of_some(rank, choices):
    members = sorted(choices.sample(range(rank.size), choices.randint(2, rank.size)))
    return members, dist.new_group(members)


def test_random_programs_run_through_while_groups_come_and_go(rank):
    for seed in range(PROGRAMS):
        choices = random.Random(seed)
        by_thread = [
            [new_group_of_some(rank, choices) for _ in range(choices.randint(1, 3))]
            for _ in range(choices.randint(1, 3))
        ]
        with ThreadPoolExecutor(len(by_thread)) as threads:
            runs = [
                threads.submit(run_thread, rank.index, choices.random(), groups)
                for groups in by_thread
            ]
            # Not rank.passing_group(), which rewrites the environment while threads may read it.
            dist.barrier(passing := dist.new_group())
            dist.destroy_process_group(passing)
            for run in runs:
                run.result()
        for groups in by_thread:
            for _, group in groups:
                dist.destroy_process_group(group)
