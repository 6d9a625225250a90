"""DistributedDataParallel and its options, each against the same training in one process."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

import training
from examples.char_model import Transformer, draw_batch, load_text, loss_of
from training import assert_same_weights, assert_similar_updates, batch_for, make_model, sgd, train

pytestmark = pytest.mark.ranks(2, 3)


def in_small_buckets(model, **options):
    return DistributedDataParallel(model, bucket_cap_mb=0.002, **options)


@pytest.mark.ranks(1)
def test_ddp_trains_the_same_weights_as_one_process(rank):
    # In float64, so that the tolerance is far below the effect of one lost gradient.
    torch.manual_seed(0)
    initial = Transformer(width=32).to(rank.device, torch.float64)
    alone = copy.deepcopy(initial)
    torch.manual_seed(rank.index)  # DDP must hand out rank 0's weights.
    replica = Transformer(width=32).to(rank.device, torch.float64)
    together = DistributedDataParallel(replica, bucket_cap_mb=0.05)

    text = load_text(None)
    for model in alone, together:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        for step in range(5):
            batch = draw_batch(text, step, 2 * rank.size).to(rank.device)
            optimizer.zero_grad()
            loss_of(
                model, batch if model is alone else batch.chunk(rank.size)[rank.index]
            ).backward()
            optimizer.step()

    torch.testing.assert_close(replica.state_dict(), alone.state_dict(), rtol=1e-9, atol=1e-11)
    assert (replica.positions - initial.positions).abs().max() > 1e-4


@pytest.mark.parametrize(
    "options", [{}, {"gradient_as_bucket_view": True}, {"static_graph": True}], ids=str
)
def test_options(rank, options):
    model = make_model(rank.device)
    train(in_small_buckets(model, **options), rank.device, rank.share)
    assert_same_weights(model, train(make_model(rank.device), rank.device))


@pytest.mark.parametrize(
    ("hook", "tolerance"),
    [("allreduce_hook", 1e-9), ("fp16_compress_hook", 2e-3), ("bf16_compress_hook", 2e-2)],
)
def test_communication_hooks(rank, hook, tolerance):
    model = make_model(rank.device)
    together = in_small_buckets(model)
    together.register_comm_hook(None, getattr(default_hooks, hook))
    train(together, rank.device, rank.share)
    alone = train(make_model(rank.device), rank.device)
    assert_similar_updates(model, alone, make_model(rank.device), tolerance)


def test_power_sgd(rank):
    """PowerSGD is linear in the gradients, so a group of one on the whole batch must match."""
    solo, _ = dist.new_subgroups(1)
    models = make_model(rank.device), make_model(rank.device)
    for model, group, share in zip(models, (None, solo), (rank.share, (0, 1)), strict=True):
        # On the CPU, PowerSGD needs a single bucket: its callbacks make collectives, which ranks
        # could order differently (docs/migrating.md).
        wrap = in_small_buckets if rank.device.type == "cuda" else DistributedDataParallel
        together = wrap(model, process_group=group)
        state = powerSGD_hook.PowerSGDState(group, 2, start_powerSGD_iter=2, min_compression_rate=1)
        # Error feedback is off on a GPU, where torch frees a tensor that it computes the error from
        # while another stream may still be reading it.
        state.use_error_feedback = rank.device.type == "cpu"
        together.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        train(together, rank.device, share, steps=range(5))
        assert state.compression_stats()[0] > 1
    assert_same_weights(*models)
    dist.destroy_process_group(solo)


def test_no_sync_accumulates(rank):
    model = make_model(rank.device)
    together, optimizer = in_small_buckets(model), sgd(model)
    for step in range(training.STEPS):
        first, second = batch_for(step, rank.device).chunk(rank.size)[rank.index].chunk(2)
        optimizer.zero_grad()
        with together.no_sync():
            (training.loss_of(together, first) / 2).backward()
        (training.loss_of(together, second) / 2).backward()
        optimizer.step()
    assert_same_weights(model, train(make_model(rank.device), rank.device))


class Branches(nn.Module):
    def __init__(self, device, count):
        super().__init__()
        self.blocks = make_model(device, count)

    def forward(self, batch, branch):
        return self.blocks[branch](batch).square().mean()


def test_unused_parameters(rank):
    """Each rank uses its own branch, and none uses the last."""
    model, alone = (Branches(rank.device, rank.size + 1) for _ in range(2))
    together = in_small_buckets(model, find_unused_parameters=True)
    for step in range(training.STEPS):
        parts = batch_for(step, rank.device).chunk(rank.size)
        together(parts[rank.index], rank.index).backward()
        (sum(alone(part, index) for index, part in enumerate(parts)) / rank.size).backward()
        for each in model, alone:
            sgd(each).step()
            each.zero_grad()
    assert_same_weights(model, alone)


def test_join_with_uneven_inputs(rank):
    model, alone = make_model(rank.device), make_model(rank.device)
    together = in_small_buckets(model)
    with together.join():
        train(together, rank.device, rank.share, steps=range(1 + rank.index))
    optimizer = sgd(alone)
    for step in range(rank.size):
        optimizer.zero_grad()
        for part in batch_for(step, rank.device).chunk(rank.size)[step:]:
            (training.loss_of(alone, part) / rank.size).backward()
        optimizer.step()
    assert_same_weights(model, alone)


def test_sparse_gradients(rank):
    torch.manual_seed(0)
    alone = nn.Sequential(nn.Embedding(50, 4, sparse=True), nn.Linear(4, 1))
    model = copy.deepcopy(alone.to(rank.device, torch.float64))
    together = DistributedDataParallel(model)
    for _ in range(training.STEPS):
        words = torch.randint(50, (training.ROWS,)).to(rank.device)
        for each, batch in (alone, words), (together, words.chunk(rank.size)[rank.index]):
            each.zero_grad()
            each(batch).square().mean().backward()
            torch.optim.SGD(each.parameters(), lr=0.1).step()
    assert model[0].weight.grad.is_sparse
    assert_same_weights(model, alone)


@pytest.mark.device("cuda")  # torch's SyncBatchNorm needs a GPU.
def test_sync_batch_norm(rank):
    alone = nn.Sequential(make_model(rank.device), nn.BatchNorm1d(training.WIDTH))
    model = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone.to(rank.device).double()))
    train(DistributedDataParallel(model), rank.device, rank.share)
    assert_same_weights(model, train(alone, rank.device))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("as_bucket_view", [False, True])
def test_zero_redundancy_optimizer(rank, as_bucket_view):
    from torch.distributed.optim import ZeroRedundancyOptimizer  # Slow to import.

    model = make_model(rank.device)
    optimizer = ZeroRedundancyOptimizer(
        model.parameters(), torch.optim.SGD, None, as_bucket_view, lr=0.1, momentum=0.9
    )
    train(in_small_buckets(model), rank.device, rank.share, optimizer)
    assert_same_weights(model, train(make_model(rank.device), rank.device))
    optimizer.consolidate_state_dict(to=0)
    if rank.index == 0:
        assert len(optimizer.state_dict()["state"]) == len(list(model.parameters()))
