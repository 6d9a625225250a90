"""Pipelines and experts, each against the same training in one process."""

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.nn.functional import mse_loss

from training import ROWS, STEPS, assert_same_weights, batch_for, make_model, sgd, train

pytestmark = pytest.mark.ranks(2, 4)


def test_1f1b_pipeline(rank):
    block = make_model(rank.device, rank.size)[rank.index]
    stage = PipelineStage(block, rank.index, rank.size, rank.device)
    schedule, optimizer = Schedule1F1B(stage, n_microbatches=6, loss_fn=mse_loss), sgd(block)
    for step in range(STEPS):
        batch = batch_for(step, rank.device)
        optimizer.zero_grad()
        inputs = [batch] if stage.is_first else []
        schedule.step(*inputs, target=batch.roll(1, dims=1) if stage.is_last else None)
        optimizer.step()
    assert_same_weights(block, train(make_model(rank.device, rank.size), rank.device)[rank.index])


def routes_for(step, experts):
    """Returns each token's expert, drawn from the first `step + 1`, so early steps starve some."""
    generator = torch.Generator().manual_seed(step)
    return torch.randint(min(step + 1, experts), (ROWS,), generator=generator)


def through_experts(expert, tokens, routes, size):
    order = routes.argsort(stable=True)
    sending = routes.bincount(minlength=size)
    receiving = torch.empty_like(sending)
    dist.all_to_all_single(receiving, sending)
    splits, group = (receiving.tolist(), sending.tolist()), dist.group.WORLD
    arrived = functional.all_to_all_single_autograd(tokens[order], *splits, group)
    returned = functional.all_to_all_single_autograd(expert(arrived), *reversed(splits), group)
    return returned[order.argsort()]


def test_experts_with_empty_and_uneven_shares(rank):
    expert, alone = (
        make_model(rank.device, rank.size)[rank.index],
        make_model(rank.device, rank.size),
    )
    for step in range(STEPS + 1):
        batch, routes = batch_for(step, rank.device), routes_for(step, rank.size).to(rank.device)
        mine, all_tokens = (batch.clone().requires_grad_() for _ in range(2))
        own = [each.chunk(rank.size)[rank.index] for each in (mine, routes)]
        through_experts(expert, *own, rank.size).square().sum().div(ROWS).backward()
        for index, block in enumerate(alone):
            block(all_tokens[routes == index]).square().sum().div(ROWS).backward()
        torch.testing.assert_close(
            *(each.grad.chunk(rank.size)[rank.index] for each in (mine, all_tokens))
        )
        for each in expert, alone:
            sgd(each).step()
            each.zero_grad()
    assert_same_weights(expert, alone[rank.index])
