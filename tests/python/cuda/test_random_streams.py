"""Seeded random CUDA programs over overlapping groups, streams and threads must run through.

All ranks make their calls in one order, except that a receive is posted long before its send.
"""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from mycoll._cli.bench.cases import all_gather_single, reduce_scatter_single
from world import TIMEOUT

pytestmark = [pytest.mark.device("cuda"), pytest.mark.ranks(2)]

PROGRAMS = 10  # For each set of groups.
STEPS = 40
COUNTS = 1, 3000, 100_000, 2_000_000
COLLECTIVES = "all_reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all"


class Program:
    """Every rank draws the same steps, and takes those that involve it."""

    def __init__(self, rank, seed, groups, places):
        self.me, self.device, self.groups, self.places = rank.index, rank.device, groups, places
        self.choices, self.matrix = random.Random(seed), self.full(1, 1 << 20).view(1024, -1).half()
        self.works, self.expectations, self.unsent = [], [], {}
        torch.cuda.synchronize()

    def run(self):
        for _ in range(STEPS):
            self.somewhere(self.step)
        while self.unsent:
            self.somewhere(self.send)
        for work in random.Random(self.me).sample(self.works, len(self.works)):
            work.wait()
        torch.cuda.synchronize()
        for what, tensor, value in self.expectations:
            wrong = tensor[tensor != value]
            assert len(wrong) == 0, f"{what}: {len(wrong)} of {tensor.numel()} are {wrong.unique()}"

    def somewhere(self, action):
        thread, stream = self.choices.choice(self.places)

        def on_stream():
            with torch.cuda.stream(stream):
                action()

        thread.submit(on_stream).result()

    def full(self, value, count):
        return torch.full((count,), float(value), device=self.device)

    def step(self):
        kind = self.choices.choice([*COLLECTIVES, "receive", "receive", "send", "compute"])
        members, group = self.groups[number := self.choices.randrange(len(self.groups))]
        count, is_async = self.choices.choice(COUNTS), self.choices.random() < 0.6
        first, second = self.choices.sample(members, 2)
        if kind == "compute":
            self.compute()
        elif kind == "receive":
            self.receive((number, first, second), count)
        elif kind == "send":
            self.send()
        elif self.me in members:
            work = self.collective(kind, members, first, count, group=group, async_op=is_async)
            self.works += [work] if is_async else []

    def compute(self):
        self.expectations.append(("product", self.matrix @ self.matrix, 1024))

    def collective(self, kind, members, root, count, **options):
        part, whole = self.full(self.me, count), self.full(self.me, count * len(members))
        if kind == "all_reduce":
            self.expectations.append((kind, part, sum(members)))
            return dist.all_reduce(part, **options)
        if kind == "broadcast":
            self.expectations.append((kind, part, root))
            return dist.broadcast(part, root, **options)
        if kind == "reduce_scatter":
            self.expectations.append((kind, part, sum(members)))
            return reduce_scatter_single(part, whole, **options)
        output = torch.empty_like(whole)
        for member, piece in zip(members, output.split(count), strict=True):
            self.expectations.append((kind, piece, member))
        if kind == "all_gather":
            return all_gather_single(output, part, **options)
        return dist.all_to_all_single(output, whole, **options)

    def receive(self, link, count):
        """A second receive on a link would wait in a hardware queue, which streams share."""
        number, source, target = link
        if link in self.unsent:
            self.send(link)
        self.unsent[link] = count
        if self.me == target:
            self.expectations.append(("receive", tensor := self.full(-1, count), source))
            self.works.append(dist.irecv(tensor, source, self.groups[number][1]))

    def send(self, link=None):
        if not self.unsent:
            return
        number, source, target = link = link or self.choices.choice(list(self.unsent))
        count = self.unsent.pop(link)
        if self.me == source:
            self.works.append(dist.isend(self.full(source, count), target, self.groups[number][1]))


def new_group_of_some(rank, choices):
    members = sorted(choices.sample(range(rank.size), choices.randint(2, rank.size)))
    with mock.patch.dict(os.environ, MYCOLL_EXECUTOR=choices.choice(["fused", "fused", "stream"])):
        return members, dist.new_group(members, TIMEOUT, device_id=rank.device)


@pytest.mark.parametrize("seed", range(5))
def test_random_programs_run_through(rank, seed):
    choices = random.Random(seed)
    groups = [new_group_of_some(rank, choices) for _ in range(choices.randint(3, 7))]
    with ExitStack() as stack:
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(3)]
        streams = [torch.cuda.default_stream(), *(torch.cuda.Stream() for _ in range(3))]
        places = [(thread, stream) for thread in threads for stream in streams]
        for place in places:  # Loading kernels and setting up cuBLAS would wait for receives.
            warm_up = Program(rank, 0, groups, [place])
            warm_up.somewhere(warm_up.compute)
        for _ in range(PROGRAMS):
            Program(rank, choices.random(), groups, places).run()
    for _, group in groups:
        dist.destroy_process_group(group)
