"""One call of any collective, on tensors in guarded memory, checked against the reference."""

import itertools
import math
import random
from dataclasses import dataclass

import torch
import torch.distributed as dist

import layouts
import reference
from mycoll._cli.bench.cases import all_gather_single, reduce_scatter_single

REDUCTIONS = ["all_reduce", "reduce", "reduce_scatter", "reduce_scatter_single"]
MOVES = [
    "broadcast",
    "all_gather",
    "all_gather_single",
    "gather",
    "scatter",
    "all_to_all",
    "all_to_all_single",
    "send_recv",
    "batch_isend_irecv",
]
COLLECTIVES = REDUCTIONS + MOVES

GUARD = 0xA5


@dataclass
class Scenario:
    collective: str
    dtype: torch.dtype = torch.float32
    count: int = 100  # Elements in each rank's part. With uneven parts, the upper bound.
    op: str = "SUM"
    offset: int = 0  # Elements past an aligned address.
    stride: int = 1
    layout: str = ""  # One of layouts.VIEWS, in place of `stride`. Counts are then of rows.
    is_async: bool = False
    seed: int = 0

    def check(self, rank, group=None):
        Run(self, rank, group).check()


class Run:
    """One rank's execution of a Scenario: makes the tensors and the call, then checks them."""

    def __init__(self, scenario, rank, group):
        self.scenario, self.device = scenario, rank.device
        self.me, self.ranks = dist.get_rank(group), range(dist.get_world_size(group))
        self.group = group
        self.options = {"group": group, "async_op": scenario.is_async}
        self.root = scenario.seed % len(self.ranks)
        self.op = reference.reduce_op(scenario.op, self.me)
        self.row = layouts.row_size(scenario.layout)
        self.expectations = []

    def check(self):
        for work in self.start():
            work.wait()
        self.verify()

    def start(self):
        works = getattr(self, self.scenario.collective)()
        return [
            work for work in (works if isinstance(works, list) else [works]) if work is not None
        ]

    def verify(self):
        for memory, places, expected, is_computed in self.expectations:
            after = memory.cpu()
            compare = reference.assert_equal if is_computed else reference.assert_same_bits
            compare(after[places].flatten().view(expected.dtype), expected, self.scenario)
            after[places] = GUARD
            assert bool((after == GUARD).all()), f"{self.scenario} wrote outside a tensor"

    def place(self, before=None, after=None, is_computed=False):
        """Returns a tensor between guard bytes that holds `before`, and must end up as `after`.

        Without `after`, `verify` expects it unchanged. `is_computed` compares values instead of
        bits.
        """
        after = before if after is None else after
        scenario, count = self.scenario, len(after)
        first = 16 + scenario.offset
        size = first + count * (layouts.SPREAD if scenario.layout else scenario.stride) + 16
        places = slice(first, size - 16, scenario.stride)
        if scenario.layout:
            view = layouts.VIEWS[scenario.layout]
            places = view(torch.arange(size)[first:], count // self.row).flatten()

        memory = torch.full((size, scenario.dtype.itemsize), GUARD, dtype=torch.uint8)
        if before is not None:
            memory[places] = reference.bytes_of(before).view(count, scenario.dtype.itemsize)
        memory = memory.to(self.device)
        self.expectations.append((memory, places, after, is_computed))
        elements = memory.view(scenario.dtype).flatten()
        return view(elements[first:], count // self.row) if scenario.layout else elements[places]

    def data(self, source, target=0, count=None):
        """Returns the seeded input that rank `source` contributes for rank `target`."""
        scenario = self.scenario
        count = (scenario.count if count is None else count) * self.row
        seed = scenario.seed * 10_000 + source * 100 + target
        if scenario.collective in REDUCTIONS:
            return reference.operands(count, scenario.dtype, scenario.op, seed)
        return reference.random_bits(count, scenario.dtype, seed)

    def uneven(self, source, target=0):
        count = self.scenario.count
        chance = random.Random(f"{self.scenario.seed} {source} {target}")
        return chance.choice([0, count, count, chance.randint(0, count), math.isqrt(count)])

    def total(self, target=0, count=None):
        inputs = [self.data(source, target, count) for source in self.ranks]
        return reference.reduced(inputs, self.scenario.op)

    def all_reduce(self):
        tensor = self.place(self.data(self.me), self.total(), is_computed=True)
        return dist.all_reduce(tensor, self.op, **self.options)

    def reduce(self):
        is_root = self.me == self.root
        tensor = self.place(self.data(self.me), self.total() if is_root else None, is_root)
        return dist.reduce(tensor, group_dst=self.root, op=self.op, **self.options)

    def reduce_scatter(self):
        inputs = [self.place(self.data(self.me, to, self.uneven(to))) for to in self.ranks]
        output = self.place(after=self.total(self.me, self.uneven(self.me)), is_computed=True)
        return dist.reduce_scatter(output, inputs, self.op, **self.options)

    def reduce_scatter_single(self):
        whole = self.place(self.join(self.data(self.me, to) for to in self.ranks))
        output = self.place(after=self.total(self.me), is_computed=True)
        return reduce_scatter_single(output, whole, self.op, **self.options)

    def broadcast(self):
        tensor = self.place(self.data(self.me), self.data(self.root))
        return dist.broadcast(tensor, group_src=self.root, **self.options)

    def all_gather(self):
        parts = [self.data(source, 0, self.uneven(source)) for source in self.ranks]
        outputs = [self.place(after=part) for part in parts]
        return dist.all_gather(outputs, self.place(parts[self.me]), **self.options)

    def all_gather_single(self):
        output = self.place(after=self.join(self.data(source) for source in self.ranks))
        return all_gather_single(output, self.place(self.data(self.me)), **self.options)

    def gather(self):
        is_root = self.me == self.root
        outputs = [self.place(after=self.data(s)) for s in self.ranks] if is_root else None
        mine = self.place(self.data(self.me))
        return dist.gather(mine, outputs, group_dst=self.root, **self.options)

    def scatter(self):
        is_root = self.me == self.root
        inputs = [self.place(self.data(self.root, to)) for to in self.ranks] if is_root else None
        output = self.place(after=self.data(self.root, self.me))
        return dist.scatter(output, inputs, group_src=self.root, **self.options)

    def exchanged(self):
        sent = [self.data(self.me, to, self.uneven(self.me, to)) for to in self.ranks]
        received = [
            self.data(source, self.me, self.uneven(source, self.me)) for source in self.ranks
        ]
        return sent, received

    def all_to_all(self):
        sent, received = self.exchanged()
        outputs = [self.place(after=part) for part in received]
        return dist.all_to_all(outputs, [self.place(part) for part in sent], **self.options)

    def all_to_all_single(self):
        sent, received = self.exchanged()
        output, whole = self.place(after=self.join(received)), self.place(self.join(sent))
        splits = ([len(part) // self.row for part in parts] for parts in (received, sent))
        return dist.all_to_all_single(output, whole, *splits, **self.options)

    def send_recv(self):
        """Each rank but the last sends to the next rank."""
        works = []
        if self.me + 1 < len(self.ranks):
            send = dist.isend if self.scenario.is_async else dist.send
            works.append(
                send(self.place(self.data(self.me)), group=self.group, group_dst=self.me + 1)
            )
        if self.me > 0:
            recv = dist.irecv if self.scenario.is_async else dist.recv
            output = self.place(after=self.data(self.me - 1))
            works.append(recv(output, group=self.group, group_src=self.me - 1))
        return works if self.scenario.is_async else []

    def batch_isend_irecv(self):
        """Every rank sends to every rank, itself included, with all receives listed first."""
        sent, received = self.exchanged()
        receives = [(dist.irecv, self.place(after=part)) for part in received]
        sends = [(dist.isend, self.place(part)) for part in sent]
        return dist.batch_isend_irecv(
            [
                dist.P2POp(op, tensor, group=self.group, group_peer=peer)
                for peer, (op, tensor) in itertools.chain(enumerate(receives), enumerate(sends))
            ]
        )

    def join(self, parts):
        whole = torch.cat([reference.bytes_of(part) for part in parts])
        return (
            whole.view(self.scenario.dtype)
            if len(whole)
            else torch.empty(0, dtype=self.scenario.dtype)
        )
