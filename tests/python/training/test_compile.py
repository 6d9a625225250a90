"""torch.compile and the functional collectives."""

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.nn.parallel import DistributedDataParallel

from training import assert_same_weights, make_model, train

pytestmark = pytest.mark.ranks(2, 2)


def each_collective(tensor):
    group = dist.group.WORLD
    summed = functional.all_reduce(tensor + 1, "sum", group)
    gathered = functional.all_gather_tensor(summed + tensor, 0, group)
    scattered = functional.reduce_scatter_tensor(gathered * 2, "avg", 0, group)
    exchanged = functional.all_to_all_single(scattered, None, None, group)
    both = functional.all_reduce_coalesced([exchanged, tensor * 3], "max", group)
    last = functional.broadcast(both[0] + both[1] + exchanged, 1, group) + 0
    dist.all_reduce(last)  # torch.compile traces this into a functional collective.
    return last


def by_hand(inputs):
    scattered = 2 * ((inputs + 1).sum(0) + inputs)
    exchanged = scattered.view(2, 2, -1).transpose(0, 1).reshape(2, -1)
    return 2 * (exchanged.amax(0) + 3 * inputs.amax(0) + exchanged[1])


@pytest.mark.parametrize("mode", ["eager", "default", "reduce-overhead"])
def test_functional_collectives(rank, mode):
    """Covers CUDA graph replay too, through the "reduce-overhead" mode."""
    torch.compiler.reset()
    function = each_collective
    if mode != "eager":
        function = torch.compile(each_collective, fullgraph=True, mode=mode)
    for step in range(4):
        generator = torch.Generator().manual_seed(step)
        inputs = torch.randint(100, (2, 1000), generator=generator).float().to(rank.device)
        assert torch.equal(function(inputs[rank.index].clone()), by_hand(inputs))
    assert torch._C._distributed_c10d._get_work_registry_size() == 0


def test_compiled_ddp(rank):
    model = make_model(rank.device)
    together = DistributedDataParallel(model)
    train(torch.compile(together, backend="aot_eager"), rank.device, rank.share)
    assert_same_weights(model, train(make_model(rank.device), rank.device))
