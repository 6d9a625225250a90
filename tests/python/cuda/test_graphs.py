"""CUDA graphs."""

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from scenario import COLLECTIVES, Run, Scenario
from training import assert_same_weights, batch_for, loss_of, make_model
from waiting import A_WHILE

pytestmark = [pytest.mark.device("cuda"), pytest.mark.ranks(1, 4)]


def test_replays_between_eager_calls(rank):
    small, large = (torch.zeros(count, device=rank.device) for count in (10, 1_000_000))
    dist.all_reduce(small)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(small)
        dist.all_reduce(large, async_op=True).wait()
    for step in range(4):
        small.fill_(step)
        large.fill_(step + rank.index)
        graph.replay()
        dist.all_reduce(small)
        assert small.unique().tolist() == [step * rank.size**2]
        assert large.unique().tolist() == [step * rank.size + sum(range(rank.size))]


def test_replays_keep_their_place_among_calls_on_other_streams(rank):
    """Rank 0 delays each stream in turn, so unordered kernels would pair with the wrong call."""
    tensors = [torch.full((1000 + i,), 1.0, device=rank.device) for i in range(4)]
    streams, graphs = [torch.cuda.Stream() for _ in tensors], {}
    dist.all_reduce(rank.tensor([0]))
    for index in 1, 2:
        graphs[index] = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graphs[index]):
            dist.all_reduce(tensors[index], dist.ReduceOp.MAX)
            dist.all_reduce(tensors[index])
            tensors[index] += 0  # The graph goes on after its last collective.
    for late in range(4):
        torch.cuda.synchronize()
        for index, stream in enumerate(streams):
            with torch.cuda.stream(stream):
                if index == late and rank.index == 0:
                    torch.cuda._sleep(A_WHILE)
                if index in graphs:
                    graphs[index].replay()
                else:
                    dist.all_reduce(tensors[index])
    torch.cuda.synchronize()
    assert torch.cat(tensors).unique().tolist() == [rank.size**4]


@pytest.mark.parametrize("is_async", [False, True])
def test_each_collective_can_be_captured_as_a_groups_first_call(rank, is_async):
    class RunOnSameTensors(Run):
        """A Run that makes its tensors in the eager call, and reuses them in the capture."""

        def place(self, *arguments, **options):
            if self.group is None:
                places.append(super().place(*arguments, **options))
                before.append(self.expectations[-1][0].clone())
                return places[-1]
            return places.pop(0)

    group = rank.new_group()
    for seed, collective in enumerate(COLLECTIVES):
        places, before, graph = [], [], torch.cuda.CUDAGraph()
        scenario = Scenario(collective, stride=1 + seed % 2, is_async=is_async, seed=seed)
        eager = RunOnSameTensors(scenario, rank, None)
        eager.check()
        with torch.cuda.graph(graph):
            RunOnSameTensors(scenario, rank, group).check()
        for _ in range(2):
            for (memory, *_), initial in zip(eager.expectations, before, strict=True):
                memory.copy_(initial)
            graph.replay()
            eager.verify()
    dist.destroy_process_group(group)


@pytest.mark.ranks(2, 2)
def test_a_whole_ddp_step(rank):
    def step(model, batch):
        model.zero_grad()
        loss_of(model, batch).backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()

    warm_up = 11  # DDP times its first ten steps, which a capture does not allow.
    batches = [batch_for(number, rank.device) for number in range(warm_up + 3)]
    shares = [batch.chunk(rank.size)[rank.index] for batch in batches]
    model, alone, stream = make_model(rank.device), make_model(rank.device), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        together = DistributedDataParallel(model, bucket_cap_mb=0.002)
        for share in shares[:warm_up]:
            step(together, share)
    graph, fed = torch.cuda.CUDAGraph(), torch.empty_like(shares[0])
    with torch.cuda.graph(graph, stream=stream):
        step(together, fed)
    for share in shares[warm_up:]:
        fed.copy_(share)
        graph.replay()
    for batch in batches:
        step(alone, batch)
    assert_same_weights(model, alone)
